"""Requests about the agent and its cards."""

from __future__ import annotations

import os
from typing import Any

import gpuco
from gpuco.agent.handlers.caller import Caller
from gpuco.agent.views import card_view
from gpuco.model.plain import Count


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
    }


def shutdown(caller: Caller) -> dict[str, Any]:
    caller.agent.stop()
    return {"pid": os.getpid(), "running": len(caller.agent.node.running)}


def gpus(caller: Caller) -> list[dict[str, Any]]:
    node = caller.agent.node
    return [card_view(node, card) for card in sorted(node.cards.values(), key=lambda card: card.info.index)]


def decisions(caller: Caller, after: Count = 0, most: Count = 1000) -> list[dict[str, Any]]:
    return caller.agent.store.latest_decisions(after, most)
