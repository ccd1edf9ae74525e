"""Requests about the agent and its cards."""

from __future__ import annotations

import os
from typing import Any

import gpuco
from gpuco.agent.handlers.caller import Caller
from gpuco.agent.handlers.wishes import card_at
from gpuco.agent.store.records import DecisionRecord
from gpuco.agent.views import card_views
from gpuco.client.errors import InputError
from gpuco.model.gpu import Drain
from gpuco.model.plain import Count
from gpuco.model.reason import because
from gpuco.schedule import events
from gpuco.settings.catalog import Catalog


def ping(caller: Caller) -> dict[str, Any]:
    agent = caller.agent
    return {
        "version": gpuco.__version__,
        "pid": os.getpid(),
        "backend": agent.node.config.backend,
        "policy": agent.node.policy.name,
        "gpus": len(agent.node.cards),
        "boards": len({card.info.mig_parent or uuid for uuid, card in agent.node.cards.items()}),
        "speed": agent.clock.speed,
        "now": agent.clock.now(),
        "drained": agent.node.drain.whole_node,
        "node": os.uname().nodename,
        "user": caller.user,
    }


def shutdown(caller: Caller) -> dict[str, Any]:
    caller.agent.stop()
    return {"pid": os.getpid(), "running": len(caller.agent.node.running)}


def gpus(caller: Caller) -> list[dict[str, Any]]:
    return card_views(caller.agent.node)


def decisions(caller: Caller, after: Count = 0, most: Count = 1000) -> list[dict[str, Any]]:
    return caller.agent.store.decisions.latest(after, most)


def drain(caller: Caller, indices: tuple[Count, ...] = (), on: bool = True) -> dict[str, Any]:
    """Without indices, the whole node: jobs that need no card are then kept back too."""
    agent, node = caller.agent, caller.agent.node
    named = {card_at(node, index).info.uuid for index in indices}
    if not named:
        wanted = Drain(True, node.drain.uuids) if on else Drain()
    elif on:
        wanted = Drain(node.drain.whole_node, tuple(sorted({*node.drain.uuids, *named})))
    else:
        wanted = Drain(False, tuple(sorted({*node.drain.uuids, *filter(node.drain.covers, node.cards)} - named)))
    reason = because("drained" if on else "undrained")
    with agent.changing() as now:
        agent.store.keep("drain", wanted)
        for index in (indices or [None]) if wanted != node.drain else ():
            agent.store.decisions.add(now, [None], DecisionRecord("note", reason.code, reason.text, index))
    agent.feed(events.DrainChanged(wanted))
    drained = [card for card in node.cards.values() if wanted.covers(card.info.uuid)]
    running = node.running if wanted.whole_node else {job_id for card in drained for job_id in card.job_ids}
    return {
        "whole_node": wanted.whole_node,
        "gpus": sorted(card.info.index for card in drained),
        "running": sorted(running),
    }


def policy(caller: Caller, name: str | None = None) -> dict[str, Any]:
    """It lasts until the agent reads its config again."""
    agent, catalog = caller.agent, Catalog(caller.agent.home)
    if name is not None:
        if name.endswith(".toml"):
            raise InputError(f"Give a policy's name. Put a file of your own in {agent.home.profiles}/policies first.")
        chosen, reason = catalog.policy(name), because("policy_changed", name=name)
        agent.feed(events.PolicyChanged(chosen))
        with agent.changing() as now:
            agent.store.decisions.add(now, [None], DecisionRecord("note", reason.code, reason.text))
    choices = {name: each.description for name, each in catalog.policies().items()}
    return {"policy": agent.node.policy.name, "policies": choices}
