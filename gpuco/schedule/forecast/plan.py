"""Predicts when and where jobs will run, if no more arrive and each takes its median time."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from gpuco.attempt.phases import Status
from gpuco.learn.duration import Duration
from gpuco.schedule.cycle import Choice, Cycle
from gpuco.schedule.forecast.gaps import Gaps
from gpuco.schedule.forecast.ranges import Run, start_ranges
from gpuco.schedule.forecast.speeds import speed_on_cards, speeds_among_others
from gpuco.schedule.rules import sharing, size_s
from gpuco.schedule.snapshot import RunningJob, Snapshot
from gpuco.schedule.state.line import SubQueue, shape_of
from gpuco.schedule.state.needs import JobEstimate

# The plan stops at either limit. The limits do not change its earlier part, and it has all that can start now.
PLANNED_JOBS = 200
MAX_EFFORT = 4000  # in evaluations
SETTLING_S = 2.0  # for a card to free the memory of a job that has ended


class Slot(NamedTuple):
    start_at: float
    end_at: float
    gpus: tuple[int, ...]
    preempted_at: float | None = None  # it first checkpoints and leaves its card then
    restored_at: float | None = None  # it is suspended until then


class Plan:
    """The scheduling cycle, run on a copy of the line after each expected end of a job."""

    def __init__(self, cycle: Cycle) -> None:
        self.slots: dict[int, Slot] = {}  # by job: those that run, and then the next to start, in that order
        self._present = cycle.snapshot
        self._snapshot = cycle.snapshot.with_line(cycle.snapshot.line.copy())
        self._commitments, self._gaps = cycle.commitments, Gaps(self._snapshot.node, self._snapshot.line)
        self._latest_at = {job_id: self._present.latest_end_at(job_id) for job_id in self._present.running}
        self._own_speeds: dict[int, float] = {}
        self._left_s: dict[int, float] = {}
        self._runs: dict[int, Run] = {}
        self._delayed: set[int] = set()  # paused or suspended at some time, which stops the clock of a time limit
        self._ends, self._last_end_at, self._effort = 0, self._snapshot.now, 0.0
        self._launch(list(self._snapshot.running.values()), self._snapshot)
        most_slots = len(self.slots) + PLANNED_JOBS
        while True:
            is_open = self._snapshot.line.by_shape and len(self.slots) < most_slots and self._effort < MAX_EFFORT
            latest = self._schedule() if is_open else None
            self._give_back(latest)
            if not self._advance(latest):
                break

    @functools.cached_property
    def start_ranges(self) -> dict[int, tuple[float, float]]:
        """By waiting job: the times between which four in five such jobs start."""
        waiting = {job_id: self.slots[job_id].start_at for job_id in self.slots if job_id not in self._present.running}
        return start_ranges(self._present.now, self._runs, waiting)

    def _schedule(self) -> Cycle:
        """Start every job that can start. This may take several cycles, as a card is shared only after a launch."""
        line = self._snapshot.line
        while True:
            cycle = Cycle(self._snapshot, self._commitments)
            before = self._snapshot
            starts = [move for move in cycle.run(lambda job: line.remove(job.id)) if isinstance(move, Choice)]
            self._snapshot, self._commitments = cycle.snapshot, cycle.commitments
            self._effort += cycle.effort
            started = [self._snapshot.running[choice.job.id] for choice in starts]
            self._launch(started, before)
            may_be_joined = sharing.is_allowed(before.node) and any(not each.needs.why_alone for each in started)
            if not (may_be_joined or any(each.job.request.preemptible for each in started)):
                return cycle

    def _give_back(self, cycle: Cycle | None) -> None:
        if any(each.state.is_suspended for each in self._snapshot.running.values()):
            giving = Cycle(self._snapshot, cycle.commitments if cycle else None)
            if list(giving.give_back()):
                self._snapshot = giving.snapshot

    def _launch(self, started: list[RunningJob], before: Snapshot) -> None:
        snapshot = self._snapshot
        for each in started:
            self._left_s[each.job.id] = math.inf if each.left.is_endless else each.left.median_s
            self._own_speeds[each.job.id] = speed_on_cards(before, each)
            indices = tuple(
                sorted(snapshot.cards[uuid].card.info.index for uuid in each.gpus if uuid in snapshot.cards)
            )
            self.slots.setdefault(each.job.id, Slot(each.started_at, math.inf, indices))
            run = Run(each.job.kind, each.left, snapshot.now, self._ends, snapshot.now - self._last_end_at)
            self._runs.setdefault(each.job.id, run)
        new = (each for each in started if not each.state.is_launched)
        launched = [
            each._replace(
                state=each.state._replace(status=Status.as_of(snapshot.now, "running", None, 0.0, 0.0)),
                can_pause=not each.job.request.has_terminal,
            )
            for each in new
        ]
        self._snapshot = snapshot.with_running(launched) if launched else snapshot

    def _advance(self, cycle: Cycle | None) -> bool:
        """Advance to the next end of a job, or of a wait that the cycle has set. Return False if there is none."""
        snapshot = self._snapshot
        speeds = {job_id: speed * self._own_speeds[job_id] for job_id, speed in speeds_among_others(snapshot).items()}
        latest_at = {i: at for i, at in self._latest_at.items() if i in speeds}
        for each in (each for each in snapshot.running.values() if each.state.is_ending):
            speeds.setdefault(each.job.id, 1.0)
            self._left_s[each.job.id] = min(self._left_s[each.job.id], each.left.seconds)
        ends_at = {job_id: snapshot.now + self._left_s[job_id] / speed for job_id, speed in speeds.items()}
        for job_id in (i for i in latest_at if self._runs[i].end_at is None and i not in self._delayed):
            ends_at[job_id] = max(snapshot.now, min(ends_at[job_id], latest_at[job_id]))
        self._delayed |= snapshot.running.keys() - speeds.keys()
        is_settling = any(view.busy and view.busy.code != "stray" for view in snapshot.cards.values())
        settles_at = snapshot.now + SETTLING_S if is_settling else math.inf
        wake_at = min(cycle.own_wait_ends_at, settles_at) if cycle else math.inf
        moving = [each for each in snapshot.running.values() if each.state.move in ("suspending", "restoring")]
        # Without a cycle, nothing else would wake a plan whose suspended jobs wait for their card to settle.
        waits = [SETTLING_S for each in snapshot.running.values() if is_settling and each.state.is_suspended]
        waits += (each.state.order.move_s for each in moving)
        since = (each.state.order.since for each in snapshot.running.values() if each.state.is_suspended)
        waits += (
            left_s for at in since if (left_s := at + snapshot.node.config.suspension.max_s - snapshot.now) > 1e-3
        )
        now = min((wake_at, *ends_at.values(), *(snapshot.now + seconds for seconds in waits)))
        if cycle and cycle.wake_at < now:  # an advance reservation ends first
            now = min(now, self._gaps.next_at(snapshot))
        if now == math.inf:
            return False
        for job_id, speed in speeds.items():
            self._left_s[job_id] = max(0.0, self._left_s[job_id] - speed * (now - snapshot.now))
        progressed = (_with_left(snapshot.running[job_id], self._left_s[job_id]) for job_id in speeds)
        cooling = {uuid for uuid, each in cycle.cooldowns.items() if each.until > now} if cycle else set()
        settled = [
            uuid
            for uuid, view in snapshot.cards.items()
            if view.busy or (view.has_current_heat and not view.job_ids and uuid not in cooling)
        ]
        self._snapshot = snapshot.with_running((*progressed, *(self._moved(each, now) for each in moving)), now)
        if settled:
            self._snapshot = self._snapshot.with_settled(settled)
        if ending := [job_id for job_id, end_at in ends_at.items() if end_at == now]:
            self._end(self._snapshot.running[ending[0]])  # the others end next step, as real jobs never end together
        return True

    def _moved(self, moving: RunningJob, now: float) -> RunningJob:
        if moving.state.move == "suspending":
            return moving.supposing(moving.state.order, "suspended", now)
        slot = self.slots[moving.job.id]
        self.slots[moving.job.id] = slot._replace(restored_at=slot.restored_at or now)
        return moving.supposing(
            moving.state.order.once_restored(now, self._snapshot.node.config.suspension), "running", now
        )

    def _end(self, ended: RunningJob) -> None:
        job, now = ended.job, self._snapshot.now
        self.slots[job.id] = self.slots[job.id]._replace(end_at=now)
        if self._runs[job.id].end_at is None:
            self._runs[job.id] = self._runs[job.id]._replace(end_at=now)
            self._ends, self._last_end_at = self._ends + 1, now
        snapshot = self._snapshot.with_ended([job.id])
        resumed = [each for each in snapshot.running.values() if each.state.paused_for == job.id]
        if resumed:
            snapshot = snapshot.with_running(
                each.supposing(each.state.order.then_run(), "running", now) for each in resumed
            )
        self._snapshot = snapshot
        if ended.left_after_checkpoint:
            self.slots[job.id] = self.slots[job.id]._replace(preempted_at=self.slots[job.id].preempted_at or now)
            estimate = replace(ended.needs.estimate, duration=ended.left_after_checkpoint)
            subqueue = SubQueue(shape_of(job, snapshot.node.has_users))
            subqueue.needs = JobEstimate(job, lambda _: estimate, snapshot.node.config.sharing)
            snapshot.line.add(subqueue, [job], size_s(snapshot.ranking, subqueue.needs))
            self._gaps = Gaps(snapshot.node, snapshot.line)


def _with_left(running: RunningJob, left_s: float) -> RunningJob:
    if left_s == math.inf:
        return running
    return running._replace(left=Duration(left_s, running.left.spread, running.left.source))
