"""The waiting jobs, arranged so that a decision looks at few of them however many there are."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from dataclasses import dataclass, field

from gpuco.model.job import Job, Kind

OLDEST_CONSIDERED = 16
KINDS_CONSIDERED = 32


@dataclass
class Lane:
    """Jobs that ask for the same resources at the same priority, oldest first.

    Only the head counts how often it was overtaken. If all did, a long sweep would fall due at once, and
    nothing could be interleaved with it.
    """

    priority: int
    jobs: OrderedDict[int, Job] = field(default_factory=OrderedDict)
    by_kind: dict[Kind, OrderedDict[int, Job]] = field(default_factory=dict)
    overtakes: int = 0
    priority_overtakes: int = 0
    first_overtaken_at: float | None = None

    @property
    def head(self) -> Job:
        return next(iter(self.jobs.values()))

    def candidates(self) -> list[Job]:
        oldest = itertools.islice(self.jobs.values(), OLDEST_CONSIDERED)
        kinds = itertools.islice(self.by_kind.values(), KINDS_CONSIDERED)
        firsts = (next(iter(jobs.values())) for jobs in kinds)
        return list({job.id: job for job in itertools.chain(oldest, firsts)}.values())

    def overtake(self, by: Job, now: float) -> None:
        if by.request.priority > self.priority:
            self.priority_overtakes += 1
        elif by.request.priority == self.priority:
            self.overtakes += 1
            if self.first_overtaken_at is None:
                self.first_overtaken_at = now


class Backlog:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.lanes: dict[object, Lane] = {}

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        lane = self.lanes.setdefault(_lane_key(job), Lane(job.request.priority))
        _insert(lane.jobs, job)
        _insert(lane.by_kind.setdefault(job.kind, OrderedDict()), job)

    def remove(self, job: Job) -> None:
        lane = self.lane_of(job)
        if lane.head.id == job.id:
            lane.overtakes, lane.priority_overtakes, lane.first_overtaken_at = 0, 0, None
        del self.jobs[job.id], lane.jobs[job.id], lane.by_kind[job.kind][job.id]
        if not lane.by_kind[job.kind]:
            del lane.by_kind[job.kind]
        if not lane.jobs:
            del self.lanes[_lane_key(job)]

    def lane_of(self, job: Job) -> Lane:
        return self.lanes[_lane_key(job)]


def _lane_key(job: Job) -> object:
    request = job.request
    return (request.priority, request.gpus, request.on, request.vram_mib)


def _insert(jobs: OrderedDict[int, Job], job: Job) -> None:
    younger = list(itertools.takewhile(lambda job_id: job_id > job.id, reversed(jobs)))
    jobs[job.id] = job
    for job_id in reversed(younger):
        jobs.move_to_end(job_id)
