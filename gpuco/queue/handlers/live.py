"""Answers clients that keep watching the queue: its overview, and its decisions."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from gpuco.model.plain import Between, Count
from gpuco.protocol.replies.jobs import Decision
from gpuco.protocol.replies.live import Overview
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.views.overview import OverviewBuilder

DECISIONS_AT_ONCE, MAX_DECISIONS = 200, 10_000
SHORTEST_INTERVAL_S = 0.1

Rows = Annotated[int, Between(1, 1000)]
Interval = Annotated[float, Between(SHORTEST_INTERVAL_S, 3600)]


def overview(caller: Caller, most: Rows = 100) -> Overview:
    return OverviewBuilder(caller.views, most).build()


def decisions(caller: Caller, after: Count = 0, most: Count = 1000) -> list[Decision]:
    return caller.views.of_decisions(caller.queue.store.decisions.latest(after, min(most, MAX_DECISIONS)))


async def events(caller: Caller, after: Count | None = None) -> AsyncIterator[list[Decision]]:
    """Send every decision after that one, or from now on, as it is made."""
    queue = caller.queue
    last_id = queue.store.decisions.last_id() if after is None else after
    while True:
        seen = queue.changed.count
        if made := queue.store.decisions.following(last_id, DECISIONS_AT_ONCE):
            last_id = made[-1]["id"]
            yield caller.views.of_decisions(made)
            await asyncio.sleep(0)
        else:
            await queue.changed.after(seen)
