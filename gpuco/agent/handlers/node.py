"""Requests about the agent and its cards."""

from __future__ import annotations

import os
from typing import Any

import gpuco
from gpuco.agent.gpus.requests import card_at
from gpuco.agent.ops.metrics import metrics_text
from gpuco.agent.views.cards import card_views
from gpuco.common.errors import InputError
from gpuco.model.gpu import Drain
from gpuco.model.plain import Count
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import NodeCaller
from gpuco.queue.store.records import DecisionRecord
from gpuco.schedule import events
from gpuco.settings.catalog import Catalog

MOST_DECISIONS = 10_000


def ping(caller: NodeCaller) -> dict[str, Any]:
    agent = caller.queue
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
        "system": agent.node.has_users,
        "admin": caller.is_admin,
        "problem": agent.node.conditions.driver_problem or (agent.node.conditions.disk_problem and "The disk is full."),
    }


def shutdown(caller: NodeCaller) -> dict[str, Any]:
    caller.require_admin("stop the agent")
    caller.queue.stop()
    return {"pid": os.getpid(), "running": len(caller.queue.node.running)}


def reload(caller: NodeCaller) -> list[str]:
    caller.require_admin("have the config read again")
    return caller.queue.reload()


def metrics(caller: NodeCaller) -> str:
    return metrics_text(caller.queue)


def gpus(caller: NodeCaller) -> list[dict[str, Any]]:
    return card_views(caller.queue.core)


def decisions(caller: NodeCaller, after: Count = 0, most: Count = 1000) -> list[dict[str, Any]]:
    return caller.views.told(caller.queue.store.decisions.latest(after, min(most, MOST_DECISIONS)))


def drain(caller: NodeCaller, indices: tuple[Count, ...] = (), on: bool = True) -> dict[str, Any]:
    """Without indices, the whole node: jobs that need no card are then kept back too."""
    agent, node = caller.queue, caller.queue.node
    caller.require_admin("drain or resume")
    named = {card_at(node, index).info.uuid for index in indices}
    if not named:
        wanted = Drain(True, node.drain.uuids) if on else Drain()
    elif on:
        wanted = Drain(node.drain.whole_node, tuple(sorted({*node.drain.uuids, *named})))
    else:
        wanted = Drain(False, tuple(sorted({*node.drain.uuids, *filter(node.drain.covers, node.cards)} - named)))
    reason = because("drained" if on else "undrained")
    faults = {uuid: fault for uuid, fault in node.faults.items() if on or (named and uuid not in named)}
    with agent.changing() as now:
        agent.store.set_value("drain", wanted)
        agent.store.keep_faults(faults)
        for index in (indices or [None]) if (wanted, faults) != (node.drain, node.faults) else ():
            agent.store.decisions.add(now, [None], DecisionRecord("note", reason.code, reason.text, index))
    agent.feed(events.DrainChanged(wanted), events.FaultsChanged(faults))
    drained = [card for card in node.cards.values() if wanted.covers(card.info.uuid)]
    running = node.running if wanted.whole_node else {job_id for card in drained for job_id in card.job_ids}
    return {
        "whole_node": wanted.whole_node,
        "gpus": sorted(card.info.index for card in drained),
        "running": sorted(running),
    }


def policy(caller: NodeCaller, name: str | None = None) -> dict[str, Any]:
    """It lasts until the agent reads its config again."""
    agent, catalog = caller.queue, Catalog(caller.queue.home)
    if name is not None:
        caller.require_admin("switch the policy")
        if name.endswith(".toml"):
            raise InputError(f"Give a policy's name. Put a file of your own in {agent.home.profiles}/policies first.")
        chosen, reason = catalog.policy(name), because("policy_changed", name=name)
        agent.feed(events.PolicyChanged(chosen))
        with agent.changing() as now:
            agent.store.decisions.add(now, [None], DecisionRecord("note", reason.code, reason.text))
    return {"policy": agent.node.policy.name, "policies": catalog.policy_descriptions()}
