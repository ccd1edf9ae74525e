"""Plays recorded runs on a simulated node, and gives the samples that NVML would give for them.

This is the only way from a recording to the core, and nothing passes before its time has come. That includes the
times at which the core is called: they depend only on what has happened so far.

An agent samples each second, which would take too long here. So a sample has the mean activity since the last one,
and what an agent would act on at once is sampled at once: a new peak of memory, new progress, an exit.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuco.learn.mean import Mean
from gpuco.model.gpu import GpuProcess, GpuSample
from gpuco.schedule import events
from gpuco.sim.cluster import Cluster, Process
from gpuco.sim.physics import TIME_SLICE_COST, SimCard
from gpuco.sim.playback import Playback
from gpuco.sim.scenario import INSTANT_S, RECORDED_SETUP_S, Reading, Scenario, SimJob

SAMPLE_INTERVAL_S = 30.0
EARLY_SAMPLE_INTERVAL_S, EARLY_S = 5.0, 60.0  # while a run is this young, so that a short one is measured too
IDLE_SAMPLE_INTERVAL_S = 120.0  # of a card without a job; well within the age at which the core distrusts a sample
BUSY_ABOVE_PCT = 5.0
WHOLE_CARD_PCT = 100 + 1e-9
SETTING_UP = Reading(0.0, 0.0, 0.0, 0.0, 0.0, None)


@dataclass
class Activity:
    """What a run has done on each of its cards since their last sample."""

    utilization_pct: Mean = field(default_factory=Mean)
    memory_utilization_pct: Mean = field(default_factory=Mean)
    power_pct: Mean = field(default_factory=Mean)

    def add(self, reading: Reading, speed: float, seconds: float) -> None:
        self.utilization_pct.add(_times(reading.utilization_pct, speed), seconds)
        self.memory_utilization_pct.add(_times(reading.memory_utilization_pct, speed), seconds)
        self.power_pct.add(_times(reading.power_pct, speed), seconds)


@dataclass
class Run:
    process: Process
    playback: Playback
    held_pct: float = 0.0  # of each of its cards
    peak_pct: float = 0.0
    activity: Activity = field(default_factory=Activity)

    @property
    def reading(self) -> Reading | None:
        """What it does to its cards now; None if it has nothing on them."""
        return self.playback.reading if self.process.is_on_its_card else None

    @property
    def next_change_s(self) -> float:
        if self.process.status.is_in_suspension:
            return self.process.moving_s
        speed = self.process.load.speed
        return self.playback.work_to_next_stop_s / speed if speed else math.inf

    @property
    def card_share(self) -> float:
        """The share that it gets of the cards' time that it would use alone."""
        return self.process.load.speed * (self.playback.recording.stretch if self.reading else 1.0)


class RecordedCluster(Cluster):
    """A node whose jobs do what their recordings say.

    - A run begins with RECORDED_SETUP_S s of set-up, with nothing on its card.
    - `memory_pct` is a share of one whole card, of any model, on each of the run's cards. A run that asks for more than
      is left runs out of memory. If that ends it for good, it counts as `unfinished`.
    - The runs on a card take as many times as long as their utilisations sum to, if that is over 100%. Each further run
      that is over BUSY_ABOVE_PCT% busy adds TIME_SLICE_COST to that time.
    - Heat and other cards slow nothing, since the recorded times include them. Power limits cannot be set.
    - The output is read as a real job's is.
    - The scheduler never sees `run_s`, a later sample or later output.
    - A busy card is sampled every SAMPLE_INTERVAL_S s, or every EARLY_SAMPLE_INTERVAL_S s in a run's first
      EARLY_S s. An agent samples every second.
    """

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        # A recording does not say how its run would take another power limit.
        self.gpus = tuple(replace(info, least_power_limit_w=None) for info in self.gpus)
        self._runs: dict[int, Run] = {}
        self._now = self._unsampled_s = 0.0
        self._sampled_at = [-math.inf] * len(self.gpus)
        self._has_new_peak = False

    def start(self, sim_job: SimJob, uuids: Iterable[str], done_s: float) -> None:
        assert sim_job.recording is not None
        super().start(sim_job, uuids, done_s)
        playback = Playback(sim_job.recording, done_s - RECORDED_SETUP_S)
        self._runs[sim_job.job.id] = Run(self.processes[sim_job.job.id], playback)

    def pace(self) -> float:
        """Update the speeds, and return the time until a run changes or a sample is due."""
        self._runs = {job_id: self._runs[job_id] for job_id in self.processes}
        busy_pcts: dict[int, list[float]] = {}  # by card
        for run in self._runs.values():
            if run.reading and not run.process.load.stopped:
                for index in run.process.load.cards:
                    busy_pcts.setdefault(index, []).append(run.reading.utilization_pct or 0.0)
        for run in self._runs.values():
            load = run.process.load
            if load.stopped or not run.reading:
                load.speed = 0.0 if load.stopped else 1.0
            else:
                by_sharing = max((_stretch(busy_pcts[index]) for index in load.cards), default=1.0)
                load.speed = 1 / (by_sharing * run.playback.recording.stretch)
        return min((min(run.next_change_s, self._next_sample_s) for run in self._runs.values()), default=math.inf)

    def advance(self, seconds: float, now: float, step_s: float) -> Iterator[events.Event]:
        taken = {index for each in self.processes.values() if each.is_on_its_card for index in each.load.cards}
        self.busy_s += seconds * len(taken)
        for job_id, run in self._runs.items():
            if seconds and not self._unsampled_s:
                run.activity = Activity()
            run.activity.add(run.reading or SETTING_UP, run.card_share, seconds)
            if run.process.status.is_in_suspension:
                yield from run.process.advance_move(seconds, now)
            elif run.process.load.speed:
                yield from self._play(job_id, run, seconds, now)
        self._now, self._unsampled_s = now, self._unsampled_s + seconds
        yield from self._allocate(now)

    def cards_to_sample(self, vacated: Iterable[int], has_events: bool) -> Sequence[int] | None:
        if not (has_events or self._has_new_peak or self._next_sample_s <= INSTANT_S):
            return None
        self._unsampled_s, self._has_new_peak = 0.0, False
        due = (index for index, at in enumerate(self._sampled_at) if self._now - at >= IDLE_SAMPLE_INTERVAL_S)
        return sorted({*due, *vacated, *(index for each in self.processes.values() for index in each.load.cards)})

    def sample(self, index: int, now: float) -> GpuSample:
        """Return the card's sample. It has no temperature or clock, since the recorded times already hold heat."""
        card, info = self.physics.cards[index], self.gpus[index]
        self._sampled_at[index] = now
        capacity_mib = info.capacity_mib or 0
        runs = self._runs_on(index)
        used_mib = {job_id: int(run.held_pct * capacity_mib / 100) for job_id, run in runs.items()}
        activities = [run.activity for run in runs.values()]
        return GpuSample(
            info.uuid,
            now,
            power_w=_power_w(card, [each.power_pct.value for each in activities]),
            power_limit_w=card.rated_w,
            utilization_pct=_total_pct([each.utilization_pct.value for each in activities]),
            memory_utilization_pct=_total_pct([each.memory_utilization_pct.value for each in activities]),
            used_mib=sum(used_mib.values()),
            free_mib=capacity_mib - sum(used_mib.values()),
            processes=tuple(
                GpuProcess(job_id, used_mib[job_id], run.activity.utilization_pct.value, job_id=job_id)
                for job_id, run in runs.items()
            ),
        )

    @property
    def _next_sample_s(self) -> float:
        is_early = any(run.playback.t_s < EARLY_S for run in self._runs.values())
        return max(0.0, (EARLY_SAMPLE_INTERVAL_S if is_early else SAMPLE_INTERVAL_S) - self._unsampled_s)

    def _runs_on(self, index: int) -> dict[int, Run]:
        runs = ((job_id, self._runs[job_id]) for job_id, each in self.processes.items() if index in each.load.cards)
        return {job_id: run for job_id, run in runs if run.reading}

    def _play(self, job_id: int, run: Run, seconds: float, now: float) -> Iterator[events.Event]:
        playback, before = run.playback, run.playback.report
        playback.advance(seconds * run.process.load.speed)
        run.process.done_s = RECORDED_SETUP_S + playback.t_s
        if playback.report.progress and playback.report.progress is not before.progress:
            yield events.Progressed(job_id, playback.report.progress)
        if (playback.report.silence, playback.report.bad_loss) != (before.silence, before.bad_loss):
            yield _observed(job_id, playback, run.process.status.worked.elapsed_s(now))
        if playback.has_ended:
            del self.processes[job_id]
            yield events.Exited(job_id, replace(playback.recording.outcome, ended_at=now))

    def _allocate(self, now: float) -> Iterator[events.Event]:
        """Give each run the memory of its present reading. What is freed at this moment is freed first."""
        runs = {job_id: self._runs[job_id] for job_id in self.processes}
        asked_pcts = {job_id: run.reading.memory_pct if run.reading else 0.0 for job_id, run in runs.items()}
        for job_id, run in runs.items():
            run.held_pct = min(run.held_pct, asked_pcts[job_id])
        for job_id, run in runs.items():
            if not (more_pct := asked_pcts[job_id] - run.held_pct):
                continue
            held_pcts = (sum(each.held_pct for each in self._runs_on(i).values()) for i in run.process.load.cards)
            if max(held_pcts, default=0.0) + more_pct > WHOLE_CARD_PCT:
                yield self._run_out_of_memory(job_id, now, run.playback.report.has_shown_work)
                continue
            self._has_new_peak |= asked_pcts[job_id] > run.peak_pct
            run.held_pct, run.peak_pct = asked_pcts[job_id], max(run.peak_pct, asked_pcts[job_id])


def _observed(job_id: int, playback: Playback, worked_s: float) -> events.Observed:
    """Move the reader's times from the recording's clock onto the attempt's. A recording has no CPUs or disks."""
    silence, loss, lead_s = playback.report.silence, playback.report.bad_loss, max(0.0, worked_s - playback.t_s)
    return events.Observed(
        job_id,
        silence and replace(silence, since_s=silence.since_s + lead_s),
        loss and replace(loss, since_s=loss.since_s + lead_s),
    )


def _stretch(busy_pcts: Sequence[float]) -> float:
    """Return how many times as long as alone the runs take that have these utilisations on one card."""
    busy = sum(pct > BUSY_ABOVE_PCT for pct in busy_pcts)
    return max(1.0, max(1.0, sum(busy_pcts) / 100) * (1 + TIME_SLICE_COST * (busy - 1)))


def _times(figure: float | None, factor: float) -> float | None:
    return None if figure is None else figure * factor


def _total_pct(pcts: Sequence[float | None]) -> float | None:
    return None if None in pcts else min(100.0, sum(pct or 0.0 for pct in pcts))


def _power_w(card: SimCard, pcts: Sequence[float | None]) -> float | None:
    """Return the power of a card whose runs draw these shares of its limit. Each share includes its idle power."""
    if None in pcts:
        return None
    idle_w, draws_w = card.profile.idle_w, [(pct or 0.0) * card.rated_w / 100 for pct in pcts]
    return min(idle_w + sum(max(0.0, draw_w - idle_w) for draw_w in draws_w), max([card.rated_w, *draws_w]))
