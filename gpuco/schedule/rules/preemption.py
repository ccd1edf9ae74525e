"""Decides whether to pre-empt running jobs for one that is more urgent, or much shorter."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.schedule.rules import PREEMPTION_FILTERS, VICTIM_FILTERS, evaluate, services, size_s, suspension
from gpuco.schedule.rules.backfill import MEAN_RUN_S
from gpuco.schedule.rules.reservation import by_expected_end, find_opening
from gpuco.schedule.rules.suspension import NOT_WORTH_IT
from gpuco.schedule.rules.types import Challenge, Method, Objection, Placement, Rejection
from gpuco.schedule.rules.victims import method_for
from gpuco.schedule.snapshot import RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.needs_index import Above

PAUSE_COST_S = 2.0
_BORROWING_S = operator.attrgetter("borrowing_s")
MIN_RESTART_S = 30.0  # to save, and again to load


class Preemption(NamedTuple):
    victims: tuple[RunningJob, ...]  # one to suspend or to pause, or any number to checkpoint or to stop
    placement: Placement  # of the job that it is for, once they are pre-empted
    saved_s: float
    method: Method

    @property
    def is_immediate(self) -> bool:
        return self.method == "pause" or self.victims[0].state.is_suspended


@per_snapshot
def preemptible(snapshot: Snapshot) -> list[RunningJob]:
    """Return the jobs that could be pre-empted, the least urgent and longest first."""
    if not snapshot.node.policy.order.preempt:
        return []
    able = (each for each in snapshot.running.values() if all(rule.check(snapshot, each) for rule in VICTIM_FILTERS))
    victims = {each.job.id: each for each in able} | suspension.lenders(snapshot)
    return sorted(victims.values(), key=lambda each: (each.job.request.priority, -each.left.seconds))


def best_for(snapshot: Snapshot, job: Job) -> Preemption | Rejection:
    """Return the pre-emption that would let the job start. Stopping an idle service loses no work, so it is first."""
    if isinstance(stop := _stop_services_for(snapshot, job), Preemption):
        return stop
    if job.has_made_way or not preemptible(snapshot):
        return stop
    other = consider(snapshot, job)
    return other if isinstance(other, Preemption) else Rejection((*stop.objections, *other.objections))


def _stop_services_for(snapshot: Snapshot, job: Job) -> Preemption | Rejection:
    """Return the fewest idle services without which the job could start."""
    idle = services.stoppable_for(snapshot, job)
    if not idle:
        return Rejection((Objection(NOT_WORTH_IT, to_all=not services.idle_services(snapshot)),))
    result = evaluate(_without(snapshot, idle), job)
    if isinstance(result, Rejection):  # another job may stop the services that this one uses
        return result if len(idle) == len(services.idle_services(snapshot)) else Rejection((Objection(NOT_WORTH_IT),))
    for spare in reversed(idle):
        others = [each for each in idle if each is not spare]
        if isinstance(fewer := evaluate(_without(snapshot, others), job), Placement):
            idle, result = others, fewer
    return Preemption(tuple(idle), result, math.inf, "stop") if idle else Rejection((Objection(NOT_WORTH_IT),))


def consider(snapshot: Snapshot, job: Job) -> Preemption | Rejection:
    """Return the best pre-emption after which the job could start, if one is worth its cost."""
    needs = snapshot.line.needs_of(job)
    verdicts = [(victim, objection_to_preempting(snapshot, victim, job, needs)) for victim in preemptible(snapshot)]
    objections = [objection for _, objection in verdicts if objection]
    options = []
    for victims in _sets_of([victim for victim, objection in verdicts if not objection], job):
        result = evaluate(after_preempting(snapshot, victims, job), job)
        if isinstance(result, Placement):
            options.append(_without_spare_victims(snapshot, victims, result))
        else:
            objections += result.objections
    ahead = _with_promises_kept(snapshot) if options else None
    opening = find_opening(ahead, job, by_expected_end(ahead)) if ahead else None
    if opening is None or isinstance(opening, Rejection):
        return Rejection(tuple(objections))
    wait_s = max((each.left.seconds for each in opening.blockers), default=0.0)
    worthwhile = [
        Preemption(victims, placement, saved_s, method_for(snapshot, victims[0], job))
        for victims, placement in options
        if (saved_s := wait_s - sum(_cost_s(snapshot, victim, job, needs) for victim in victims)) > 0
    ]
    if worthwhile:
        return max(worthwhile, key=lambda option: (-option.victims[-1].job.request.priority, option.saved_s))
    no_shorter = Above({MEAN_RUN_S: needs.mean_run_s - 1e-6, _BORROWING_S: needs.borrowing_s - 1e-6})
    return Rejection((*objections, Objection(NOT_WORTH_IT, to_needs=no_shorter)))


def making_way(snapshot: Snapshot) -> list[RunningJob]:
    """Return the jobs that have been told to leave for a waiting one."""
    return [each for each in snapshot.running.values() if each.state.ending and each.state.ending.for_job is not None]


def _with_promises_kept(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot once the pre-emptions under way are over. They may free more than their jobs take."""
    promised = [held for held in snapshot.reservations if held.is_promised]
    if not promised:
        return snapshot
    ahead = snapshot.settled_after(each.job.id for each in making_way(snapshot))
    for held in promised:
        needs = snapshot.line.needs_of(held.job)
        started = RunningJob(held.job, needs, tuple(sorted(held.gpus)), snapshot.now, needs.estimate.duration)
        ahead = ahead.with_started(started)
    return ahead


def after_preempting(snapshot: Snapshot, victims: Sequence[RunningJob], job: Job) -> Snapshot:
    if (method := method_for(snapshot, victims[0], job)) == "suspend":
        return suspension.lending(snapshot, victims[0], job.id, at_once=True)
    if method == "pause":
        return snapshot.with_running([victims[0].supposing(victims[0].state.order.then_pause(job.id))])
    return _without(snapshot, victims)


def _without(snapshot: Snapshot, victims: Sequence[RunningJob]) -> Snapshot:
    ended = snapshot.with_ended([victim.job.id for victim in victims])
    return ended.with_settled(uuid for victim in victims for uuid in victim.gpus)


def objection_to_preempting(snapshot: Snapshot, victim: RunningJob, job: Job, needs: JobEstimate) -> Objection | None:
    """Return why the running job should not be pre-empted for this one, or None if it may be."""
    sized = functools.partial(size_s, snapshot.ranking)
    challenge = Challenge(snapshot, victim, job, needs, method_for(snapshot, victim, job), sized)
    return next(filter(None, (rule.check(challenge) for rule in PREEMPTION_FILTERS)), None)


def _sets_of(victims: list[RunningJob], job: Job) -> Iterator[list[RunningJob]]:
    """Yield the sets of victims to try: each alone for a single-GPU job, else growing sets of checkpointing jobs."""
    if job.request.gpus == 1:
        yield from ([victim] for victim in victims)
    elif job.request.gpus:
        leaving = [victim for victim in victims if victim.job.request.checkpoint_signal]
        yield from (leaving[:count] for count in range(1, len(leaving) + 1))


def _without_spare_victims(
    snapshot: Snapshot, victims: list[RunningJob], placement: Placement
) -> tuple[tuple[RunningJob, ...], Placement]:
    job = placement.candidate.job
    for spare in reversed(victims):
        others = [victim for victim in victims if victim is not spare]
        if others and isinstance(result := evaluate(after_preempting(snapshot, others, job), job), Placement):
            victims, placement = others, result
    return tuple(victims), placement


def _cost_s(snapshot: Snapshot, victim: RunningJob, job: Job, needs: JobEstimate) -> float:
    """Return the time that the victim loses. Its wait counts only against a job of its own priority."""
    is_equal = victim.job.request.priority == job.request.priority
    if method_for(snapshot, victim, job) == "suspend":
        return suspension.moves_s(victim) + (needs.borrowing_s if is_equal else 0.0)
    restart_s = 2 * max(MIN_RESTART_S, victim.needs.estimate.setup_s or 0.0)
    wait_s = needs.mean_run_s if is_equal else 0.0
    return wait_s + (restart_s if victim.job.request.checkpoint_signal else PAUSE_COST_S)
