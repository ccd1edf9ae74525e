"""All that the core knows: the state that its rules read."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace

from gpuco.learn.classify import LIGHT_BELOW_PCT
from gpuco.learn.duration import Duration
from gpuco.learn.kinds import Estimate
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.mean import Mean
from gpuco.learn.progress import ProgressTracker
from gpuco.learn.slowdown import PRESSURE, Demand, stretch
from gpuco.learn.usage import MIN_WORK_S, Meter
from gpuco.model.config import Config
from gpuco.model.gpu import Drain, Fault
from gpuco.model.job import Job, JobClass
from gpuco.model.policy import Policy
from gpuco.model.profile import Usage, Verdict
from gpuco.schedule.state.backlog import Backlog
from gpuco.schedule.state.fair_share import Shares
from gpuco.schedule.state.gpu import Card

DEFAULT_CPU_SLOTS = 4
GLIMPSE_S = 30.0
STALE_AFTER_SAMPLES = 10
SIBLINGS_CONSULTED = 3  # the oldest, which have shown the most
ESTIMATE_SPREAD = 0.4
NEVER_WAITS = 0.99  # utilisation
# Utilisation and memory utilisation, until they are measured. A job of unknown class is taken to fill its card.
TYPICAL: dict[JobClass, tuple[float, float]] = {
    "compute": (1.0, 0.55),
    "memory": (0.75, 0.6),
    "light": (0.25, 0.1),
    "unknown": (1.0, 0.55),
}


@dataclass
class Company:
    """The time that an attempt spent at work beside one other job."""

    other: Demand
    seconds: float = 0.0
    speed: Mean = field(default_factory=Mean)  # where its own utilisation shows it


@dataclass
class Attempt:
    job: Job
    gpus: tuple[str, ...]
    started_at: float
    meter: Meter = field(default_factory=Meter)
    launched: bool = False  # its files have been fingerprinted
    stopping: bool = False
    checkpointing: bool = False
    paused_for: int | None = None  # another job
    paused_by_heat: bool = False
    strayed_to: set[str] = field(default_factory=set)
    company: dict[str, Company] = field(default_factory=dict)  # by the other's kind

    def __post_init__(self) -> None:
        self.progress = ProgressTracker(self.job.request.until_loss)

    @property
    def paused(self) -> bool:
        return self.paused_for is not None or self.paused_by_heat


@dataclass(frozen=True)
class Reservation:
    job: Job
    ready_at: float | None  # when its cards should all be free; None if nothing may be backfilled


@dataclass(frozen=True)
class Conditions:
    """What only the driver of the core can know."""

    disk_problem: str | None = None
    driver_problem: str | None = None
    locked: frozenset[str] = frozenset()  # cards that another agent has


@dataclass
class Node:
    policy: Policy
    config: Config
    knowledge: Knowledge
    now: float = 0.0
    drain: Drain = Drain()
    clock_speed: float = 1.0
    conditions: Conditions = Conditions()
    faults: dict[str, Fault] = field(default_factory=dict)  # by UUID
    has_users: bool = False  # several, who are to be kept apart and treated fairly
    shares: Shares = field(default_factory=Shares)
    cards: dict[str, Card] = field(default_factory=dict)  # by UUID, in the order that equal cards are taken
    backlog: Backlog = field(default_factory=Backlog)
    running: dict[int, Attempt] = field(default_factory=dict)
    reserved: dict[str, Reservation] = field(default_factory=dict)  # by UUID, as of the latest decision
    _expected: dict[int, Estimate] = field(default_factory=dict)
    _behaviours: dict[int, Estimate] = field(default_factory=dict)
    _left: dict[int, Duration] = field(default_factory=dict)

    def look_again(self) -> None:
        """Estimates are kept until the next event."""
        self._expected, self._behaviours, self._left = {}, {}, {}

    @property
    def stale_after_s(self) -> float:
        """Never under a real second, or a fast clock on a busy host would find every reading stale."""
        return max(STALE_AFTER_SAMPLES * self.config.sample_interval_s, self.clock_speed)

    @property
    def cpu_slots(self) -> int:
        return self.config.jobs.cpu_slots or DEFAULT_CPU_SLOTS

    @property
    def max_overtakes(self) -> int:
        """More cards start more jobs in the same wait."""
        return self.policy.order.max_overtakes * max(1, math.ceil(len(self.cards) / 4))

    @property
    def running_jobs(self) -> list[Job]:
        return [attempt.job for attempt in self.running.values()]

    def standing(self, user: str) -> float:
        """Lower goes first."""
        if not (self.has_users and self.config.users.fair_share):
            return 0.0
        return self.shares.standing(user, self.running_jobs, 2 * max(2, len(self.cards)))

    def cards_of(self, attempt: Attempt) -> list[Card]:
        return [self.cards[uuid] for uuid in attempt.gpus if uuid in self.cards]

    def tenants(self, card: Card) -> list[Attempt]:
        return [self.running[job_id] for job_id in card.job_ids]

    def speed_of(self, card: Card) -> float:
        """A model that has not been compared yet is taken to be the fastest, so that it gets tried."""
        return self.knowledge.card_speeds.get(card.info.name, 1.0)

    def expect(self, job: Job) -> Estimate:
        """What a job is expected to do: the user's word, earlier runs, or a run of its kind in progress."""
        if job.id not in self._expected:
            self._expected[job.id] = self._expect(job)
        return self._expected[job.id]

    def usage(self, attempt: Attempt, ended: bool = False) -> Usage:
        """What a job is doing, with its class taken from the strongest evidence."""
        usage = attempt.meter.usage(ended) if attempt.gpus else Usage(Verdict(evidence="it uses no GPU"))
        expected = self.expect(attempt.job).verdict
        if expected.source == "declared" or (expected.source != "none" and self.is_doubtful(attempt, usage.verdict)):
            return replace(usage, verdict=expected)
        return usage

    def is_doubtful(self, attempt: Attempt, verdict: Verdict) -> bool:
        """Whether its own measurement should give way to what earlier runs showed."""
        meter = attempt.meter
        if verdict.source == "none" or (meter.disturbed and meter.utilization.seconds < GLIMPSE_S):
            return True
        # Held up by its neighbours, any job looks light.
        looks_light = (
            verdict.job_class == "light"
            and (meter.utilization.value or 0.0) * self._crowding(attempt) >= LIGHT_BELOW_PCT
        )
        return looks_light and self.expect(attempt.job).verdict.job_class not in ("light", "unknown")

    def behaviour(self, attempt: Attempt) -> Estimate:
        """What was expected of a running job, corrected by what it has shown."""
        if attempt.job.id not in self._behaviours:
            expected = replace(self.expect(attempt.job), verdict=self.usage(attempt).verdict)
            self._behaviours[attempt.job.id] = self._as_measured(expected, attempt)
        return self._behaviours[attempt.job.id]

    def worked_s(self, attempt: Attempt) -> float:
        """How long it would have taken to get this far, alone on the fastest card."""
        pace, cards = attempt.meter.pace, self.cards_of(attempt)
        speed = min(map(self.speed_of, cards), default=1.0)
        return max(0.0, self.now - attempt.started_at - pace.lost_s) * speed / self._crowding(attempt)

    def left(self, attempt: Attempt) -> Duration:
        """The work that it has left, in the same seconds."""
        if attempt.job.id not in self._left:
            worked_s, limit_s = self.worked_s(attempt), attempt.job.request.time_limit_s
            left = attempt.progress.left(worked_s) or self.expect(attempt.job).duration.left_after(worked_s)
            if limit_s is not None and limit_s - (self.now - attempt.started_at) < left.seconds:
                left = replace(left, seconds=max(0.0, limit_s - (self.now - attempt.started_at)))
            self._left[attempt.job.id] = left
        return self._left[attempt.job.id]

    def memory_intensive(self) -> list[Attempt]:
        return [a for a in self.running.values() if a.gpus and self.behaviour(a).verdict.job_class == "memory"]

    def _crowding(self, attempt: Attempt) -> float:
        """How many times longer jobs on other cards have made it take."""
        return stretch(self.knowledge.slowdowns.contention, attempt.meter.pace.pressure.value or 0.0)

    def _expect(self, job: Job) -> Estimate:
        estimate, request = self.knowledge.estimate(job), job.request
        if estimate.verdict.job_class == "unknown" or estimate.duration.source != "history":
            estimate = self._from_running_siblings(job, estimate)
        duration = (
            Duration(request.estimate_s, ESTIMATE_SPREAD, "estimate") if request.estimate_s else estimate.duration
        )
        duration = duration.left_after(job.done_before_s) if duration.is_evidence else duration
        if request.time_limit_s is not None and request.time_limit_s < duration.seconds:
            duration = Duration(request.time_limit_s, 0.1, "estimate")
        if request.declared_class:
            estimate = replace(
                estimate, verdict=Verdict(request.declared_class, 1.0, "declared", "declared with --class")
            )
        return estimate if duration is estimate.duration else replace(estimate, duration=duration)

    def _from_running_siblings(self, job: Job, estimate: Estimate) -> Estimate:
        siblings = (a for a in self.running.values() if a.job.id != job.id and a.job.kind == job.kind)
        for attempt in itertools.islice(siblings, SIBLINGS_CONSULTED):
            if estimate.verdict.job_class == "unknown" and (verdict := attempt.meter.verdict()).job_class != "unknown":
                verdict = replace(verdict, source="history", evidence=f"like job {attempt.job.id}")
                estimate = self._as_measured(replace(estimate, verdict=verdict), attempt)
            worked_s, duration = self.worked_s(attempt), estimate.duration
            if duration.source in ("history", "sibling"):
                continue
            if left := attempt.progress.left(worked_s):
                estimate = replace(estimate, duration=Duration(worked_s + left.seconds, 0.4, "sibling"))
            elif 2 * worked_s > duration.seconds:
                estimate = replace(estimate, duration=Duration(2 * worked_s, 1.0, "elapsed"))
        return estimate

    def _as_measured(self, estimate: Estimate, attempt: Attempt) -> Estimate:
        meter = attempt.meter
        if meter.utilization.seconds < (GLIMPSE_S if estimate.utilization is not None else MIN_WORK_S):
            return estimate
        return replace(
            estimate,
            power_w=meter.power_w.value,
            power_limit_w=None,
            utilization=min(1.0, (meter.utilization.value or 0.0) / 100 * self._crowding(attempt)),
            memory_utilization=(meter.memory_utilization.value or 0.0) / 100,
            most_pressure=estimate.most_pressure if (seen := meter.pace.most_pressure) is None else seen,
            setup_s=estimate.setup_s if meter.setup_s is None else meter.setup_s,
        )


def demand_of(job: Job, estimate: Estimate) -> Demand:
    job_class = estimate.verdict.job_class
    typical, typical_memory = TYPICAL[job_class]
    utilization = estimate.utilization if estimate.utilization is not None else job.request.fraction or typical
    work_share = 1 - (estimate.setup_s or 0.0) / estimate.run_s if estimate.run_s else 1.0
    return Demand(
        job.kind.short_id,
        round(utilization, 2),
        round(typical_memory if estimate.memory_utilization is None else estimate.memory_utilization, 2),
        round(max(0.2, work_share), 2),
        _pressure_of(estimate) if job.request.gpus else 0.0,
    )


def _pressure_of(estimate: Estimate) -> float:
    """A memory-intensive job can wait for the bus with a kernel running, so its utilisation proves nothing."""
    usual = PRESSURE[job_class := estimate.verdict.job_class]
    if job_class == "memory":
        return usual
    if estimate.most_pressure is not None:
        return min(usual, round(estimate.most_pressure, 2))
    # One that never waits for the host gets the benefit of the doubt, or it would never be tried beside others.
    return min(usual, PRESSURE["light"]) if (estimate.utilization or 0.0) >= NEVER_WAITS else usual


def power_on(estimate: Estimate, card: Card) -> float | None:
    """Watts measured on another model of card carry over as a share of the power limit."""
    limit_w = card.sample and card.sample.power_limit_w
    if estimate.power_w is not None and estimate.power_limit_w and limit_w:
        return estimate.power_w * limit_w / estimate.power_limit_w
    return estimate.power_w


def is_hot(estimate: Estimate, card: Card) -> bool | None:
    """Measured watts decide; before that the class is the guess. None: no evidence at all."""
    power_w, threshold_w = power_on(estimate, card), card.hot_above_w
    if power_w is not None and threshold_w is not None:
        return power_w >= threshold_w
    job_class = estimate.verdict.job_class
    return None if job_class == "unknown" else job_class == "compute"
