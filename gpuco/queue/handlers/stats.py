"""Sums up a ledger's GPU time and energy by user, kind, card and project."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, cast

from gpuco.protocol.replies.node import Stats, Totals, TotalsKey
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.service import QueueService
from gpuco.queue.store.ledger import Entry, Ledger
from gpuco.queue.store.schema import open_to_read
from gpuco.queue.views.budgets import budget_views
from gpuco.schedule.monitor.charges import OUTSIDE
from gpuco.server.access import is_user

BREAKDOWNS = {"user": ("user",), "kind": ("user", "kind"), "card": ("card",), "project": ("project",), "node": ()}


class Query(NamedTuple):
    last_s: float | None
    user: str | None
    since_at: float
    until_at: float | None


class Cards(NamedTuple):
    """By their names in the ledger."""

    labels: Mapping[str, int | str]  # in the order of the table
    offered: Collection[str]


async def sum_up(caller: Caller, query: Query, cards: Cards, unstored_at: Callable[[float], list[Entry]]) -> Stats:
    """`unstored_at` returns the rows of what is still running."""
    queue, (last_s, user, since_at, until_at) = caller.queue, query
    is_current = until_at is None or until_at >= queue.clock.now()  # budgets are for this month
    async with queue.reading_accounts:
        now = queue.clock.now()
        since, until = now - last_s if last_s else since_at, min(now, math.inf if until_at is None else until_at)
        rows, began_at = await _read(queue, since, until, now, unstored_at(now))
    rows = [row for row in rows if user in (None, row["user"])]
    rows = [
        row if caller.viewer in (None, row["user"]) or row["kind"] == OUTSIDE else row | {"kind": "(private)"}
        for row in rows
    ]
    tables = {name: _sum_by(rows, keys) for name, keys in BREAKDOWNS.items()}
    since = min(until, max(since, began_at))
    for row in tables["card"]:
        row["gpu"], row["utilization"] = cards.labels.get(row["card"] or ""), _share(row["busy_s"], until - since)
    order = {name: position for position, name in enumerate(cards.labels)}
    by_card = [row for row in tables["card"] if row["card"]]
    offered_s = (until - since) * len({*cards.offered, *(row["card"] for row in by_card)})
    reply: Stats = {
        "user": tables["user"],
        "kind": tables["kind"],
        "card": sorted(by_card, key=lambda row: order.get(row["card"] or "", math.inf)),
        "project": tables["project"],
        "node": [
            {**row, "since": since, "until": until, "utilization": _share(row["busy_s"], offered_s)}
            for row in tables["node"]
        ],
    }
    is_known = user is None or rows or is_user(user)
    budgets = budget_views(queue.node, user or caller.user) if is_current and is_known else []
    if shown := [each for each in budgets if user in (None, each["name"]) or each["account"] == "project"]:
        reply["budget"] = shown
    return reply


async def _read(
    queue: QueueService, since: float, until: float, now: float, unstored: list[Entry]
) -> tuple[list[dict[str, Any]], float]:
    """Return the period's sums, and when the accounts begin."""
    # The transaction begins now, so a span that ends during the read is not counted twice.
    database = open_to_read(queue.home.database)
    database.execute("BEGIN")
    database.execute("SELECT 1 FROM ledger LIMIT 1").fetchall()

    def read() -> tuple[list[dict[str, Any]], float | None]:
        with contextlib.closing(database):
            return Ledger(database).totals(since, until, unstored), Ledger(database).began_at()

    rows, began_at = await queue.ports.threads.run(read)
    return rows, min([began_at or now, *(each.ended_at - each.run_s for each in unstored)])


def _share(busy_s: float, period_s: float) -> float | None:
    return min(1.0, busy_s / period_s) if period_s > 0 else None


def _sum_by(rows: list[dict[str, Any]], keys: tuple[str, ...]) -> list[Totals]:
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    totals = (_totals(cast(TotalsKey, {key: its[0][key] for key in keys}), its) for its in groups.values())
    return sorted(totals, key=lambda total: -total["gpu_s"])


def _totals(key: TotalsKey, rows: list[dict[str, Any]]) -> Totals:
    def measured(name: str) -> float | None:
        """Return the sum, or None if no attempt had the sensor."""
        values = [row[name] for row in rows if row[name] is not None]
        return sum(values) if values else None

    attempts, failed, gpu_s, wait_s = (measured(name) or 0.0 for name in ("attempts", "failed", "gpu_s", "wait_s"))
    limited_s = measured("limited_s")
    return {
        **key,
        "attempts": round(attempts, 2),
        "failed": round(failed, 2),
        "gpu_s": gpu_s,
        "gpu_hours": gpu_s / 3600,
        "energy_wh": measured("energy_wh"),
        "wait_s": wait_s,
        "mean_wait_s": wait_s / attempts if attempts else 0.0,
        "throttled_s": measured("throttled_s"),
        "mean_power_limit_w": limited_s and (measured("limit_j") or 0.0) / limited_s,
        "energy_saved_wh": measured("energy_saved_wh"),
        "lost_to_limit_s": measured("lost_to_limit_s"),
        "idle_gpu_hours": (measured("idle_s") or 0.0) / 3600,
        "outside_gpu_hours": (measured("outside_s") or 0.0) / 3600,
        "busy_s": measured("busy_s") or 0.0,
        "longest_wait_s": max(
            (row["longest_wait_s"] for row in rows if row["longest_wait_s"] is not None), default=None
        ),
    }
