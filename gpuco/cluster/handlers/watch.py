"""The whole cluster in one view: its own jobs, and those that were submitted on its nodes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from gpuco.agent.handlers.live import DECISIONS_AT_ONCE, Interval, Rows
from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.handlers.requests import Caller, gpus, ping
from gpuco.common.errors import GpucoError
from gpuco.queue.handlers import jobs as job_requests
from gpuco.queue.views.overview import Overview

SHORTEST_GAP_S = 0.3
STATE_ORDER = {"running": 0, "paused": 0, "queued": 1, "held": 1}


async def queue(caller: Caller, ended_too: bool = False, jobs: tuple[str, ...] = ()) -> AsyncIterator[list[Any]]:
    async for page in job_requests.queue(caller, ended_too, jobs):
        yield page
    for member, views in () if jobs else await _ask_all(caller, "queue", ended_too=ended_too):
        yield [
            view | {"id": f"{member.name}:{view['id']}", "node": member.name} for view in views if not view["origin"]
        ]


async def overview(caller: Caller, most: Rows = 100) -> dict[str, Any]:
    own = Overview(caller.queue, caller.views, most)
    rows, counts = own.rows((), 0), own.counts()
    return {"now": caller.queue.node.now} | _merged(rows, counts, await _ask_all(caller, "overview", most=most))


async def watch(
    caller: Caller, interval_s: Interval = 1.0, text: str = "", unfolded: tuple[str, ...] = (), most: Rows = 200
) -> AsyncIterator[list[dict[str, Any]]]:
    coordinator, decision_id, is_first = caller.queue, 0, True
    while True:
        seen = coordinator.changed.count
        parts = await _ask_all(caller, "snapshot", text=text, most=most // 4 or 1, history_s=interval_s * is_first)
        coordinator.feed()
        own = Overview(coordinator, caller.views, most)
        rows = own.matching(text) if text.strip() else own.rows(unfolded, ended_rows=most // 4)
        decisions = caller.views.told(coordinator.store.decisions.latest(decision_id, DECISIONS_AT_ONCE))
        decision_id = decisions[-1]["id"] if decisions else decision_id
        frame = {
            "agent": ping(caller),
            "cards": _cards(caller, parts),
            "decisions": decisions,
            "lanes": _lanes(caller, parts),
        }
        frame["queue"] = _merged(rows, own.counts(), [(member, part["queue"]) for member, part in parts])
        if is_first:
            frame["history"] = {f"{m.name}:{uuid}": its for m, part in parts for uuid, its in part["history"].items()}
        yield [frame]
        is_first = False
        await asyncio.sleep(min(SHORTEST_GAP_S, interval_s))
        await coordinator.changed.after(seen, max(0.0, interval_s - SHORTEST_GAP_S))


async def _ask_all(caller: Caller, request: str, **arguments: Any) -> list[tuple[Member, Any]]:
    async def ask(member: Member) -> tuple[Member, Any] | None:
        with contextlib.suppress(GpucoError):
            return member, member.on_our_clock(await member.ask(request, **arguments))
        return None

    return list(filter(None, await asyncio.gather(*map(ask, caller.queue.reachable))))


def _merged(rows: list[dict[str, Any]], counts: dict[Any, int], parts: list[tuple[Member, Any]]) -> dict[str, Any]:
    for member, part in parts:
        for row in (row for row in part["rows"] if not row["origin"]):
            labels = {key: row[key] and f"{member.name}:{row[key]}" for key in ("id", "key", "group")}
            rows.append(row | labels | {"gpus": [f"{member.name}:{index}" for index in row["gpus"]]})
            for state, count in row.get("counts", {row["state"]: 1}).items():
                counts |= {state: counts[state] + count} if state in counts else {}
    blocks: list[list[dict[str, Any]]] = []  # a sweep's jobs stay under it
    for row in rows:
        blocks[-1].append(row) if row.get("member") else blocks.append([row])
    blocks.sort(key=lambda block: STATE_ORDER.get(block[0]["state"], 2))
    return {"rows": [row for block in blocks for row in block], "counts": counts}


def _cards(caller: Caller, parts: list[tuple[Member, Any]]) -> list[dict[str, Any]]:
    tenants = {(m.name, card["index"]): card["tenants"] for m, part in parts for card in part["cards"]}
    return [
        card
        | {"index": f"{card['node']}:{card['index']}", "uuid": f"{card['node']}:{card['uuid']}"}
        | {
            "tenants": [
                job | {"id": caller.queue.label_of(card["node"], job["id"])}
                for job in tenants.get((card["node"], card["index"]), ())
            ]
        }
        for card in gpus(caller)
    ]


def _lanes(caller: Caller, parts: list[tuple[Member, Any]]) -> dict[str, Any]:
    now, lanes = caller.queue.node.now, [(member, part["lanes"]) for member, part in parts]
    bars = [
        bar
        | {
            "id": caller.queue.label_of(member.name, bar["id"], otherwise=""),
            "gpus": [f"{member.name}:{i}" for i in bar["gpus"]],
        }
        for member, its in lanes
        for bar in its["bars"]
    ]
    ahead_s = max((its["until"] + member.clock_lead_s - now for member, its in lanes), default=1.0)
    return {"since": now - ahead_s / 2, "until": now + ahead_s, "bars": bars}
