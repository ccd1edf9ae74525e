"""The JSON of `gpuco status`. The client makes it from the replies of one queue or several."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import JobId, ShownState
from gpuco.protocol.replies.runs import PeriodStart


class Attention(TypedDict):
    code: str
    ids: list[JobId]  # none for a node's problem
    state: ShownState | None
    name: str | None  # of the job, the group, or the node and its cards
    text: str
    command: str  # that tells more, or that mends it


class Failure(TypedDict):
    cause: str  # this, `reason_code`, `name` and `command` are of the job that failed last
    reason_code: str | None
    count: int
    ids: list[JobId]
    name: str
    command: str


class BestRun(TypedDict):
    id: JobId
    state: ShownState
    metric: str
    direction: str
    value: float | None  # the last
    parameters: dict[str, str]  # those that differ


class _Slowed(TypedDict, total=False):
    slowed_ids: list[JobId]  # the runs that sharing slowed, if any


class Sweep(_Slowed):
    group: str
    name: str
    counts: dict[str, int]  # by state, with `stopped_early` apart from `cancelled`
    best: BestRun | None
    expected_end_at: float | None
    command: str


class Finished(TypedDict):
    id: JobId
    name: str
    ended_at: float | None
    metrics: dict[str, float | None]  # the main ones


class Running(TypedDict):
    id: JobId
    name: str
    group: str | None
    state: ShownState
    progress: float | None
    expected_end_at: float | None
    metrics: dict[str, float | None]
    warnings: list[str]  # their codes
    out_of_reach: bool  # its node is, so the rest is the last that was known


class NextJob(TypedDict):
    id: JobId
    reason: str
    expected_start_at: float | None


class Waiting(TypedDict):
    queued: int
    held: int
    next: NextJob | None


class Waste(TypedDict):
    total: float
    stalled: float
    not_finite: float
    failed: float


class Status(TypedDict):
    now: float
    since_at: float
    since: PeriodStart
    ended: dict[str, int]  # in the period, counted as a sweep's jobs are
    attention: list[Attention]
    failures: list[Failure]
    sweeps: list[Sweep]
    finished: list[Finished]  # those that are in no sweep
    running: list[Running]
    heat: Attention | None  # the jobs that run or have ended in the period, of which heat took over 3% of the time
    waiting: Waiting
    gpu_hours: float  # these two are of the jobs that run or have ended in the period, each as a whole
    wasted_gpu_hours: Waste
