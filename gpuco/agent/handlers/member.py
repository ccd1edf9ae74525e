"""What a cluster asks of one of its nodes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuco.agent.views.cards import card_views
from gpuco.common.errors import GpucoError
from gpuco.model.job import WAITING_STATES, Job
from gpuco.model.plain import Count, Seconds, to_plain
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import NodeCaller
from gpuco.queue.handlers.checks import check_queue_limit, checked
from gpuco.schedule.bid import Bid, bid


def bids(caller: NodeCaller, jobs: tuple[Job, ...]) -> list[Any]:
    return [to_plain(_bid(caller, replace(job, id=-number))) for number, job in enumerate(jobs, 1)]


async def report(caller: NodeCaller, jobs: tuple[Count, ...], seen: int, patience_s: Seconds) -> dict[str, Any]:
    """As soon as anything has changed since the report with that count."""
    agent = caller.queue
    await agent.changed.after(seen, patience_s)
    views = caller.views
    if not patience_s:  # then it lists all that it has yet to hear the end of
        agent.cluster_polls[caller.user] = (agent.clock.now(), jobs)
    return {
        "count": agent.changed.count,
        "now": agent.clock.now(),
        "cards": card_views(agent.core),
        "jobs": [views.of(record) for record in agent.store.jobs.get_all(jobs)],
    }


def withdraw(caller: NodeCaller, job: str) -> bool:
    """Only if it has never started. Its record stays, so that a late copy of its hand-over makes no second job."""
    record = caller.record(job)
    caller.require_owner([record.job.id], "change it")
    if is_waiting := record.state in WAITING_STATES and not record.attempts:
        with caller.queue.changing() as now:
            caller.queue.lifecycle.move([record.job.id], "cancelled", because("withdrawn"), now)
    return is_waiting


def _bid(caller: NodeCaller, job: Job) -> Bid:
    try:
        if job.request.priority > 0:
            caller.require_admin("give a priority above 0")
        check_queue_limit(caller, 1)
        checked(caller, replace(job.request, mps=False), {})
    except GpucoError as error:
        return Bid(str(error))
    return bid(caller.queue.core, replace(job, kind=replace(job.kind, user=caller.user)))
