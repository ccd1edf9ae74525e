"""What a job needs of the node, from its request and from what is expected of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from gpuco.learn.kinds import Estimate
from gpuco.learn.slowdown import PRESSURE, Demand
from gpuco.model.config import SharingSettings
from gpuco.model.job import Job, JobClass
from gpuco.schedule.state import claims
from gpuco.schedule.state.claims import Claim, OwnPeak

LEARNED_CPUS_COUNT_FOR = 0.8  # a CUDA job spins a core while it waits, so a little crowding costs nothing
NEVER_WAITS = 0.99  # utilisation
# Utilisation and memory utilisation, until they are measured. A job of unknown class is assumed to fill its card.
TYPICAL: dict[JobClass, tuple[float, float]] = {
    "compute": (1.0, 0.55),
    "memory": (0.75, 0.6),
    "light": (0.25, 0.1),
    "unknown": (1.0, 0.55),
}


class JobEstimate:
    """The resources that a job needs, shared by all jobs of a sub-queue. Each figure is computed when first read."""

    def __init__(self, job: Job, expect: Callable[[Job], Estimate], sharing: SharingSettings) -> None:
        self.kind, self.request, self.was_preempted = job.kind, job.request, job.done_before_s > 0
        self.has_made_way = job.has_made_way
        self._job, self._expect, self._sharing = job, expect, sharing
        self._claims: dict[tuple[int, bool], Claim] = {}

    @cached_property
    def estimate(self) -> Estimate:
        return self._expect(self._job)

    @cached_property
    def demand(self) -> Demand:
        return demand_of(self._job, self.estimate)

    @cached_property
    def cpus(self) -> float:
        return self.request.cpus or LEARNED_CPUS_COUNT_FOR * (self.estimate.cpus or 0.0)

    @cached_property
    def ram_mib(self) -> int:
        return self.request.ram_mib or self.estimate.ram_mib or 0

    @cached_property
    def vram_mib(self) -> int:
        """The declared memory, or else the learned peak; 0 if neither is known."""
        return self.request.vram_mib or self.estimate.peak_mib or 0

    @cached_property
    def mean_run_s(self) -> float:
        return min(self.estimate.duration.mean_s, self.time_limit_s)

    @cached_property
    def measured_run_s(self) -> float:
        """The same, but that a claimed time gives way to its limit."""
        return self.time_limit_s if self.estimate.duration.is_claimed else self.mean_run_s

    @cached_property
    def borrowing_s(self) -> float:
        """The time that it ranks by against a running job. One that can be suspended in turn is worth a try."""
        return min(self.estimate.duration.index_s, self.mean_run_s) if self.request.suspendable else self.mean_run_s

    @cached_property
    def longest_run_s(self) -> float:
        """A run time that it is unlikely to exceed. Infinite if there is only a guess."""
        duration = self.estimate.duration
        return min(duration.range_s[1] if duration.is_reliable else math.inf, self.time_limit_s)

    @property
    def time_limit_s(self) -> float:
        return self.request.time_limit_s or math.inf

    @cached_property
    def stops_by_clock(self) -> bool:
        """Whether it would train less if it were slowed. A fraction has asked for that."""
        is_clocked = self.request.stops_by_clock or self.estimate.stops_by_clock
        return is_clocked and not (self.request.fraction or self.request.is_service)

    @cached_property
    def why_alone(self) -> str | None:
        """The reason code if the job cannot share any card, or else None."""
        request, estimate = self.request, self.estimate
        if request.exclusive or request.gpus != 1 or request.in_container:
            return "alone_by_request"
        if request.declares_memory:
            return None
        if self._run_s > claims.PROVEN_AFTER_S and estimate.agreeing_runs < 2:
            return "long_and_unproven"
        return self._why_unbounded

    def claim(self, capacity_mib: int, beside_idle: bool = False) -> Claim:
        """Return the memory to allot to the job on a shared card of this size."""
        if (claim := self._claims.get(key := (capacity_mib, beside_idle))) is None:
            claim = claims.before_start(self.request, self.estimate, capacity_mib, self._margin, beside_idle)
            self._claims[key] = claim
        return claim

    def claim_mib(self, capacity_mib: int, beside_idle: bool = False) -> float:
        """Return the same as a number, which is infinite if it cannot share."""
        return math.inf if self.why_alone else self.claim(capacity_mib, beside_idle).mib

    @property
    def _why_unbounded(self) -> str | None:
        """The reason code if it may take far more than anything known of it suggests."""
        if self.estimate.peak_mib is not None:
            return None
        if self.request.framework or self.estimate.framework:
            return "takes_what_it_finds"
        return "ran_out_before" if self.estimate.past_memory.ran_out else None

    @property
    def _run_s(self) -> float:
        return self.estimate.run_s or 0.0

    @property
    def _margin(self) -> float:
        return claims.margin_for(self._sharing, self._run_s)


class RunningNeeds(JobEstimate):
    """The needs of a running job, which has shown a peak of its own, and may have run longer than expected."""

    def __init__(self, job: Job, estimate: Estimate, sharing: SharingSettings, run_s: float, own: OwnPeak) -> None:
        super().__init__(job, lambda _: estimate, sharing)
        self._whole_run_s, self._own = run_s, own

    def claim(self, capacity_mib: int, beside_idle: bool = False) -> Claim:
        return claims.while_running(super().claim(capacity_mib, beside_idle), self._own, self.estimate, capacity_mib)

    @property
    def _why_unbounded(self) -> str | None:
        return None if self._own.is_settled and self._own.mib else super()._why_unbounded

    @property
    def _run_s(self) -> float:
        return max(self._whole_run_s, super()._run_s)


class Candidate(NamedTuple):
    """A job that the rules evaluate, with its needs."""

    job: Job
    needs: JobEstimate


def demand_of(job: Job, estimate: Estimate) -> Demand:
    job_class = estimate.verdict.job_class
    typical, typical_memory = TYPICAL[job_class]
    known = (estimate.utilization, estimate.rough_utilization, job.request.fraction, typical)
    utilization = next(each for each in known if each is not None)
    work_share = 1 - (estimate.setup_s or 0.0) / estimate.run_s if estimate.run_s else 1.0
    return Demand(
        job.kind.short_id,
        round(utilization, 2),
        round(typical_memory if estimate.memory_utilization is None else estimate.memory_utilization, 2),
        round(max(0.2, work_share), 2),
        _pressure_of(estimate) if job.request.gpus else 0.0,
    )


def _pressure_of(estimate: Estimate) -> float:
    usual = PRESSURE[job_class := estimate.verdict.job_class]
    if job_class == "memory":  # it can wait for the bus with a kernel running, so its utilisation proves nothing
        return usual
    if estimate.most_pressure is not None:
        return min(usual, round(estimate.most_pressure, 2))
    # Assume low pressure for a job that never waits for the host, or it would never be tried beside others.
    return min(usual, PRESSURE["light"]) if (estimate.utilization or 0.0) >= NEVER_WAITS else usual
