"""Finds what to reserve for a job that cannot start yet, by ending the running jobs one by one in a snapshot.

On real traces idle cards cost more than anything else. So they are kept idle only for an overdue job, and against lower
priorities.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.schedule.rules import advance_reservations, check_limits, evaluate, filter_cards
from gpuco.schedule.rules.filters import host_left
from gpuco.schedule.rules.types import Placement, Rejection
from gpuco.schedule.snapshot import Reservation, RunningJob, RunTimeFigure, Snapshot
from gpuco.schedule.state.needs import Candidate

# How long cards stay reserved while the job waits only for jobs whose end cannot be predicted
MIN_HOLD_S = 600.0  # or as long as it had waited before
HOLD_AGAINST_LOWER_PRIORITY_S = 86_400.0


class Opening(NamedTuple):
    """The first hypothetical state in which a job could start."""

    snapshot: Snapshot
    placement: Placement
    blockers: list[RunningJob]  # the jobs that must end first

    def reservation(self, binds_priority: float, ready_at: float, judged_by: RunTimeFigure) -> Reservation:
        (job, needs), (cpus, ram_mib) = self.placement.candidate, host_left(self.snapshot)
        gpus = frozenset(self.placement.gpus)
        return Reservation(job, gpus, binds_priority, ready_at, judged_by, cpus - needs.cpus, ram_mib - needs.ram_mib)


class Hold(NamedTuple):
    """The state that a reservation keeps from one cycle to the next."""

    since: float | None = None  # None while it is expired
    lapses_at: float = math.inf
    given_up_on: frozenset[int] = frozenset()  # jobs that it no longer waits for


def find_opening(snapshot: Snapshot, job: Job, ending: Iterable[RunningJob]) -> Opening | Rejection:
    """End these jobs in turn until the job could start. If it never could, return the last rejection."""
    hypothetical = snapshot.settled_after(())
    ended: list[RunningJob] = []
    result = evaluate(hypothetical, job)
    for running in ending:
        if isinstance(result, Placement):
            break
        ended.append(running)
        hypothetical = hypothetical.settled_after([running.job.id])
        result = evaluate(hypothetical, job)
    if isinstance(result, Rejection):
        return result
    gpus = set(result.gpus)
    return Opening(hypothetical, result, [each for each in ended if each is ended[-1] or gpus.intersection(each.gpus)])


def by_expected_end(snapshot: Snapshot) -> list[RunningJob]:
    return sorted(snapshot.running.values(), key=lambda each: each.left.seconds)


def reserve_for_overdue(
    snapshot: Snapshot, job: Job, hold: Hold, binds_priority: float
) -> tuple[Reservation | None, Hold]:
    """Reserve the cards that should be free first. Jobs that are expected to end in time may use them meanwhile."""
    now, is_firm = snapshot.now, snapshot.node.policy.order.firm_reservations
    since = now if hold.since is None else hold.since
    limit_s = max(MIN_HOLD_S, since - job.submitted_at)
    opening, hold = _held_opening(snapshot, job, hold, by_expected_end(snapshot), limit_s)
    if opening is None:
        return None, hold
    # Only jobs from before the reservation open a window. Otherwise wrong guesses could extend it for ever.
    window_s = max((each.left.seconds for each in opening.blockers if each.started_at <= since), default=0.0)
    if is_firm and binds_priority == math.inf:
        window_s = 0.0
    judged_by: RunTimeFigure = "longest_run_s" if is_firm else "mean_run_s"
    if snapshot.node.has_users:  # or an --estimate would take any job past it
        judged_by = "time_limit_s" if is_firm else "measured_run_s"
    return opening.reservation(binds_priority, now + window_s, judged_by), hold


def reserve_against_sharers(snapshot: Snapshot, job: Job) -> Reservation | None:
    """Keep the jobs behind this one from joining the cards that it should get, if that would delay it."""
    opening = find_opening(snapshot, job, (each for each in by_expected_end(snapshot) if not each.left.is_endless))
    if isinstance(opening, Rejection) or _comes_too_late(snapshot, opening):
        return None
    ready_at = snapshot.now + max((each.left.median_s for each in opening.blockers), default=0.0)
    return opening.reservation(math.inf, ready_at, "mean_run_s")._replace(binds_sharers_only=True)


def reserve_against_lower_priority(snapshot: Snapshot, job: Job, hold: Hold) -> tuple[Reservation | None, Hold]:
    """Reserve every card that the job might use. Only a job whose time limit ends it in time may use one."""
    ending = sorted(snapshot.running.values(), key=_earliest_end_s)
    opening, hold = _held_opening(snapshot, job, hold, ending, HOLD_AGAINST_LOWER_PRIORITY_S)
    if opening is None:
        return None, hold
    ready_at = snapshot.now + max(map(_earliest_end_s, opening.blockers), default=0.0)
    reservation = opening.reservation(job.request.priority - 1, ready_at, "time_limit_s")
    candidate, unreserved = Candidate(job, snapshot.line.needs_of(job)), snapshot.with_reservations(())
    if len(filter_cards(unreserved, candidate)[0]) < job.request.gpus:  # any card may be the first to come free
        empty = snapshot.emptied(staying=hold.given_up_on)
        reservation = reservation._replace(gpus=frozenset(view.uuid for view in filter_cards(empty, candidate)[0]))
    return reservation, hold


def largest_above(snapshot: Snapshot, priority: int) -> list[Job]:
    """Return the jobs that ask for most RAM and most CPUs, among those of a higher priority within their limits."""
    asking = [job for job in snapshot.line.firsts_above(priority) if job.request.ram_mib or job.request.cpus]
    by_ram = sorted(asking, key=lambda job: -(job.request.ram_mib or 0))
    by_cpus = sorted(asking, key=lambda job: -(job.request.cpus or 0))
    firsts = (next((job for job in jobs if not check_limits(snapshot, job)), None) for jobs in (by_ram, by_cpus))
    return list({job.id: job for job in firsts if job}.values())


def _held_opening(
    snapshot: Snapshot, job: Job, hold: Hold, ending: list[RunningJob], limit_s: float
) -> tuple[Opening | None, Hold]:
    """Return the opening to reserve. After `limit_s`, stop waiting for jobs whose end cannot be predicted."""
    now, given_up_on = snapshot.now, hold.given_up_on.intersection(snapshot.running)
    opening = find_opening(
        snapshot, job, (each for each in ending if not (each.job.id in given_up_on or each.left.is_endless))
    )
    if isinstance(opening, Rejection) or _comes_too_late(snapshot, opening):
        return None, hold._replace(given_up_on=given_up_on)
    since = now if hold.since is None else hold.since
    unforeseen = {each.job.id for each in opening.blockers if not each.left.is_reliable}
    # A job that started later does not extend the wait, or a stream of them would keep the cards idle for ever.
    waits_anyway = any(each.left.is_reliable and each.started_at <= since for each in opening.blockers)
    if not unforeseen or waits_anyway or snapshot.node.policy.order.firm_reservations:
        return opening, Hold(since, math.inf, given_up_on)
    if now < hold.lapses_at:
        return opening, Hold(since, min(hold.lapses_at, now + limit_s), given_up_on)
    return _held_opening(snapshot, job, Hold(given_up_on=given_up_on | unforeseen), ending, limit_s)


def _comes_too_late(snapshot: Snapshot, opening: Opening) -> bool:
    """Whether an advance reservation would keep the job off those cards by the time that they are free."""
    if not snapshot.node.windows:
        return False
    after_s = max((each.left.seconds for each in opening.blockers), default=0.0)
    return advance_reservations.would_be_late(snapshot, opening.placement, after_s)


def _earliest_end_s(running: RunningJob) -> float:
    return running.left.range_s[0] if running.left.is_reliable else 0.0
