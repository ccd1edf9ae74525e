"""Requests about jobs that are already in."""

from __future__ import annotations

from typing import Any

from gpuco.agent.handlers.caller import Caller
from gpuco.agent.views import duration_view
from gpuco.model.job import NEXT_STATES, OPEN_STATES
from gpuco.model.plain import Seconds, to_plain
from gpuco.schedule import events, explain, rank
from gpuco.schedule.plan import timeline


def queue(caller: Caller, ended_too: bool = False) -> list[dict[str, Any]]:
    views = caller.views
    return [views.of(record) for record in caller.agent.store.jobs(ended_too)]


def show(caller: Caller, job: str) -> dict[str, Any]:
    return caller.views.of(caller.record(job))


def why(caller: Caller, job: str) -> dict[str, Any]:
    record, node = caller.record(job), caller.agent.node
    view = caller.views.of(record)
    waiting = record.state == "queued"
    by_card = explain.why_waiting(node, record.job).by_card if waiting else {}
    own = rank.place_in_line(node, node.backlog.jobs[record.job.id]) if waiting else None
    ahead = own and sum(rank.place_in_line(node, other) < own for other in node.backlog.jobs.values())
    return {
        **{
            key: view[key]
            for key in (
                "id",
                "name",
                "state",
                "class",
                "reason",
                "work_left",
                "expected_start_at",
                "expected_end_at",
                "now",
            )
        },
        "jobs_ahead": ahead,
        "gpus": [{"index": index, "code": reason.code, "text": reason.text} for index, reason in by_card.items()],
        "decisions": caller.agent.store.decisions_on(record.job.id),
    }


def plan(caller: Caller) -> dict[str, Any]:
    node, slots = caller.agent.node, []
    for job_id, slot in sorted(timeline(node).items(), key=lambda item: (item[1].start_at, item[0])):
        attempt = node.running.get(job_id)
        job = attempt.job if attempt else node.backlog.jobs[job_id]
        left = node.left(attempt) if attempt else node.expect(job).duration
        state = "queued" if attempt is None else "running" if attempt.paused_for is None else "paused"
        slots.append(
            {"id": job_id, "name": job.name, "state": state, **to_plain(slot), "work_left": duration_view(left)}
        )
    return {"now": node.now, "jobs": slots, "unplanned": len(node.backlog.jobs) + len(node.running) - len(slots)}


def cancel(
    caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False, grace_s: Seconds | None = None
) -> list[dict[str, Any]]:
    agent = caller.agent
    job_ids = agent.store.ids_of(caller.user, OPEN_STATES) if all_mine else _ids(caller, jobs)
    before = {job_id: agent.store.state_of(job_id) for job_id in job_ids}
    agent.feed(events.CancelAsked(tuple(job_ids), agent.node.config.jobs.grace_s if grace_s is None else grace_s))
    return [{"id": job_id, "was": before[job_id], "state": agent.store.state_of(job_id)} for job_id in job_ids]


async def wait(caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False) -> list[dict[str, Any]]:
    """Replies once the jobs have ended. With `all_mine`, that includes those submitted meanwhile."""
    agent, node = caller.agent, caller.agent.node
    job_ids = _ids(caller, jobs)
    pending = list(job_ids)
    while pending or (all_mine and (pending := agent.store.ids_of(caller.user, OPEN_STATES))):
        if pending[-1] in node.running or pending[-1] in node.backlog.jobs:
            await agent.until_a_job_ends()
        else:
            pending.pop()
    if all_mine:
        job_ids = agent.store.ids_of(caller.user, list(NEXT_STATES))
    views = caller.views
    return [views.of(caller.record(str(job_id))) for job_id in job_ids]


def _ids(caller: Caller, references: tuple[str, ...]) -> list[int]:
    return list(dict.fromkeys(caller.job_id(reference) for reference in references))
