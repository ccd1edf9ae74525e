"""Adds up the accounts of a cluster's nodes, with the jobs that were submitted on each.

In a personal cluster, `stats --cluster` adds up the nodes' own accounts. So it counts each part of a job as a run, and
leaves out waits in the cluster's queue.
"""

from __future__ import annotations

import asyncio
from typing import Any, cast

from gpuco.cluster.handlers.requests import Caller
from gpuco.model.plain import Seconds
from gpuco.protocol import requests
from gpuco.protocol.replies.node import Stats

KEYS = {"user": ("user",), "kind": ("user", "kind"), "project": ("project",), "node": ()}
SUMMED = (
    *("attempts", "failed", "gpu_s", "gpu_hours", "energy_wh", "wait_s", "throttled_s", "busy_s"),
    *("energy_saved_wh", "lost_to_limit_s", "idle_gpu_hours", "outside_gpu_hours"),
)
TIMEOUT_S = 120.0
Row = dict[str, Any]


async def stats(
    caller: Caller,
    last_s: Seconds | None = None,
    user: str | None = None,
    since_at: Seconds = 0.0,
    until_at: Seconds | None = None,
) -> Stats:
    """A node that is out of reach is an error, since a sum without it would look whole."""
    members = [member for _, member in sorted(caller.queue.members.items())]
    period = {"last_s": last_s, "user": user, "since_at": since_at, "until_at": until_at}
    replies: list[Any] = await asyncio.gather(
        *(member.ask_for(caller.as_viewer, requests.STATS, TIMEOUT_S, **period) for member in members)
    )
    tables = {name: _sum_by([row for reply in replies for row in reply[name]], keys) for name, keys in KEYS.items()}
    tables["card"] = [
        row | {"gpu": f"{member.name}:{'' if row['gpu'] is None else row['gpu']}"}
        for member, reply in zip(members, replies, strict=True)
        for row in reply["card"]
    ]
    for total in tables["node"]:
        periods = [row for reply in replies for row in reply["node"]]
        since, until = min(row["since"] for row in periods), max(row["until"] for row in periods)
        offered_s = (until - since) * sum(len(member.cards) for member in members)
        total |= {"since": since, "until": until, "utilization": offered_s and min(1.0, total["busy_s"] / offered_s)}
    return cast(Stats, tables)


def _sum_by(rows: list[Row], keys: tuple[str, ...]) -> list[Row]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    totals = (dict(zip(keys, key, strict=True)) | _total(its) for key, its in groups.items())
    return sorted(totals, key=lambda total: -total["gpu_s"])


def _total(rows: list[Row]) -> Row:
    def known(name: str) -> list[float]:
        return [row[name] for row in rows if row[name] is not None]

    total: Row = {name: sum(known(name)) if known(name) else None for name in SUMMED}
    limited = [row for row in rows if row["mean_power_limit_w"] and row["gpu_s"]]
    weighted_w = sum(row["mean_power_limit_w"] * row["gpu_s"] for row in limited)
    return total | {
        "mean_wait_s": total["wait_s"] / total["attempts"] if total["attempts"] else 0.0,
        "longest_wait_s": max(known("longest_wait_s"), default=None),
        "mean_power_limit_w": weighted_w / sum(row["gpu_s"] for row in limited) if limited else None,
    }
