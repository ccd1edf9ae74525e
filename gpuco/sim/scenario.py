"""The input of a simulation: the cards, and each job's true behaviour."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuco.model.activity import BadLoss, Silence
from gpuco.model.job import Job, Outcome, Progress
from gpuco.model.profile import GpuProfile, WorkloadProfile

INSTANT_S = 1e-6
RECORDED_SETUP_S = 15.0  # before a recording's time 0, with nothing on its card


@dataclass(frozen=True)
class CardSpec:
    profile: GpuProfile
    airflow: float = 1.0
    speed: float = 1.0
    uuid: str | None = None
    heats: dict[str, float] | None = None


class Reading(NamedTuple):
    """What a recorded run's card showed from the reading before until this one. None is a missing figure."""

    until_s: float
    utilization_pct: float | None
    memory_utilization_pct: float | None
    memory_pct: float
    power_pct: float | None
    temperature_c: float | None


class Report(NamedTuple):
    """What the reader had found in a recorded run's output by this time."""

    t_s: float
    progress: Progress | None
    metrics: dict[str, float | None]
    has_shown_work: bool = False
    silence: Silence | None = None
    bad_loss: BadLoss | None = None


@dataclass(frozen=True)
class Recording:
    """What a real run did, with times from the end of its set-up."""

    id: str | int
    run_s: float
    readings: tuple[Reading, ...]
    reports: tuple[Report, ...]  # one for each change
    outcome: Outcome
    stretch: float = 1.0  # how many times as long it takes here, because it was recorded on more cards than there are

    def report_at(self, t_s: float) -> Report:
        count = bisect.bisect_right(self.reports, t_s, key=lambda report: report.t_s)
        return self.reports[count - 1] if count else Report(0.0, None, {})


@dataclass(frozen=True)
class SimJob:
    job: Job  # all that the core is told; it arrives at `submitted_at`
    workload: WorkloadProfile
    late_vram_mib: int = 0  # extra memory for its last third, as for validation
    epochs: int = 0  # progress lines that it prints
    recording: Recording | None = None  # with one, the workload gives only its length
    is_length_told: bool = False  # its estimate is the truth, given by a baseline and not by its user

    @property
    def run_s(self) -> float:
        """Its time alone on the scenario's cards."""
        return self.workload.setup_s + self.work_s

    @property
    def work_s(self) -> float:
        return self.workload.work_s * (self.recording.stretch if self.recording else 1.0)


@dataclass(frozen=True)
class Scenario:
    cards: tuple[CardSpec, ...]
    jobs: tuple[SimJob, ...]
    contention: float = 1.0
    has_physics: bool = True  # False for a trace, which says nothing of heat, utilisation or memory
    has_users: bool = False  # its jobs' users get fair shares, as under a system agent
    warm_up: tuple[SimJob, ...] = ()  # run first and not measured, so that the queue has learned
    budget_w: float | None = None

    @property
    def is_recorded(self) -> bool:
        return any(each.recording for each in self.jobs[:1])

    def all_suspendable(self) -> Scenario:
        """Return the scenario with every single-GPU job suspendable."""
        return replace(self, jobs=tuple(map(_suspendable, self.jobs)), warm_up=tuple(map(_suspendable, self.warm_up)))


def _suspendable(sim_job: SimJob) -> SimJob:
    job = sim_job.job
    return replace(sim_job, job=replace(job, request=replace(job.request, suspendable=job.request.gpus == 1)))
