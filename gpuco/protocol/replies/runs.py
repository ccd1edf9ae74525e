"""Replies for `results` and `status`, which read many jobs and need little of each."""

from __future__ import annotations

from typing import Literal, TypedDict

from gpuco.protocol.replies.jobs import CodedText, JobId, ShownState

PeriodStart = Literal["asked", "last_look", "default"]


class _WhereItRan(TypedDict, total=False):
    """Of a cluster's job."""

    node: str | None
    remote_id: int | None


class _InStatus(TypedDict, total=False):
    error: str | None  # of a failed job, as in `show`
    progress: float | None  # these two are of a running one
    expected_end_at: float | None


class _Submitted(TypedDict, total=False):
    """What a `JobView` lacks."""

    group_id: int  # with a g in front it names the group, also for one who is not its owner
    has_template: bool  # the commands of its batch differ only where their parameters were filled in
    variables: dict[str, str]  # of --env, masked


class _Slowed(TypedDict, total=False):
    slowed_by_sharing_pct: float
    slowed_by_heat: str


class _Run(_WhereItRan, _InStatus, _Submitted, _Slowed):
    id: JobId
    batch: int  # equal for the jobs of one submission to one queue
    name: str
    group: str | None
    state: ShownState
    reason: str | None  # these two are None while it waits in this queue
    reason_code: str | None
    ended_at: float | None
    command: list[str]
    parameters: dict[str, str]
    directory: str | None
    warnings: list[CodedText]
    stop_early: str | None
    code: str | None  # the version of its snapshot, or "live" and any commit
    changed_files: list[str]
    gpu_hours: float  # in a status, these two are without the attempts that ended before its period
    wasted_gpu_hours: dict[str, float]


class RunView(_Run):
    """A few keys of a `JobView`, with the same values. What is private there is blank here too."""

    metrics: dict[str, float | None]


class PackedRun(_Run):
    """A `RunView` as it is sent. To parse and print every stored number would double the agent's work."""

    metrics: str  # JSON


class JobError(TypedDict):
    id: JobId
    error: str | None


class Period(TypedDict):
    now: float
    since_at: float
    start: PeriodStart


class SweepView(TypedDict):
    group: str
    name: str
    counts: dict[str, int]  # by state, with `stopped_early` apart from `cancelled`
    expected_end_at: float | None


class HeldJobs(TypedDict):
    """Jobs that are held for one reason: those of a group, or those that are in none."""

    ids: list[JobId]
    name: str  # of the first
    group: str | None
    reason: str
    reason_code: str


class BlockedJobs(TypedDict):
    """Queued jobs that cannot start until a person ends a service or an idle process."""

    ids: list[JobId]
    name: str  # of the first
    reason: str  # with the remedy


class QueuedJobs(TypedDict):
    count: int
    id: JobId  # the rest is of the one that should start first
    reason: str
    expected_start_at: float | None


class NodeProblem(CodedText):
    node: str | None  # in a cluster
    gpus: list[int]


class StatusPart(TypedDict, total=False):
    """A part of what `status` needs. The first has the period, and the lists of all are to be joined."""

    period: Period
    runs: list[PackedRun]  # those that run or have lately ended, and all others that have run in their groups
    sweeps: list[SweepView]
    held: list[HeldJobs]
    blocked: list[BlockedJobs]
    queued: list[QueuedJobs]
    problems: list[NodeProblem]
