"""Answers questions about jobs from what only their node knows: logs, the scheduling cycle and the plan."""

from __future__ import annotations

import math
from typing import Annotated

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.views.cards import alerts_of
from gpuco.agent.views.errors import add_error
from gpuco.agent.views.obstacles import card_rejection
from gpuco.agent.views.reservations import reservation_views
from gpuco.client.logs import LogFile
from gpuco.common.errors import GpucoError
from gpuco.model.job import OPEN_STATES, Job
from gpuco.model.plain import Between, Count, Seconds
from gpuco.protocol.replies.jobs import Explanation, JobView, LogBlock, Plan, PlannedJob
from gpuco.queue.intake import WINDOW
from gpuco.queue.store.job_rows import in_states
from gpuco.queue.views.job import duration_view
from gpuco.schedule import events, explain, yielding
from gpuco.schedule.blockers import blockers_of


def show(caller: NodeCaller, job: str) -> JobView:
    record, views = caller.record(job), caller.views
    view = views.with_exact_command(record, views.of(record))
    if views.may_see(record.job.kind.user):
        follower = caller.queue.runner.followers.get(record.job.id)
        attempts = (*record.attempts[:-1], follower.attempt) if follower else record.attempts
        is_over = record.state == "done" or (view["state"] == "running" and view["reason_code"] == "started")
        view["stacks"] = None if is_over else next((each.stacks for each in reversed(attempts) if each.stacks), None)
    add_error(caller.queue.store, record, view)
    return view


def why(caller: NodeCaller, job: str) -> Explanation:
    record, views, cycle = caller.record(job), caller.views, caller.queue.core.cycle
    answer = views.explanation(views.of(record), record.job.id)
    node, is_waiting = caller.queue.node, record.state == "queued"
    uuids = node.cards if is_waiting else record.attempts[-1].gpu_uuids if record.attempts else ()
    answer["alerts"] = [alert for uuid in uuids if uuid in node.cards for alert in alerts_of(node, node.cards[uuid])]
    if is_waiting and record.gate is None:
        obstacles = explain.why_not_each_card(node, cycle, record.job)
        answer["gpus"] = [card_rejection(record.job, each) for each in obstacles]
        if blockers := blockers_of(cycle.snapshot, record.job):
            answer["blocked"] = blockers.reason(node.known_as).text
        answer["jobs_ahead"] = _jobs_ahead(caller, record.job)
        reservations = cycle.snapshot.reservations
        answer["is_overdue"] = any(each.job.id == record.job.id and each.is_overdue for each in reservations)
    return answer


def plan(caller: NodeCaller) -> Plan:
    core, views, slots = caller.queue.core, caller.views, list[PlannedJob]()
    node, estimator = core.node, core.estimator
    for job_id, slot in sorted(core.plan.slots.items(), key=lambda item: item[1].start_at):
        attempt = node.running.get(job_id)
        job = attempt.job if attempt else node.backlog.jobs[job_id]
        low_at, high_at = core.plan.start_ranges.get(job_id, (None, None))
        left = estimator.left(attempt) if attempt else estimator.expect(job).duration
        slots.append(
            {
                "id": job_id,
                "name": views.name_of(job),
                "state": "queued" if attempt is None else "paused" if attempt.status.is_halted else "running",
                "gpus": list(slot.gpus),
                "start_at": slot.start_at,
                "end_at": None if slot.end_at == math.inf else slot.end_at,
                "preempted_at": slot.preempted_at,
                "is_suspended": bool(attempt and attempt.status.is_in_suspension),
                "restored_at": slot.restored_at,
                "start_low_at": low_at,
                "start_high_at": high_at,
                "work_left": duration_view(left),
                "typical_work_s": left.median_s,
                "reason": None if attempt else explain.why_waiting(core.node, core.cycle, job).reason.text,
            }
        )
    unplanned = caller.queue.store.jobs.count_where(in_states(OPEN_STATES)) - len(slots)
    return {"now": node.now, "jobs": slots, "unplanned": unplanned, "reservations": reservation_views(node)}


def read_log(
    caller: NodeCaller, job: str, attempt: Count, offset: Annotated[int, Between(0)] = 0, most: Count = 0
) -> LogBlock:
    """Read a block of a log, for a client that cannot open the file."""
    caller.require_owner([job_id := caller.job_id(job)], "read its log")
    log = LogFile(caller.queue.home.log_of(job_id, attempt))
    try:
        return {"size": log.size(), "data": log.read(offset, min(most, 1 << 20)).decode("latin-1")}
    except OSError as error:
        if isinstance(error, FileNotFoundError) and caller.queue.store.jobs.state_of(job_id) == "running":
            return {"size": 0, "data": ""}
        raise GpucoError(f"The log of job {job} cannot be read: {error.strerror}.") from None


def _jobs_ahead(caller: NodeCaller, job: Job) -> int:
    """Count the jobs ahead of this one. Those that the core does not see count as ranking with their sweep."""
    snapshot, store = caller.queue.core.cycle.snapshot, caller.queue.store.jobs

    def stored_key(job_id: int) -> int:  # worked out afresh, it would differ for a job of an earlier release
        return int(store.column_of("strand", [job_id])[job_id])

    ahead, own_key, last_ids = 0, stored_key(job.id), dict[int, int]()
    for entry, count in explain.jobs_ahead(snapshot, job):
        ahead += count
        if count == len(entry.jobs) and caller.queue.node.backlog.count_of(entry.jobs[-1].kind) >= WINDOW:
            sweep_key = stored_key(entry.jobs[-1].id)
            last_ids[sweep_key] = min(last_ids.get(sweep_key, entry.jobs[-1].id), entry.jobs[-1].id)
    for sweep_key, last_id in last_ids.items():
        unseen = store.ready_ids_between(sweep_key, last_id, job.id if sweep_key == own_key else store.next_id())
        ahead += sum(job_id not in snapshot.line for job_id in unseen)
    return ahead


def make_way(
    caller: NodeCaller,
    worker: Count,
    workers: tuple[Count, ...],
    for_whom: yielding.ForWhom,
    estimate_s: Seconds | None = None,
) -> int | None:
    """Return the waiting job for which an executor's worker should end. That job is then promised the cards."""
    caller.require_owner([caller.record(str(worker)).job.id], "ask that")
    agent, attempt = caller.queue, caller.queue.node.running.get(worker)
    if attempt and (ending := attempt.state.ending) and ending.why == "makes_way":
        return ending.for_job
    if not (
        opening := yielding.opening_by_workers(agent.core.cycle.snapshot, worker, set(workers), estimate_s, for_whom)
    ):
        return None
    job_id = opening.placement.candidate.job.id
    if for_whom != "anyone":  # an idle worker simply goes
        agent.feed(events.WorkersLeaving(tuple(each.job.id for each in opening.blockers), job_id))
    return job_id
