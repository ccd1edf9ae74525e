"""Shows the whole cluster in one view: its own jobs, and those that were submitted on its nodes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.handlers.requests import Caller, gpus, ping
from gpuco.common.errors import GpucoError
from gpuco.model.plain import Count
from gpuco.protocol import requests
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.live import Frame, Lanes, NodeFrame, Overview, Row
from gpuco.protocol.requests import Request
from gpuco.queue.handlers import jobs as job_requests
from gpuco.queue.handlers.live import DECISIONS_AT_ONCE, Interval, Rows
from gpuco.queue.views.overview import OverviewBuilder

T = TypeVar("T")
SHORTEST_GAP_S = 0.3
STATE_ORDER = {"running": 0, "paused": 0, "queued": 1, "held": 1}


async def queue(
    caller: Caller,
    ended_too: bool = False,
    jobs: tuple[str, ...] = (),
    most: Count | None = None,
    user: str | None = None,
) -> job_requests.Pages:
    async for page in job_requests.queue(caller, ended_too, jobs, most, user):
        yield page
    for member, views in (
        () if jobs else await _ask_all(caller, requests.QUEUE, ended_too=ended_too, most=most, user=user)
    ):
        yield [
            view | {"id": f"{member.name}:{view['id']}", "node": member.name} for view in views if not view["origin"]
        ]


async def overview(caller: Caller, most: Rows = 100) -> Overview:
    return _merged(OverviewBuilder(caller.views, most).build(), await _ask_all(caller, requests.OVERVIEW, most=most))


async def watch(
    caller: Caller, interval_s: Interval = 1.0, text: str = "", unfolded: tuple[str, ...] = (), most: Rows = 200
) -> AsyncIterator[list[Frame]]:
    coordinator, decision_id, is_first = caller.queue, 0, True
    while True:
        seen, history_s = coordinator.changed.count, interval_s if is_first else 0
        parts = await _ask_all(caller, requests.SNAPSHOT, text=text, most=most // 4 or 1, history_s=history_s)
        coordinator.feed()
        own = OverviewBuilder(caller.views, most).build(text, unfolded, ended_rows=most // 4)
        decisions = caller.views.of_decisions(coordinator.store.decisions.latest(decision_id, DECISIONS_AT_ONCE))
        decision_id = decisions[-1]["id"] if decisions else decision_id
        frame: Frame = {
            "agent": ping(caller),
            "cards": _cards(caller, parts),
            "decisions": decisions,
            "lanes": _lanes(caller, parts),
            "queue": _merged(own, [(member, part["queue"]) for member, part in parts]),
        }
        if is_first:
            frame["history"] = {f"{m.name}:{uuid}": its for m, part in parts for uuid, its in part["history"].items()}
        yield [frame]
        is_first = False
        await asyncio.sleep(min(SHORTEST_GAP_S, interval_s))
        await coordinator.changed.after(seen, max(0.0, interval_s - SHORTEST_GAP_S))


async def _ask_all(caller: Caller, request: Request[T], **arguments: Any) -> list[tuple[Member, T]]:
    async def ask(member: Member) -> tuple[Member, T] | None:
        with contextlib.suppress(GpucoError):
            return member, member.on_our_clock(await member.ask_for(caller.as_viewer, request, **arguments))
        return None

    return list(filter(None, await asyncio.gather(*map(ask, caller.queue.reachable))))


def _merged(own: Overview, parts: list[tuple[Member, Overview]]) -> Overview:
    node_rows = [_on_node(member.name, row) for member, part in parts for row in part["rows"] if not row["origin"]]
    counts = {
        state: count + sum(row["counts"][state] if "counts" in row else row["state"] == state for row in node_rows)
        for state, count in own["counts"].items()
    }
    blocks: list[list[Row]] = []  # a sweep's jobs stay under it
    for row in (*own["rows"], *node_rows):
        if not row.get("member"):
            blocks.append([])
        blocks[-1].append(row)
    blocks.sort(key=lambda block: STATE_ORDER.get(block[0]["state"], 2))
    return {"now": own["now"], "rows": [row for block in blocks for row in block], "counts": counts}


def _on_node(node: str, row: Row) -> Row:
    return row | {
        "id": row["id"] and f"{node}:{row['id']}",
        "key": f"{node}:{row['key']}",
        "group": row["group"] and f"{node}:{row['group']}",
        "gpus": [f"{node}:{index}" for index in row["gpus"]],
    }


def _cards(caller: Caller, parts: list[tuple[Member, NodeFrame]]) -> list[CardView]:
    in_frames = {(member.name, card["index"]): card for member, part in parts for card in part["cards"]}
    cards, labels = gpus(caller), caller.queue.job_labels()
    for card in cards:
        node, framed = card["node"], in_frames.get((card["node"], card["index"]), card)
        label = functools.partial(labels.of, node)
        card["tenants"] = [job | {"id": label(job["id"])} for job in framed.get("tenants", ())]
        card["processes"] = [each | {"job": each["job"] and label(each["job"])} for each in framed.get("processes", ())]
        card["index"], card["uuid"] = f"{node}:{card['index']}", f"{node}:{card['uuid']}"
    return cards


def _lanes(caller: Caller, parts: list[tuple[Member, NodeFrame]]) -> Lanes:
    now, lanes = caller.queue.node.now, [(member, part["lanes"]) for member, part in parts]
    labels = caller.queue.job_labels()
    bars = [
        bar
        | {
            "id": labels.of(member.name, bar["id"], otherwise=""),
            "gpus": [f"{member.name}:{i}" for i in bar["gpus"]],
        }
        for member, its in lanes
        for bar in its["bars"]
    ]
    ahead_s = max((its["until"] - now for _, its in lanes), default=1.0)
    return {"since": now - ahead_s / 2, "until": now + ahead_s, "bars": bars}
