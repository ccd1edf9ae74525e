"""The types of the rules and of their results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import topology
from gpuco.schedule.snapshot import CardView, Ranking, RunningJob, Snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate

Group = tuple[CardView, ...]


class Objection(NamedTuple):
    """A filter's reason against a job.

    The other fields say which jobs further back in line, among those of the same `Shape`, it would object to as
    well. Those are then skipped, which keeps a decision cheap. Without them every job is asked about in turn,
    which is slower but always right. Where both tests are given, both must hold. An `Above` is the quickest test.
    """

    reason: Reason
    to_all: bool = False
    to_needs: Callable[[JobEstimate], bool] | None = None  # and to every job that has this job's needs
    to_jobs: Callable[[Job], bool] | None = None


class Rejection(NamedTuple):
    objections: tuple[Objection, ...]  # it would be the same for any job to which they all apply
    reason: Reason | None = None  # a job filter's; None if too few cards passed
    by_card: dict[str, Objection] | None = None  # by UUID
    usable: int = 0  # cards that passed
    is_limit: bool = False

    @staticmethod
    def of_job(objection: Objection, is_limit: bool = False) -> Rejection:
        return Rejection((objection,), objection.reason, is_limit=is_limit)

    @staticmethod
    def of_cards(by_card: dict[str, Objection], usable: int, needed: int) -> Rejection:
        particular = tuple(objection for objection in by_card.values() if not objection.to_all)
        return Rejection(particular if usable + len(particular) >= needed else (), None, by_card, usable)

    def cards_with(self, codes: Iterable[str]) -> dict[str, Reason]:
        return {uuid: each.reason for uuid, each in (self.by_card or {}).items() if each.reason.code in codes}


class Placement(NamedTuple):
    candidate: Candidate
    cards: Group
    why: tuple[Reason, ...]
    factors: dict[str, float]  # by job scorer

    @property
    def factor(self) -> float:
        return math.prod(self.factors.values())

    @property
    def is_shared(self) -> bool:
        return any(view.is_in_use for view in self.cards)

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(view.uuid for view in sorted(self.cards, key=lambda view: view.card.info.index))


class PlacementContext:
    """The groups of cards that a job could still get, in the order that equal ones are taken."""

    def __init__(self, snapshot: Snapshot, candidate: Candidate, usable: Sequence[CardView]) -> None:
        self.snapshot, self.candidate = snapshot, candidate
        self.free = [view for view in usable if not view.is_in_use]
        self.groups: list[Group] = topology.groups(snapshot, usable, candidate.job.request.gpus)
        self.why: list[Reason] = []

    def keep_best(self, merit: Callable[[Group], float], within: float = 0.0) -> bool:
        """Keep the groups whose merit is at most `within` below the best. Return True if any was dropped."""
        merits = [merit(group) for group in self.groups]
        least = max(merits) - within
        self.groups = [group for group, value in zip(self.groups, merits, strict=True) if value >= least]
        return len(self.groups) < len(merits)

    def reasons(self) -> tuple[Reason, ...]:
        request = self.candidate.job.request
        if self.why:
            return tuple(self.why)
        if not request.gpus:
            return (because("no_gpu"),)
        if len(self.free) > request.gpus:
            return (because("first_of_equals"),)
        return (because("asked_for" if len(request.on) == request.gpus else "only_choice"),)


class Contest(NamedTuple):
    """A job in line, and another that is behind it."""

    snapshot: Snapshot
    job: Job
    rival: Job


class OrderRule(NamedTuple):
    name: str
    why_ahead: Callable[[Contest], Reason | None]  # the reason, if this rule puts the job before its rival
    size_s: Callable[[Ranking, JobEstimate, float], float] | None = None  # takes the size that the later rules give


class JobFilter(NamedTuple):
    name: str
    check: Callable[[Snapshot, Candidate], Objection | None]
    is_limit: bool = False


class CardFilter(NamedTuple):
    name: str
    check: Callable[[Snapshot, Candidate, CardView], Objection | None]


class CardScorer(NamedTuple):
    name: str
    narrow: Callable[[PlacementContext], Reason | None]  # the reason, if it made a difference


class JobScorer(NamedTuple):
    name: str
    factor: Callable[[Snapshot, Candidate, Group], float]  # 1 or more


Method = Literal["suspend", "pause", "checkpoint", "stop"]


class Challenge(NamedTuple):
    """A waiting job, and a running one that might be pre-empted for it."""

    snapshot: Snapshot
    victim: RunningJob
    job: Job
    needs: JobEstimate
    method: Method
    size_s: Callable[[JobEstimate], float]  # what a job ranks as

    @property
    def is_by_length(self) -> bool:
        """Whether the job's only claim is that it is shorter. A suspension weighs that in its own way."""
        return self.method != "suspend" and self.job.request.priority == self.victim.job.request.priority


class VictimFilter(NamedTuple):
    name: str
    check: Callable[[Snapshot, RunningJob], bool]
    code: str | None = None  # of the reason that `why` gives for a --preemptible job that fails it


class PreemptionFilter(NamedTuple):
    name: str
    check: Callable[[Challenge], Objection | None]
