"""Ends the parts that a job has left behind: on a node that was lost, or after a start that was given up."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterable

from gpuco.cluster.coordinator import lost_parts
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.protocol import requests
from gpuco.queue.store.records import PartRecord

KEY = "stray parts"  # in the store: the node of each, by its token
PAUSE_S, RETRY_S = 0.05, 1.0  # real time


def add(coordinator: Coordinator, parts: Iterable[PartRecord]) -> None:
    """Call it in a transaction."""
    coordinator.store.set_value(KEY, _strays(coordinator) | {part.token: part.node for part in parts})


async def end_strays(coordinator: Coordinator) -> None:
    while True:
        seen = coordinator.changed.count
        await asyncio.gather(*(_end(coordinator, token, node) for token, node in _strays(coordinator).items()))
        await asyncio.sleep(PAUSE_S)
        await coordinator.changed.after(seen, RETRY_S)


async def _end(coordinator: Coordinator, token: str, node: str) -> None:
    member = coordinator.members.get(node)
    if member and member.problem:
        return
    with contextlib.suppress(GpucoError, sqlite3.OperationalError):
        report = await member.ask(requests.DIRECT_PART, token=token, order="end") if member else None
        if report is None or report["phase"] == "ended":
            with coordinator.changing():
                coordinator.store.set_value(KEY, {t: n for t, n in _strays(coordinator).items() if t != token})
                lost_parts.remove(coordinator.store, token)


def _strays(coordinator: Coordinator) -> dict[str, str]:
    return dict(coordinator.store.get_value(KEY) or {})
