"""Carries out a cluster's orders for the part of a job across nodes that is on this node."""

from __future__ import annotations

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.attempt.state import cancellation
from gpuco.attempt.verdict import FAILING, Ending
from gpuco.model.job import NEVER_RAN, WAITING_STATES, Outcome
from gpuco.model.plain import Count, Seconds
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.node import PartReport
from gpuco.queue.store.keys import identity_of_origin
from gpuco.queue.store.records import JobRecord
from gpuco.schedule import events
from gpuco.schedule.gang import Order


def direct_part(
    caller: NodeCaller,
    token: str,
    order: Order,
    variables: dict[str, str] | None = None,
    grace_s: Seconds | None = None,
    have_all_stalled: bool = False,
    finished_parts: tuple[Count, ...] = (),
) -> PartReport | None:
    """Carry out the order, and report on the part. Return None if no job has that token."""
    store = caller.queue.store
    job_ids = [twin[1] for twin in store.outcomes.with_identities([identity_of_origin(caller.sender, token)])]
    if not job_ids:
        return None
    _carry_out(caller, store.known_jobs(job_ids)[0], order, variables or {}, grace_s)
    if finished_parts and (follower := caller.queue.runner.followers.get(job_ids[0])):
        follower.send({"finished_parts": list(finished_parts)})
    if (attempt := caller.queue.node.running.get(job_ids[0])) and attempt.have_all_parts_stalled != have_all_stalled:
        caller.queue.feed(events.PartsObserved(job_ids[0], have_all_stalled))
    return _report(caller, store.known_jobs(job_ids)[0])


def _carry_out(
    caller: NodeCaller, record: JobRecord, order: Order, variables: dict[str, str], grace_s: float | None
) -> None:
    agent, job, settings = caller.queue, record.job, caller.queue.node.config.jobs
    follower, attempt = agent.runner.followers.get(job.id), agent.node.running.get(job.id)
    if order in ("save", "end") and record.state in WAITING_STATES:
        with agent.changing() as now:
            agent.lifecycle.move([job.id], "cancelled", because("withdrawn"), now)
    elif follower is None or attempt is None or attempt.state.is_stopping:
        return
    elif order == "save" and job.request.checkpoint_signal and attempt.state.can_save:
        if not attempt.state.ending:
            agent.end_jobs([job.id], Ending("preempted"))
    elif order in ("save", "end"):
        agent.end_jobs([job.id], cancellation(settings.grace_s, grace_s, {}))
    elif follower.attempt.number == 1:  # a part that was retried by hand belongs to no run of its job
        follower.send({"order": order, "variables": variables})


def _report(caller: NodeCaller, record: JobRecord) -> PartReport:
    agent, first = caller.queue, next(iter(record.attempts), None)
    follower, attempt = agent.runner.followers.get(record.job.id), agent.node.running.get(record.job.id)
    facts = follower.facts if follower else {}
    silent_parts = first.outcome.silent_parts if first and first.outcome else None
    ending = attempt.state.ending if attempt else None
    progress = attempt.progress.latest if attempt else None
    is_evicted = ending and (ending.for_job is not None or ending.why == "reservation_ended")
    return {
        "phase": "ended" if record.ended_at else facts.get("lease_phase") or "queued",
        "has_run": first.outcome.cause not in NEVER_RAN if first and first.outcome else record.is_removed,
        "is_saving": bool(is_evicted and attempt and attempt.status.why == "preempted"),
        "saving_s": agent.node.saving_s(record.job),
        "lost_peer": bool(first and first.outcome and first.outcome.lost_peer),
        "watched_parts": list(facts.get("watched_parts", ())),
        "ends_after_silence_s": facts.get("ends_after_silence_s", 0.0),
        "ends_after_farewell_s": facts.get("ends_after_farewell_s", 0.0),
        "silent_parts": None if silent_parts is None else list(silent_parts),
        "has_exited_well": bool(first and first.outcome and _has_exited_well(record, first.outcome)),
        "reached_end": first.outcome.reached_end if first and first.outcome else None,
        "done": progress.done if progress else None,
        "total": progress.total if progress else None,
        "port": first.port if first else None,
        "endpoint": None,
        "now": agent.clock.now(),
        "job": caller.views.of(record),
    }


def _has_exited_well(record: JobRecord, outcome: Outcome) -> bool:
    """Whether it exited with 0, also if that was on its gang's order. The gang knows whether it was cancelled."""
    was_failed = record.reason is not None and record.reason.code in FAILING
    was_cut_off = outcome.was_killed_saving or outcome.cause in ("requeued", "cut_off") or was_failed
    return outcome.exit_code == 0 and not was_cut_off and not record.job.request.is_service
