"""Answers the requests that a cluster makes of one of its nodes."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.views.cards import card_views
from gpuco.common.errors import GpucoError, NotAllowedError
from gpuco.model.carryover import Carryover
from gpuco.model.job import WAITING_STATES, Job
from gpuco.model.plain import Count, Seconds, to_plain
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.cards import Plain
from gpuco.protocol.replies.node import NodeReport
from gpuco.queue.handlers.checks import check_queue_limit, checked
from gpuco.queue.handlers.user_rules import with_defaults
from gpuco.queue.store.keys import identity_of_origin
from gpuco.schedule.bid import Bid, bid


def bids(caller: NodeCaller, jobs: tuple[Job, ...]) -> list[Plain]:
    return [to_plain(bid_for(caller, replace(job, id=-number))) for number, job in enumerate(jobs, 1)]


async def report(caller: NodeCaller, jobs: tuple[Count, ...], seen: int, timeout_s: Seconds) -> NodeReport:
    """Report on the cards and these jobs, as soon as anything has changed since the report with the count `seen`."""
    agent = caller.queue
    await agent.changed.after(seen, timeout_s)
    views, records = caller.views, agent.store.known_jobs(jobs)
    if not timeout_s:  # such a request lists all the jobs whose end the cluster still waits for
        agent.cluster_polls[caller.sender] = (agent.clock.now(), jobs)
    return {
        "count": agent.changed.count,
        "now": agent.clock.now(),
        "cards": card_views(agent.core),
        "jobs": [views.of(record) for record in records],
        "carryovers": {
            job.origin: to_plain(Carryover.of(job))
            for job in (record.job for record in records)
            if job.origin and views.may_see(job.kind.user)
        },
    }


def job_of_origin(caller: NodeCaller, token: str) -> int | None:
    """Return the job that the hand-over with this token has made, if any."""
    twins = caller.queue.store.outcomes.with_identities([identity_of_origin(caller.sender, token)])
    return twins[0][1] if twins else None


def withdraw(caller: NodeCaller, job: str) -> bool:
    """Cancel a job if it has never started. Its record stays, so a late copy of its hand-over makes no second job."""
    record = caller.record(job)
    caller.require_owner([record.job.id], "change it")
    if bool(record.job.lab_id) != bool(caller.from_lab):
        raise NotAllowedError(f"Job {job} did not come from that cluster.")
    if is_waiting := record.state in WAITING_STATES and not record.attempts:
        with caller.queue.changing() as now:
            caller.queue.lifecycle.move([record.job.id], "cancelled", because("withdrawn"), now)
    return is_waiting


def bid_for(caller: NodeCaller, job: Job) -> Bid:
    try:
        if job.request.priority > 0 and not caller.from_lab:
            caller.require_admin("give a priority above 0")
        check_queue_limit(caller, 1)
        job = replace(job, request=with_defaults(caller, job.request, caller.user))
        checked(caller, replace(job.request, mps=False), {})
    except GpucoError as error:
        return Bid(str(error))
    caller.queue.lab_accounts.note_offer(job := replace(job, kind=replace(job.kind, user=caller.user)))
    return bid(caller.queue.core, job)
