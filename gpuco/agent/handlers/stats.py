"""What the node's time and energy went to."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

from gpuco.common.threads import run_in_thread
from gpuco.model.plain import Seconds
from gpuco.queue.handlers.caller import NodeCaller
from gpuco.queue.store.ledger import MEASURES, Ledger, entries_of
from gpuco.queue.store.schema import open_to_read

_ONE_AT_A_TIME = asyncio.Lock()
BREAKDOWNS = {"user": ("user",), "kind": ("user", "kind"), "card": ("card",)}


async def stats(caller: NodeCaller, last_s: Seconds | None = None, user: str | None = None) -> dict[str, Any]:
    agent, node = caller.queue, caller.queue.node
    since = node.now - last_s if last_s else 0.0
    running = [
        entry
        for job_id, attempt in node.running.items()
        if (follower := agent.runner.followers.get(job_id))
        for entry in entries_of(
            attempt.job, follower.attempt, node.now, caller.queue.estimator.usage(attempt), failed=False
        )
    ]

    def read() -> list[dict[str, Any]]:
        with contextlib.closing(open_to_read(agent.home.database)) as database:
            return Ledger(database).totals(since, running)

    async with _ONE_AT_A_TIME:
        rows = await run_in_thread(read)
    rows = [row for row in rows if user in (None, row["user"])]
    rows = [row if caller.views.may_see(row["user"]) else row | {"kind": "(private)"} for row in rows]
    indices = {uuid: card.info.index for uuid, card in node.cards.items()}
    tables = {name: _sum_by(rows, keys) for name, keys in BREAKDOWNS.items()}
    cards = [{"gpu": indices.get(row["card"])} | row for row in tables["card"] if row["card"]]
    return tables | {"card": sorted(cards, key=lambda row: (row["gpu"] is None, row["gpu"]))}


def _sum_by(rows: list[dict[str, Any]], keys: tuple[str, ...]) -> list[dict[str, Any]]:
    """A measure that no attempt had a sensor for stays None."""
    totals: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in rows:
        total = totals.setdefault(tuple(row[key] for key in keys), dict.fromkeys(MEASURES))
        for name in MEASURES:
            if row[name] is not None:
                total[name] = (total[name] or 0.0) + row[name]
    return [
        dict(zip(keys, values, strict=True))
        | total
        | {"attempts": round(total["attempts"], 2), "failed": round(total["failed"], 2)}
        | {"gpu_hours": total["gpu_s"] / 3600, "mean_wait_s": total["wait_s"] / total["attempts"]}
        for values, total in sorted(totals.items(), key=lambda item: -item[1]["gpu_s"])
    ]
