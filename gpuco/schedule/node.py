"""All that the core knows: the state that its rules read."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpuco.learn.kinds import Estimate, Knowledge
from gpuco.learn.usage import Meter
from gpuco.model.config import Config
from gpuco.model.job import Job
from gpuco.model.policy import Policy
from gpuco.model.profile import Usage, Verdict
from gpuco.schedule.backlog import Backlog
from gpuco.schedule.card import Card

DEFAULT_CPU_SLOTS = 4


@dataclass
class Attempt:
    job: Job
    gpus: tuple[str, ...]
    started_at: float
    meter: Meter = field(default_factory=Meter)
    stopping: bool = False
    strayed_to: set[str] = field(default_factory=set)


@dataclass
class Node:
    policy: Policy
    config: Config
    knowledge: Knowledge
    now: float = 0.0
    cards: dict[str, Card] = field(default_factory=dict)  # by UUID, in the order that equal cards are taken
    backlog: Backlog = field(default_factory=Backlog)
    running: dict[int, Attempt] = field(default_factory=dict)
    reserved: dict[str, Job] = field(default_factory=dict)  # by UUID, as of the latest decision

    @property
    def cpu_slots(self) -> int:
        return self.config.jobs.cpu_slots or DEFAULT_CPU_SLOTS

    def cards_of(self, attempt: Attempt) -> list[Card]:
        return [self.cards[uuid] for uuid in attempt.gpus if uuid in self.cards]

    def expect(self, job: Job) -> Estimate:
        """What a job is expected to do: the user's word, earlier runs, or a run of its kind in progress."""
        estimate = self.knowledge.estimate(job.kind, job.arguments, job.fingerprint, job.request.gpus)
        if estimate.verdict.job_class == "unknown":
            estimate = self._from_running_sibling(job, estimate)
        if job.request.declared_class:
            return replace(
                estimate,
                verdict=Verdict(job.request.declared_class, 1.0, "declared", "declared with --class"),
            )
        return estimate

    def usage(self, attempt: Attempt, ended: bool = False) -> Usage:
        """What a job is doing, with its class taken from the strongest evidence."""
        usage = attempt.meter.usage(ended) if attempt.gpus else Usage(Verdict(evidence="it uses no GPU"))
        expected = self.expect(attempt.job).verdict
        if expected.source == "declared" or (usage.verdict.source == "none" and expected.source != "none"):
            return replace(usage, verdict=expected)
        return usage

    def behaviour(self, attempt: Attempt, ended: bool = False) -> Estimate:
        usage, expected = self.usage(attempt, ended), self.expect(attempt.job)
        if usage.power_w is None:
            return replace(expected, verdict=usage.verdict)
        return replace(expected, verdict=usage.verdict, power_w=usage.power_w, power_limit_w=None)

    def memory_intensive(self) -> list[Attempt]:
        return [a for a in self.running.values() if a.gpus and self.usage(a).verdict.job_class == "memory"]

    def _from_running_sibling(self, job: Job, estimate: Estimate) -> Estimate:
        for attempt in self.running.values():
            if attempt.job.kind == job.kind and attempt.job.id != job.id:
                usage = attempt.meter.usage()
                if usage.verdict.job_class != "unknown":
                    verdict = replace(usage.verdict, source="history", evidence=f"like job {attempt.job.id}")
                    return replace(estimate, verdict=verdict, power_w=usage.power_w, power_limit_w=None)
        return estimate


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
