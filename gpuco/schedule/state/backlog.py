"""The waiting jobs, arranged so that a decision looks at few of them however many there are."""

from __future__ import annotations

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gpuco.model.job import Job, Kind

LOOKED_AT_IN_A_KIND, KEPT_OF_A_KIND = 12, 3
KINDS_CONSIDERED = 10
KINDS_RANKED_AT_ONCE = 40  # the rest follow in later decisions

# Lower goes first; and what makes two jobs interchangeable, or None if its whole kind is too short to choose among.
Rank = Callable[[Job], tuple[float, object]]


@dataclass
class Lane:
    """Jobs that ask for the same cards at the same priority, oldest first.

    Only the head counts how often it was overtaken. If all did, a long sweep would fall due at once, and
    nothing could be interleaved with it.
    """

    priority: int
    jobs: OrderedDict[int, Job] = field(default_factory=OrderedDict)
    by_kind: dict[Kind, OrderedDict[int, Job]] = field(default_factory=dict)
    overtakes: int = 0
    stale: OrderedDict[Kind, None] = field(default_factory=OrderedDict)
    _fronts: dict[Kind, tuple[tuple[float, int], list[Job]]] = field(default_factory=dict)
    _ranked: list[tuple[tuple[float, int], list[Job]]] = field(default_factory=list)

    @property
    def head(self) -> Job:
        return next(iter(self.jobs.values()))

    def candidates(self, rank: Rank) -> list[Job]:
        """The oldest job, and the best few of each of the best kinds."""
        for kind in list(itertools.islice(self.stale, KINDS_RANKED_AT_ONCE)):
            self._rank(kind, rank)
        best = (job for _, front in self._ranked[:KINDS_CONSIDERED] for job in front if job.id in self.jobs)
        return list({job.id: job for job in (self.head, *best)}.values())

    def unrank(self, kind: Kind) -> None:
        if entry := self._fronts.pop(kind, None):
            del self._ranked[bisect.bisect_left(self._ranked, entry[0], key=lambda other: other[0])]

    def _rank(self, kind: Kind, rank: Rank) -> None:
        del self.stale[kind]
        self.unrank(kind)
        distinct: dict[object, tuple[tuple[float, int], Job]] = {}
        for job in itertools.islice(self.by_kind[kind].values(), LOOKED_AT_IN_A_KIND):
            value, likeness = rank(job)
            distinct.setdefault(likeness, ((value, job.id), job))
            if likeness is None:
                break
        front = sorted(distinct.values(), key=lambda pair: pair[0])[:KEPT_OF_A_KIND]
        entry = self._fronts[kind] = (front[0][0], [job for _, job in front])
        bisect.insort(self._ranked, entry, key=lambda other: other[0])


class Backlog:
    def __init__(self, by_user: bool = False) -> None:
        self._by_user = by_user
        self.jobs: dict[int, Job] = {}
        self.lanes: dict[object, Lane] = {}
        self.latest_submission_at = 0.0

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.latest_submission_at = max(self.latest_submission_at, job.submitted_at)
        if (lane := self.lanes.get(key := self._lane_key(job))) is None:
            lane = self.lanes[key] = Lane(job.request.priority)
        _insert(lane.jobs, job)
        _insert(lane.by_kind.setdefault(job.kind, OrderedDict()), job)
        lane.stale[job.kind] = None

    def remove(self, job: Job) -> None:
        lane = self.lane_of(job)
        if lane.head.id == job.id:
            lane.overtakes = 0
        del self.jobs[job.id], lane.jobs[job.id], lane.by_kind[job.kind][job.id]
        self.rank_again([job.kind])
        if not lane.by_kind[job.kind]:
            del lane.by_kind[job.kind], lane.stale[job.kind]
            lane.unrank(job.kind)
        if not lane.jobs:
            del self.lanes[self._lane_key(job)]

    def rank_again(self, kinds: Iterable[Kind] | None = None) -> None:
        """What is known of these kinds has changed; they are ranked before any others that are due. None: all."""
        if kinds is None:
            for lane in self.lanes.values():
                lane.stale.update(dict.fromkeys(lane.by_kind))
        for kind in kinds or ():
            for lane in self.lanes.values():
                if kind in lane.by_kind:
                    lane.stale[kind] = None
                    lane.stale.move_to_end(kind, last=False)

    def count_alike(self, job: Job) -> int:
        """Those of its kind in its lane."""
        lane = self.lanes.get(self._lane_key(job))
        return len(lane.by_kind.get(job.kind, ())) if lane else 0

    def lane_of(self, job: Job) -> Lane:
        return self.lanes[self._lane_key(job)]

    def _lane_key(self, job: Job) -> object:
        request = job.request
        turn = (request.priority, request.fronted_at, self._by_user and job.kind.user, request.node)
        home = job.step and job.step.home
        limit = request.max_running and (job.group, request.max_running)
        return (
            turn,
            request.gpus,
            request.on,
            request.vram_mib,
            request.fraction if self._by_user else not request.fraction,
            limit,
            home,
        )


def _insert(jobs: OrderedDict[int, Job], job: Job) -> None:
    younger = list(itertools.takewhile(lambda job_id: job_id > job.id, reversed(jobs)))
    jobs[job.id] = job
    for job_id in reversed(younger):
        jobs.move_to_end(job_id)
