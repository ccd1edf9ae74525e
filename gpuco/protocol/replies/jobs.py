"""Replies about jobs. Each key of a job's view is marked as public, private or a time, and so is every other time."""

from __future__ import annotations

from typing import Literal, TypedDict

from gpuco.model.curve import Point
from gpuco.model.job import EndCause, JobClass, JobState
from gpuco.protocol.replies.keys import Private, Public, Time
from gpuco.protocol.replies.options import OptionsView

JobId = int | str  # a cluster's are text: c12, or ws2:7 for a job that was submitted on that node
ShownState = JobState | Literal["paused"]
Topic = Literal["start", "why_now", "why_here", "note", "end"]
HasClass = TypedDict("HasClass", {"class": Public[JobClass]})


class CodedText(TypedDict):
    code: Public[str]
    text: Public[str]


class RequestView(OptionsView):
    gpus: Public[int]
    on: Public[list[int]]
    fraction: Public[float | None]
    attached: Public[bool]


class PartView(TypedDict):
    """One node's part of a job across nodes."""

    role: Public[Literal["worker", "server"]]
    rank: Public[int]  # among those of its role
    node: Public[str]
    remote_id: Public[JobId | None]
    state: Public[ShownState | None]
    gpus: Public[list[int]]
    exit_code: Public[int | None]
    has_log: Public[bool]


class _ClusterAttempt(TypedDict, total=False):
    parts: Public[list[PartView]]
    node: Public[str]
    remote_id: Public[JobId]
    remote_number: Public[int]


class AttemptView(_ClusterAttempt):
    number: Public[int]
    gpus: Public[list[int]]
    gpu_uuids: Public[list[str]]
    started_at: Time[float]
    ended_at: Time[float | None]
    cause: Public[EndCause | None]
    exit_code: Public[int | None]
    signal: Public[str | None]
    git_commit: Private[str | None]
    script_changed: Public[bool | None]
    changed_files: Private[list[str]]
    log: Private[str | None]


class CodeView(TypedDict):
    version: Private[str]
    packs: Private[list[str]]
    root: Private[str]
    taken_at: Private[float]  # on the clock that dates files
    problem: Private[str | None]
    is_sent: Private[bool]  # from another machine, with `--host`


class DurationView(TypedDict):
    seconds: Public[float]
    low_s: Public[float]
    high_s: Public[float]
    source: Public[str]


class ProgressView(TypedDict):
    done: Public[float]
    total: Public[float | None]
    loss: Private[float | None]


class SlurmView(TypedDict):
    """What Slurm's commands show of an sbatch script's job."""

    array_id: Private[JobId | None]
    array_index: Private[int | None]
    script: Private[str | None]
    output: Private[str | None]  # these two are Slurm's filename patterns
    error: Private[str | None]
    partition: Private[str | None]
    dependency: Private[str | None]
    comment: Private[str | None]


class Forecast(TypedDict):
    work_left: Public[DurationView | None]
    expected_start_at: Time[float | None]
    expected_start_low_at: Time[float | None]
    expected_start_high_at: Time[float | None]
    expected_end_at: Time[float | None]
    now: Time[float | None]


class _ClusterJob(TypedDict, total=False):
    remote_id: Public[int | None]
    out_of_reach: Public[bool]
    parts: Public[list[PartView]]


class JobView(HasClass, Forecast, _ClusterJob):
    id: Public[JobId]
    origin: Public[str | None]
    name: Public[str]
    user: Public[str]
    group: Public[str | None]
    node: Public[str | None]
    state: Public[ShownState]
    reason: Public[str]
    reason_code: Public[str]
    warnings: Private[list[CodedText]]
    removed: Public[bool]  # only its outcome is left, for those who wait
    exit_code: Public[int | None]
    signal: Public[str | None]
    likely_cause: Public[str | None]
    last_lines: Private[list[str] | None]
    error: Private[str | None]  # the one in a failed job's log that ended it
    metrics: Private[dict[str, float | None]]
    output: Private[str | None]
    snapshot: Private[str | None]  # the version of its code, unless it runs live
    code: Private[CodeView | None]
    submitted_commit: Private[str | None]
    uncommitted_files: Private[list[str]]
    diff: Private[str | None]  # the path of a file with the uncommitted changes at its start
    attempts: Public[list[AttemptView]]
    progress: Public[ProgressView | None]
    class_confidence: Public[float]
    class_source: Public[str]
    class_evidence: Public[str]
    gpus: Public[list[int]]
    submitted_at: Time[float]
    started_at: Time[float | None]
    ended_at: Time[float | None]
    wait_s: Public[float]
    run_s: Public[float | None]
    gpu_hours: Public[float]
    wasted_gpu_hours: Private[dict[str, float]]  # of those: `stalled` and `not_finite`, where it has any
    kind: Private[str | None]
    command: Private[list[str]]
    parameters: Private[dict[str, str]]
    slurm: Private[SlurmView | None]
    after: Public[list[str]]
    after_failure: Public[list[str]]  # of those, the ones that must fail
    after_start: Public[list[str]]  # and those that need only start
    after_ready: Public[list[str]]  # the services among those
    ports: Private[list[int]]  # on which a running service listens for clients
    is_ready: Public[bool | None]  # None for a job that is no service
    why_not_ready: Private[str | None]  # of a running service
    not_before: Time[float | None]
    directory: Private[str | None]
    priority: Public[int]
    request: Public[RequestView]
    shared_s: Public[float | None]
    lost_to_sharing_s: Public[float | None]  # an estimate, over the attempts whose work counts
    slowed_by_sharing_pct: Public[float | None]  # the same as a part of their time, if it could change a result
    suspended_s: Public[float | None]
    is_suspended: Public[bool]  # its state is then "paused"
    lost_to_ceiling_s: Public[float | None]
    # gpuco's limit on its cards now, or once it has ended the mean of those that held it back
    power_limit_w: Public[float | None]
    power_limit_cause: Public[str | None]  # energy, heat or budget
    lost_to_limit_s: Public[float | None]  # these two are estimates
    energy_saved_wh: Public[float | None]
    peak_memory_mib: Public[int | None]
    utilization_pct: Public[float | None]
    cpus_used: Public[float | None]
    peak_ram_mib: Public[int | None]
    card_use: Private[str | None]
    stacks: Private[str | None]  # of its Python processes, when it last stalled
    power_w: Public[float | None]
    energy_wh: Public[float | None]
    throttled_s: Public[float | None]
    slowed_by_heat: Public[str | None]  # what that cost, if over 3% of its time, and the remedy
    git_commit: Private[str | None]
    script_changed: Public[bool | None]
    changed_files: Private[list[str]]
    log: Private[str | None]


class Decision(CodedText):
    id: int
    at: Time[float]
    topic: Topic
    job: JobId | None
    gpu: int | None
    state: JobState | None


class CardRejection(CodedText):
    index: int


class NodeRejection(TypedDict):
    name: str
    text: str


class _ClusterExplanation(TypedDict, total=False):
    nodes: list[NodeRejection]


class Alert(TypedDict):
    gpu: int
    code: str
    text: str


class Explanation(HasClass, Forecast, _ClusterExplanation):
    id: JobId
    name: str
    state: ShownState
    reason: str
    reason_code: str
    decisions: list[Decision]
    jobs_ahead: int | None
    is_overdue: bool
    gpus: list[CardRejection]
    warnings: list[CodedText]
    alerts: list[Alert]  # of its cards, or of all while it waits
    power_limit_w: float | None
    power_limit_cause: str | None
    lost_to_limit_s: float | None
    energy_saved_wh: float | None
    energy_wh: float | None


class PlannedJob(TypedDict):
    id: JobId
    name: str
    state: ShownState
    gpus: list[int | str]  # across a cluster, as in ws2:0
    start_at: Time[float]
    start_low_at: Time[float | None]
    start_high_at: Time[float | None]
    end_at: Time[float | None]  # None for a service
    is_suspended: bool
    restored_at: Time[float | None]
    preempted_at: Time[float | None]
    work_left: DurationView
    reason: str | None


class ReservationView(TypedDict):
    id: int | str  # in a lab, as in ws2:3
    gpus: list[int]
    starts_at: Time[float]  # these two are of the present or the next occurrence
    ends_at: Time[float]
    holder: str
    user: str | None
    group: str | None
    weekly: bool
    ends_jobs: bool
    reason: str | None


class Plan(TypedDict):
    now: Time[float]
    reservations: list[ReservationView]
    jobs: list[PlannedJob]
    unplanned: int


class HasNotices(TypedDict, total=False):
    notices: list[str]


class HasUnplaced(HasNotices, total=False):
    unplaced: list[str]  # directories whose repositories the client is to look up


class _SubmittedExtras(HasUnplaced, total=False):
    positions: list[int]  # in a dry run: which of the jobs would be queued
    dependency_failed: str | None  # why they cannot run
    needs_order_notice: bool
    is_repeat: bool  # of an earlier submission with the same --key


class Submitted(_SubmittedExtras):
    ids: list[JobId]
    group: str | None
    skipped: dict[JobState, int]


class PipelineSubmitted(HasUnplaced):
    ids: list[JobId]
    steps: list[str]


class _ChangeExtras(TypedDict, total=False):
    dependency_failed: bool  # these two from `retry`
    stopped_early: bool  # so it was left alone
    edited: bool  # from `edit`, and from a `hold` that makes a hold an administrator's


class Change(_ChangeExtras):
    id: JobId
    was: JobState
    state: JobState | None


class CodeStore(TypedDict):
    folder: str
    is_live_by_default: bool


class StoredCommand(TypedDict):
    script: str | None  # if it was there at the submission
    id: int
    argv: list[str]
    parameters: dict[str, str]


class StoredBatch(TypedDict):
    """What a client needs to take a new snapshot for jobs of one submission."""

    label: JobId  # of the first
    directory: str
    environment: dict[str, str]
    batch_script: str | None
    script_text: str | None  # in its place, if it has no file
    has_sent_code: bool
    jobs: list[StoredCommand]


class Cleaned(TypedDict):
    removed: list[JobId]
    kept: list[JobId]


class GroupState(TypedDict):
    counts: dict[JobState, int]
    tally: dict[str, int]  # the same, with `stopped_early` apart from `cancelled`
    job: JobView  # the one that says most about the group


class JobCurves(TypedDict):
    id: JobId
    curves: dict[str, list[Point]]  # a client gets each point as a list


class LogBlock(TypedDict):
    size: int
    data: str  # one character for each byte


class Candidates(TypedDict):
    """Words for a shell to complete, each with a description."""

    jobs: dict[str, str]
    groups: dict[str, str]
