"""The rules of pre-emption: which running jobs can be pre-empted at all, and which of them for a given job."""

from __future__ import annotations

import math

from gpuco.model.job import Job
from gpuco.protocol.reasons import because
from gpuco.schedule.rules import advance_reservations, suspension
from gpuco.schedule.rules.backfill import MEAN_RUN_S
from gpuco.schedule.rules.suspension import LESS_URGENT, MUCH_SHORTER, NEEDS_PRIORITY, NOT_SHORT_ENOUGH
from gpuco.schedule.rules.types import Challenge, Method, Objection
from gpuco.schedule.snapshot import RunningJob, Snapshot
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.needs_index import Above


def method_for(snapshot: Snapshot, victim: RunningJob, job: Job) -> Method:
    """Return how the victim would make way. A suspension loses no work, but only frees a card for a single-GPU job."""
    if victim.job.id in suspension.lenders(snapshot):
        can_save = victim.job.request.checkpoint_signal and victim.state.can_save and not victim.state.is_suspended
        if job.request.gpus == 1 or not (can_save and is_alone(snapshot, victim)):
            return "suspend"
    return "checkpoint" if victim.job.request.checkpoint_signal else "pause"


def is_allowed(snapshot: Snapshot, victim: RunningJob) -> bool:
    return victim.job.request.preemptible


def is_no_service(snapshot: Snapshot, victim: RunningJob) -> bool:
    """A service is never interrupted. `services.py` stops an idle one."""
    return not victim.job.request.is_service


def is_at_work(snapshot: Snapshot, victim: RunningJob) -> bool:
    return victim.state.is_launched and not (victim.state.is_paused or victim.state.is_ending)


def started_in_turn(snapshot: Snapshot, victim: RunningJob) -> bool:
    """A job that was overdue would wait all over again."""
    return not victim.was_overdue


def can_make_way(snapshot: Snapshot, victim: RunningJob) -> bool:
    return victim.state.can_save if victim.job.request.checkpoint_signal else victim.can_pause


def is_alone(snapshot: Snapshot, victim: RunningJob) -> bool:
    return {snapshot.cards[uuid].job_ids for uuid in victim.gpus if uuid in snapshot.cards} == {(victim.job.id,)}


def keeps_out_of_reservations(challenge: Challenge) -> Objection | None:
    """Keep a victim that stays on its card from being delayed into an advance reservation."""
    if challenge.method == "checkpoint" or not challenge.snapshot.node.windows:
        return None
    node = challenge.snapshot.node
    run_s = advance_reservations.run_figure(node) if node.has_users else MEAN_RUN_S
    outlasts_slack = Above({run_s: advance_reservations.slack_s(challenge.snapshot, challenge.victim)})
    return Objection(because("into_reservation"), to_needs=outlasts_slack) if outlasts_slack(challenge.needs) else None


def may_borrow(challenge: Challenge) -> Objection | None:
    snapshot, victim, job, needs, method, _ = challenge
    return suspension.objection_to_lending(snapshot, victim, job, needs) if method == "suspend" else None


def is_as_urgent(challenge: Challenge) -> Objection | None:
    return (
        Objection(LESS_URGENT, to_all=True)
        if challenge.job.request.priority < challenge.victim.job.request.priority
        else None
    )


def is_comparable(challenge: Challenge) -> Objection | None:
    request, own = challenge.job.request, challenge.victim.job.request
    differs = request.gpus != 1 or own.gpus != 1 or request.fronted_at < own.fronted_at
    return Objection(NEEDS_PRIORITY, to_all=True) if challenge.is_by_length and differs else None


def is_much_shorter(challenge: Challenge) -> Objection | None:
    is_too_long = Above({_run_s_to_preempt: challenge.victim.left.seconds / MUCH_SHORTER})
    is_refused = challenge.is_by_length and is_too_long(challenge.needs)
    return Objection(NOT_SHORT_ENOUGH, to_needs=is_too_long) if is_refused else None


def is_shorter_by_measure(challenge: Challenge) -> Objection | None:
    """Keep a job that only claims to be short from interrupting another user's job of its priority."""
    snapshot, victim, job, needs, _, _ = challenge
    is_rival = snapshot.node.has_users and job.kind.user != victim.job.kind.user
    if not (is_rival and job.request.priority == victim.job.request.priority):
        return None
    is_too_long = Above({_claimants_limit_s: victim.left.seconds / MUCH_SHORTER})
    return Objection(because("only_claims_short"), to_needs=is_too_long) if is_too_long(needs) else None


def ranks_ahead(challenge: Challenge) -> Objection | None:
    """The victim ages too, so that a stream of short jobs cannot keep it waiting for ever."""
    snapshot, victim, job, needs, _, size_s = challenge
    if not challenge.is_by_length:
        return None
    own_s = size_s(needs)
    if snapshot.line.place(job, own_s).rank < snapshot.line.place(victim.job, victim.left.seconds).rank:
        return None
    return Objection(
        because("has_waited_longer"),
        to_needs=lambda other: size_s(other) >= own_s,
        to_jobs=lambda other: other.submitted_at >= job.submitted_at,
    )


def _claimants_limit_s(needs: JobEstimate) -> float:
    return needs.time_limit_s if needs.estimate.duration.is_claimed else 0.0


def _run_s_to_preempt(needs: JobEstimate) -> float:
    """Return the run time, or infinity for a guess or a pre-empted job, so that two jobs can never take turns."""
    return needs.mean_run_s if needs.estimate.duration.is_evidence and not needs.was_preempted else math.inf
