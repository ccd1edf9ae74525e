"""One scheduling cycle: it starts and pre-empts jobs in a snapshot until no more can, and records why the rest wait.

The core runs it on the real node, and the forecast on hypothetical ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import (
    cooldown,
    evaluate,
    gain,
    monthly_budget,
    order,
    preemption,
    reservation,
    services,
    size_s,
    suspension,
)
from gpuco.schedule.rules.overdue import Overdue, find_overdue, record_overtakes
from gpuco.schedule.rules.preemption import Preemption
from gpuco.schedule.rules.reservation import Hold
from gpuco.schedule.rules.suspension import NOT_WORTH_IT, GiveBack
from gpuco.schedule.rules.types import Objection, Placement, Rejection
from gpuco.schedule.snapshot import Reservation, RunningJob, Snapshot
from gpuco.schedule.state.gpu import Cooldown
from gpuco.schedule.walk import Turn, walk

MAX_RIVALS = 10  # jobs that could start, among which the job scorers choose
READS_PER_EVALUATION = 50  # this many reads take about as long as one evaluation
ONLY_THIS_JOB = Rejection((Objection(NOT_WORTH_IT),))  # the walk goes on to those that are like it
_NO_SERVICE = Rejection((Objection(NOT_WORTH_IT, to_needs=lambda needs: needs.request.is_service),))
MOST_PROTECTED = 3  # jobs at the front of the line, whose cards the jobs behind them may not join


class Choice(NamedTuple):
    """A job to start, and the reason why it was chosen."""

    placement: Placement
    snapshot: Snapshot  # just before
    ground: Reason | None = None  # set if something other than its place in line decided
    first_in_line: Job | None = None
    first_able: Placement | None = None  # the placement of the first job in line that could start
    first_waits_to_cool: bool = False
    is_overdue: bool = False

    @property
    def job(self) -> Job:
        return self.placement.candidate.job


class Commitments(NamedTuple):
    """The state that one cycle passes to the next."""

    promised: dict[int, tuple[int, ...]]  # by waiting job: those that were told to checkpoint for it
    holds: dict[tuple[int, bool], Hold]  # by waiting job, and whether it is against lower priorities


class Cycle:
    def __init__(self, snapshot: Snapshot, before: Commitments | None = None) -> None:
        promised, holds = before or ({}, {})
        self.snapshot = snapshot
        self.commitments = Commitments(
            {job_id: victims for job_id, victims in promised.items() if job_id in snapshot.line},
            {key: hold for key, hold in holds.items() if key[0] in snapshot.line},
        )
        self.rejections: dict[int, Rejection] = {}  # by job, of those that were evaluated
        self.cooldowns: dict[str, Cooldown] = {}  # by UUID: those that keep some job waiting
        self.effort = 0.0  # in evaluations
        self._unreserved: list[Job] = []  # rejected jobs that have no reservation against lower priorities yet
        self._passed: list[Job] = []  # rejected jobs that have no reservation against sharers yet
        self._seen_by_priority: dict[int, tuple[Snapshot, Snapshot]] = {}  # from which snapshot, and the result

    def run(self, leave_line: Callable[[Job], None]) -> Iterator[Choice | Preemption]:
        """Yield each start and pre-emption, a pause before its job's start. `leave_line` removes a started job."""
        while self.snapshot.line.by_shape:
            choice = self._choose()
            if found := self._instead_of_sharing(choice) if choice else self._find_preemption():
                yield found
                choice = self._preempt(found)
                if choice is None:
                    continue
            if choice is None:
                return
            yield choice
            self._start(choice, leave_line)

    def give_back(self) -> Iterator[GiveBack]:
        """Yield the suspended jobs that get their cards back. Call it after `run`."""
        for move in list(suspension.give_backs(self.snapshot, self.commitments.promised)):
            suspended, borrower = move
            if borrower:
                self.snapshot = suspension.lending(self.snapshot, borrower, suspended.job.id, at_once=False)
            else:
                self.snapshot = self.snapshot.with_running([suspended.supposing(suspended.state.order.then_restore())])
            yield move

    def verdict_on(self, job: Job) -> Placement | Rejection:
        """Return the job's recorded rejection. A job that was skipped, or is not in line, is evaluated now."""
        if job.id in self.rejections:
            return self.rejections[job.id]
        return evaluate(self._as_seen_by(job), job)

    def preemption_for(self, job: Job) -> Preemption | Rejection:
        """Return the pre-emption that would let a job start. The job must be rejected and not in line."""
        return preemption.best_for(self._as_seen_by(job), job)

    @property
    def waits_for_cards(self) -> bool:
        """Whether a job that is within its limits waits for a card. A service does not count."""
        waiting = (self.snapshot.line.job(i) for i, each in self.rejections.items() if not each.is_limit)
        return any(job.request.gpus and not job.request.is_service for job in waiting)

    def first_to_start_without(self, server: str) -> Job | None:
        """Return the first job in line that only this outside server keeps waiting."""
        snapshot = self.snapshot.without_server(server)
        for turn in walk(snapshot):
            result = _NO_SERVICE if turn.job.request.is_service else evaluate(snapshot, turn.job)
            if isinstance(result, Placement):
                return turn.job
            turn.reject(result)
        return None

    def _as_seen_by(self, job: Job) -> Snapshot:
        """Return the snapshot with the reservations that apply to jobs of this job's priority."""
        priority = job.request.priority
        before, seen = self._seen_by_priority.get(priority, (None, self.snapshot))
        if before is not self.snapshot:
            seen = self._with_reservations_above(priority, dict(self.commitments.holds))
            self._seen_by_priority[priority] = self.snapshot, seen
        return seen

    @property
    def wake_at(self) -> float:
        """The next time at which a cooldown or an advance reservation ends, or a reservation expires."""
        windows, now = self.snapshot.node.windows, self.snapshot.now
        return min(self.own_wait_ends_at, windows.next_end_at(now) if self.rejections else math.inf)

    @property
    def own_wait_ends_at(self) -> float:
        """The next time at which a cooldown ends, or a reservation expires."""
        kept = {held.job.id for held in self.snapshot.reservations}
        lapses_at = (hold.lapses_at for (job_id, _), hold in self.commitments.holds.items() if job_id in kept)
        times = (*(each.until for each in self.cooldowns.values()), *lapses_at)
        return min((at for at in times if at > self.snapshot.now), default=math.inf)

    def _choose(self) -> Choice | None:
        """Choose the next job to start: one that was promised cards, an overdue one, or else the best in line."""
        self.snapshot = self.snapshot.with_reservations(())
        self.rejections, self.cooldowns, self._unreserved, self._passed = {}, {}, [], []
        if choice := self._keep_promises():
            return choice
        overdue, first, rivals = find_overdue(self.snapshot), None, list[tuple[float, Placement]]()
        for turn in walk(self.snapshot, self._count_read):
            job, first = turn.job, first or turn.job
            if rivals and not _could_beat(turn, rivals):
                break
            if choice := self._start_or_reserve_overdue(overdue, job.request.priority):
                return choice
            result = self._evaluate(job)
            if isinstance(result, Placement):
                rivals.append((self._cost(turn, result), result))
                continue
            turn.reject(result)
            if job is first and self.snapshot.node.policy.order.reserve and not self._waits_to_cool(job):
                self._reserve(job, job.request.priority, is_overdue=False)
        if not rivals:
            return self._start_or_reserve_overdue(overdue, -math.inf)
        assert first is not None
        best = min(rivals, key=lambda rival: (rival[0], rival[1].candidate.job.id))[1]
        return Choice(best, self.snapshot, None, first, rivals[0][1], self._waits_to_cool(first))

    def _evaluate(self, job: Job, may_share: bool = True) -> Placement | Rejection:
        """Evaluate the job in its turn, and record a rejection."""
        if job.id in self.rejections:
            return self.rejections[job.id]
        self._reserve_above(job.request.priority)
        self.effort += 1
        result = evaluate(self.snapshot if may_share else self.snapshot.without_sharing(), job)
        if isinstance(result, Placement) and (result.is_shared or job.has_made_way) and self._protect_passed():
            result = evaluate(self.snapshot, job)
        if isinstance(result, Rejection):
            if not (may_share or result.reason):  # the jobs behind it may share
                result = result._replace(objections=ONLY_THIS_JOB.objections)
            self.rejections[job.id] = result
            if job.request.gpus and not (result.is_limit or job.has_made_way):
                self._passed.append(job)
            if not (result.is_limit or job.has_made_way) and self.snapshot.node.policy.order.protect_priority:
                self._unreserved.append(job)
            for uuid, reason in result.cards_with(cooldown.CODES).items() if self._waits_to_cool(job) else ():
                self.cooldowns.setdefault(uuid, Cooldown(self.snapshot.now + reason.facts["left_s"], reason))
        return result

    def _protect_passed(self) -> bool:
        """Reserve against sharers for the first jobs that could not start. Return whether anything was reserved."""
        before, passed, self._passed = self.snapshot, self._passed, []
        room = MOST_PROTECTED - sum(held.binds_sharers_only for held in before.reservations)
        for job in passed[:room]:
            self.effort += len(before.running)
            self._add_reservation(reservation.reserve_against_sharers(self.snapshot, job))
        return self.snapshot is not before

    def _waits_to_cool(self, job: Job) -> bool:
        rejection = self.rejections.get(job.id)
        cooling = rejection.cards_with(cooldown.CODES) if rejection else {}
        return bool(rejection and cooling and rejection.usable + len(cooling) >= job.request.gpus)

    def _cost(self, turn: Turn, placement: Placement) -> float:
        """Return the job's rank plus the time that the job scorers add."""
        snapshot, job = self.snapshot, turn.job
        weighted_s = size_s(snapshot.ranking, placement.candidate.needs) * order.user_weight(snapshot, job.kind.user)
        return turn.place.rank + weighted_s * (placement.factor - 1)

    def _keep_promises(self) -> Choice | None:
        """Start a job for which others were pre-empted, or reserve their cards for it while they checkpoint."""
        for job_id, victim_ids in list(self.commitments.promised.items()):
            snapshot, job = self.snapshot, self.snapshot.line.job(job_id)
            victims = [snapshot.running[i] for i in victim_ids if i in snapshot.running]
            if isinstance(result := self._evaluate(job, may_share=not victims), Placement):
                return Choice(result, snapshot, because("preempted_for_it", jobs=list(victim_ids)))
            if any(each.state.move == "suspending" for each in victims):
                continue
            saving = [each for each in snapshot.running.values() if each.job.id in victim_ids and each.state.is_ending]
            if not saving and (
                saving := self._saving_for_nobody()
            ):  # the job that they saved for took this one's cards
                self.commitments.promised[job_id] = tuple(each.job.id for each in saving)
            opening = reservation.find_opening(snapshot.without_sharing(), job, saving)
            if isinstance(opening, Rejection):
                opening = reservation.find_opening(snapshot, job, saving)
            if isinstance(opening, Rejection):  # for example, a card was lost or drained meanwhile
                del self.commitments.promised[job_id]
            else:
                kept = opening.reservation(math.inf, -math.inf, "time_limit_s")
                self._add_reservation(kept._replace(is_promised=True))
        return None

    def _saving_for_nobody(self) -> list[RunningJob]:
        """Return the jobs that were told to make way for one that no longer waits."""
        claimed = {victim_id for victim_ids in self.commitments.promised.values() for victim_id in victim_ids}
        return [each for each in preemption.making_way(self.snapshot) if each.job.id not in claimed]

    def _start_or_reserve_overdue(self, overdue: list[Overdue], priority: float) -> Choice | None:
        """Start or reserve for the overdue jobs that go before this priority, and remove them from the list."""
        while overdue and (overdue[0].is_starved or overdue[0].job.request.priority >= priority):
            job, overtakes, is_starved, has_free_cards = overdue.pop(0)
            if isinstance(result := self._evaluate(job), Placement):
                ground = because("overdue", times=overtakes) if overtakes else because("oldest")
                ground = because("cards_were_free") if has_free_cards else ground
                return Choice(result, self.snapshot, ground, is_overdue=overtakes > 0)
            if not has_free_cards:
                self._reserve(job, math.inf if is_starved else job.request.priority, is_overdue=overtakes > 0)
        return None

    def _reserve(self, job: Job, binds_priority: float, is_overdue: bool) -> None:
        holds, key = self.commitments.holds, (job.id, False)
        if not (self.rejections[job.id].is_limit or job.has_made_way):
            self.effort += len(self.snapshot.running)
            kept, holds[key] = reservation.reserve_for_overdue(
                self.snapshot, job, holds.get(key, Hold()), binds_priority
            )
            self._add_reservation(kept and kept._replace(is_overdue=is_overdue))

    def _add_reservation(self, kept: Reservation | None) -> None:
        if kept:
            self.snapshot = self.snapshot.with_reservations((*self.snapshot.reservations, kept))

    def _reserve_above(self, priority: int) -> None:
        if self._unreserved:
            self.snapshot = self._with_reservations_above(priority, self.commitments.holds)
            self._unreserved = [job for job in self._unreserved if job.request.priority <= priority]

    def _with_reservations_above(self, priority: int, holds: dict[tuple[int, bool], Hold]) -> Snapshot:
        """Return the snapshot with cards, RAM and CPUs reserved for jobs of a higher priority. Update `holds`."""
        snapshot = self.snapshot
        jobs = [job for job in self._unreserved if job.request.priority > priority]
        if jobs:  # those that were skipped behind them want the same cards, but may want more of the host
            known = {*self.rejections, *(held.job.id for held in snapshot.reservations)}
            jobs += (job for job in reservation.largest_above(snapshot, priority) if job.id not in known)
        for job in jobs:
            key = (job.id, True)
            self.effort += len(snapshot.running)
            kept, holds[key] = reservation.reserve_against_lower_priority(snapshot, job, holds.get(key, Hold()))
            snapshot = snapshot.with_reservations((*snapshot.reservations, kept)) if kept else snapshot
        return snapshot

    @property
    def may_preempt(self) -> bool:
        """A suspension is quick, and reserves nothing meanwhile, so the next pre-emption waits for it."""
        return sum(held.is_promised for held in self.snapshot.reservations) >= len(self.commitments.promised)

    def _instead_of_sharing(self, choice: Choice) -> Preemption | None:
        """Find a pre-emption that would give a card of its own to a job that is about to be slowed by sharing."""
        snapshot, job = self.snapshot, choice.job
        is_slowed = any(gain.at_work(snapshot, view) for view in choice.placement.cards) and not job.request.fraction
        if not (is_slowed and self.may_preempt and preemption.preemptible(snapshot)):
            return None
        if job.id in self.commitments.promised or monthly_budget.spent_account(snapshot.node, job):
            return None
        result = preemption.consider(snapshot.without_sharing(), job)
        return result if isinstance(result, Preemption) else None

    def _find_preemption(self) -> Preemption | None:
        """Find a pre-emption for the first job in line that could then start, and has no cards promised to it."""
        promised = self.commitments.promised
        if not (self.may_preempt and (preemption.preemptible(self.snapshot) or services.idle_services(self.snapshot))):
            return None
        for turn in walk(self.snapshot, self._count_read):
            if turn.job.id in promised:
                turn.reject(ONLY_THIS_JOB)
                continue
            if monthly_budget.spent_account(self.snapshot.node, turn.job):
                continue
            verdict = self._evaluate(turn.job)
            if isinstance(verdict, Rejection) and verdict.is_limit:
                turn.reject(verdict)
                continue
            self._reserve_above(turn.job.request.priority)
            self.effort += len(self.snapshot.running)
            result = preemption.best_for(self.snapshot, turn.job)
            if isinstance(result, Preemption):
                return result
            turn.reject(result)
        return None

    def _preempt(self, found: Preemption) -> Choice | None:
        """Apply a pre-emption. After a pause the job starts at once; otherwise it is promised the cards."""
        snapshot, job = self.snapshot, found.placement.candidate.job
        if found.is_immediate:
            self.snapshot = preemption.after_preempting(snapshot, found.victims, job)
            code = "preempts" if found.method == "pause" else "keeps_it_waiting"
            return Choice(found.placement, snapshot, because(code, job=found.victims[0].job.id, saved_s=found.saved_s))
        self.commitments.promised[job.id] = tuple(victim.job.id for victim in found.victims)
        if found.method == "suspend":
            self.snapshot = suspension.lending(snapshot, found.victims[0], job.id, at_once=False)
            return None
        allowed_s = snapshot.node.config.jobs.checkpoint_s
        self.snapshot = snapshot.with_running(victim.checkpointing(job.id, allowed_s) for victim in found.victims)
        return None

    def _start(self, choice: Choice, leave_line: Callable[[Job], None]) -> None:
        snapshot, placement = self.snapshot, choice.placement
        (job, needs), line = placement.candidate, snapshot.line
        short_of_host = {i for i, each in self.rejections.items() if each.reason and each.reason.code == "host_full"}
        record_overtakes(snapshot, placement, short_of_host)
        if choice.is_overdue:
            line.overtakers.pop(line.subqueue_of(job.id).shape, None)
        line.last_start_at[job.kind.user] = snapshot.now
        leave_line(job)
        self.commitments.promised.pop(job.id, None)
        started = RunningJob(
            job, needs, placement.gpus, snapshot.now, needs.estimate.duration, was_overdue=choice.is_overdue
        )
        self.snapshot = snapshot.with_reservations(()).with_started(started)
        self.rejections, self.cooldowns, self._unreserved = {}, {}, []

    def _count_read(self, subqueues: int) -> None:
        self.effort += subqueues / READS_PER_EVALUATION


def _could_beat(turn: Turn, rivals: list[tuple[float, Placement]]) -> bool:
    """Whether a later job could still beat the best rival. Scorers only add to a rank, within one priority."""
    request, first = turn.job.request, rivals[0][1].candidate.job.request
    same_level = (request.priority, request.fronted_at) == (first.priority, first.fronted_at)
    same_level &= not turn.job.has_made_way  # its rank is of another scale
    return same_level and len(rivals) < MAX_RIVALS and turn.place.rank < min(cost for cost, _ in rivals)
