"""Requests of those who keep looking: the agent pushes what changes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from gpuco.agent.handlers.node import ping
from gpuco.agent.views.cards import card_views
from gpuco.agent.views.lanes import Lanes
from gpuco.model.job import NEXT_STATES, JobState
from gpuco.model.plain import Between, Count
from gpuco.queue.handlers.caller import Caller, NodeCaller
from gpuco.queue.store.jobs import in_states
from gpuco.queue.views.job import JobViews
from gpuco.queue.views.overview import Overview

HISTORY_SAMPLES = 240
DECISIONS_AT_ONCE = 200
SHORTEST_GAP_S = 0.1
# A watcher may take this much of the agent's time for the queue: when a job has changed, and when none has.
SHARE_ON_CHANGE, SHARE_OTHERWISE = 0.05, 0.002
CANDIDATES = 100

Rows = Annotated[int, Between(1, 1000)]
Interval = Annotated[float, Between(SHORTEST_GAP_S, 3600)]


def overview(caller: Caller, most: Rows = 100) -> dict[str, Any]:
    queue = Overview(caller.queue, caller.views, most)
    return {"now": caller.queue.node.now, "rows": queue.rows((), 0), "counts": queue.counts()}


async def watch(
    caller: NodeCaller, interval_s: Interval = 1.0, text: str = "", unfolded: tuple[str, ...] = (), most: Rows = 200
) -> AsyncIterator[list[dict[str, Any]]]:
    """A frame each interval, and one at each change. `queue` and `lanes` are left out of those that have no news."""
    agent, lanes = caller.queue, Lanes(caller.queue)
    frame: dict[str, Any] = {"history": _history(caller, interval_s)}
    seen, decision_id, built_at, cost_s = -1, 0, 0.0, 0.0
    while True:
        began_at, has_changed, views = time.monotonic(), seen != agent.changed.count, caller.views
        if has_changed or began_at - built_at > cost_s / SHARE_OTHERWISE:
            seen, queue = agent.changed.count, Overview(agent, views, most)
            rows = queue.matching(text) if text.strip() else queue.rows(unfolded, ended_rows=most // 4)
            frame |= {
                "queue": {"at": agent.node.now, "rows": rows, "counts": queue.counts()},
                "lanes": lanes.view(views),
            }
            built_at = time.monotonic()
            cost_s = built_at - began_at
        decisions = views.told(agent.store.decisions.latest(decision_id, DECISIONS_AT_ONCE))
        decision_id = decisions[-1]["id"] if decisions else decision_id
        yield [frame | {"agent": ping(caller), "cards": _cards(caller, views), "decisions": decisions}]
        frame = {}
        await agent.changed.after(seen, interval_s)
        await asyncio.sleep(built_at + max(SHORTEST_GAP_S, min(2.0, cost_s / SHARE_ON_CHANGE)) - time.monotonic())


def snapshot(
    caller: NodeCaller, text: str, most: Rows, history_s: Annotated[float, Between(0, 3600)]
) -> dict[str, Any]:
    """One whole frame, for a cluster to put beside other nodes'."""
    views = caller.views
    queue = Overview(caller.queue, views, most)
    return {
        "cards": _cards(caller, views),
        "queue": {"rows": queue.matching(text) if text.strip() else queue.rows((), ended_rows=most // 4)},
        "lanes": Lanes(caller.queue).view(views),
        "history": _history(caller, history_s) if history_s else {},
    }


async def events(caller: Caller, after: Count | None = None) -> AsyncIterator[list[dict[str, Any]]]:
    """Every decision after that one, or from now on, as it is made."""
    agent = caller.queue
    last_id = agent.store.decisions.last_id() if after is None else after
    while True:
        seen = agent.changed.count
        if decisions := agent.store.decisions.following(last_id, DECISIONS_AT_ONCE):
            last_id = decisions[-1]["id"]
            yield caller.views.told(decisions)
            await asyncio.sleep(0)
        else:
            await agent.changed.after(seen)


def candidates(caller: Caller, states: tuple[JobState, ...] = tuple(NEXT_STATES), prefix: str = "") -> dict[str, Any]:
    """The caller's latest jobs and groups, each with a description, for a shell to complete."""
    store = caller.queue.store
    mine = f"user = ? AND +{in_states(states)} AND substr(id, 1, ?) = ?"
    digits = prefix.removeprefix(store.id_prefix)
    digits = digits if digits.isascii() and digits.isdecimal() else ""
    job_ids = store.jobs.ids_where(mine, caller.user, len(digits), digits, order="id DESC", most=CANDIDATES)
    return {
        "jobs": {
            str(store.label(record.job.id)): f"{record.state} {record.job.name}"
            for record in store.jobs.get_all(job_ids)
        },
        "groups": {group.label: group.title for group in store.groups.latest_of(caller.user, CANDIDATES)},
    }


def _cards(caller: Caller, views: JobViews) -> list[dict[str, Any]]:
    node, cards = caller.queue.node, card_views(caller.queue.core)
    for card in cards:
        card["tenants"] = [
            {
                "id": attempt.job.id,
                "name": views.name_of(attempt.job),
                "class": caller.queue.estimator.behaviour(attempt).verdict.job_class,
                "paused": attempt.paused,
            }
            for attempt in node.tenants(node.cards[card["uuid"]])
        ]
    return cards


def _history(caller: NodeCaller, interval_s: float) -> dict[str, dict[str, list[float | None]]]:
    agent = caller.queue
    agent.save()
    since = agent.node.now - HISTORY_SAMPLES * interval_s * agent.clock.speed
    return {uuid: agent.telemetry.recent(uuid, since, interval_s * agent.clock.speed) for uuid in agent.node.cards}
