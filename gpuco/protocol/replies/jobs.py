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
"""What limits the work: the card's cores (`compute`), its memory's speed (`memory`), or neither (`light`)."""


class CodedText(TypedDict):
    code: Public[str]
    """The [code](reasons.md), for programs to test."""
    text: Public[str]
    """The same in words."""


class RequestView(OptionsView):
    gpus: Public[int]
    """The number of cards. For a job across nodes, the number on each node."""
    on: Public[list[int]]
    """The indices of the cards that it may take. Empty means any."""
    fraction: Public[float | None]
    """The share of one card that it asks for, if it asks for less than a card."""
    attached: Public[bool]
    """It runs in its user's terminal, as with `gpuco run`."""


class PartView(TypedDict):
    """One node's part of a job across nodes."""

    role: Public[Literal["worker", "server"]]
    """Whether it is one of the job's workers, or one of its `--servers`."""
    rank: Public[int]
    """Its number among the parts with the same role, from 0."""
    node: Public[str]
    """The node that it is on."""
    remote_id: Public[JobId | None]
    """Its id in that node's own queue."""
    state: Public[ShownState | None]
    """Its state. Null if that is not known."""
    gpus: Public[list[int]]
    """The indices of its cards on that node."""
    exit_code: Public[int | None]
    """Its exit code. Null if it has none, or if gpuco stopped it."""
    has_log: Public[bool]
    """It has been started, and so has a log."""


class _ClusterAttempt(TypedDict, total=False):
    parts: Public[list[PartView]]
    """For a job across nodes: its part on each node."""
    node: Public[str]
    """In a cluster: the node that it ran on."""
    remote_id: Public[JobId]
    """In a cluster: the job's id in that node's own queue."""
    remote_number: Public[int]
    """In a cluster: the attempt's number on that node."""


class _AttemptHours(TypedDict, total=False):
    gpu_hours: Public[float]
    """What it was charged. A cluster lacks this for an attempt that an earlier release ran."""
    wasted_gpu_hours: Private[dict[str, float]]
    """The parts of that which were wasted, as for the job. It is there if `gpu_hours` is."""


class AttemptView(_ClusterAttempt, _AttemptHours):
    number: Public[int]
    """Its number, from 1."""
    gpus: Public[list[int]]
    """The indices of its cards."""
    gpu_uuids: Public[list[str]]
    """The UUIDs of its cards."""
    started_at: Time[float]
    """When it started."""
    ended_at: Time[float | None]
    """When it ended. Null while it runs."""
    cause: Public[EndCause | None]
    """Why it ended: `exited` if it ended by itself, and otherwise a [reason code](reasons.md)."""
    exit_code: Public[int | None]
    """Its exit code, if it has one."""
    signal: Public[str | None]
    """The name of the signal that killed it, if one did."""
    git_commit: Private[str | None]
    """The git commit of the code that it ran."""
    script_changed: Public[bool | None]
    """Whether its script is among `changed_files`. Null if that is not known."""
    changed_files: Private[list[str]]
    """The files that changed after the submission. With a snapshot, only those that it did not read as submitted."""
    log: Private[str | None]
    """The path of its log. Null for `gpuco run`, and once the job is removed."""


class CodeView(TypedDict):
    version: Private[str]
    """A name for this code. It is equal for snapshots of the same code."""
    packs: Private[list[str]]
    """The names under which it is stored, one for each repository or folder."""
    root: Private[str]
    """The repository or folder that the job's directory is in."""
    taken_at: Private[float]
    """When the snapshot was taken, on the clock that dates files."""
    problem: Private[str | None]
    """Why some or all of the code could not be kept."""
    is_sent: Private[bool]
    """It was sent from another machine, with `--host`."""


class DurationView(TypedDict):
    seconds: Public[float]
    """The expected time."""
    low_s: Public[float]
    """The low end of the range that should hold four runs in five."""
    high_s: Public[float]
    """The high end of that range."""
    source: Public[str]
    """What it rests on: `progress` (its output, where that leaves no doubt), `partial_progress` (progress that may not
    cover the whole job), `estimate` (`--estimate`), `discounted` (more than was claimed, since earlier claims were too
    short), `limit` (`--time`), `history` (earlier runs of its kind), `sibling` (a running job of its kind), `tree`
    (other kinds of job), `user` (the mean of its user's other jobs, or else of everyone's), `elapsed` (the time run so
    far), `service` or `default`."""


class ProgressView(TypedDict):
    done: Public[float]
    """The count that the job has reached."""
    total: Public[float | None]
    """The count at which it ends. Null if that is unknown or doubtful, and for a service."""
    loss: Private[float | None]
    """The loss that came with that count."""


class SlurmView(TypedDict):
    """What Slurm's commands show of an sbatch script's job."""

    array_id: Private[JobId | None]
    """For a job of an array: the id of the array's first job."""
    array_index: Private[int | None]
    """For a job of an array: its index."""
    script: Private[str | None]
    """The path of the script, if it was given as a file."""
    output: Private[str | None]
    """The file for standard output, as a Slurm filename pattern."""
    error: Private[str | None]
    """The file for standard error, in the same form."""
    partition: Private[str | None]
    """Its `SLURM_JOB_PARTITION`."""
    dependency: Private[str | None]
    """Its `SLURM_JOB_DEPENDENCY`."""
    comment: Private[str | None]
    """Its `--comment`."""


class Forecast(TypedDict):
    work_left: Public[DurationView | None]
    """The run time that it still needs. Null once it has ended, while it is stalled, and for a service."""
    expected_start_at: Time[float | None]
    """When a queued job should start. Null if there is nothing to judge by."""
    expected_start_low_at: Time[float | None]
    """The early end of the range in which four such jobs in five start."""
    expected_start_high_at: Time[float | None]
    """The late end of that range."""
    expected_end_at: Time[float | None]
    """When it should end. Null if there is nothing to judge by."""
    now: Time[float | None]
    """The time of this answer. Null once the job has ended."""


class _ClusterJob(TypedDict, total=False):
    remote_id: Public[int | None]
    """In a cluster: its id in its node's own queue."""
    out_of_reach: Public[bool]
    """In a cluster: its node does not answer, so the rest is the last that was known."""
    parts: Public[list[PartView]]
    """For a job across nodes: its part on each node."""


class JobView(HasClass, Forecast, _ClusterJob):
    id: Public[JobId]
    """Its id. In a cluster it is text: `c12`, or `ws2:7` for a job in a node's own queue."""
    origin: Public[str | None]
    """On a node, for a job that came from a cluster: the token of its hand-over. Otherwise null."""
    name: Public[str]
    """Its name."""
    user: Public[str]
    """The user who submitted it."""
    group: Public[str | None]
    """Its sweep or `--group`."""
    node: Public[str | None]
    """The name of its machine. For a job across nodes, one of them; `parts` has each."""
    state: Public[ShownState]
    """Its state. `paused` also covers a suspended job."""
    reason: Public[str]
    """Why it is in that state, in words."""
    reason_code: Public[str]
    """The [code](reasons.md) of that reason."""
    warnings: Private[list[CodedText]]
    """Its warnings."""
    removed: Public[bool]
    """The job has been removed. Only its outcome is left, for those who wait for it."""
    exit_code: Public[int | None]
    """The exit code of its last attempt. After signal N it is 128 + N, as in a shell. Null if it has none yet, or gpuco
    cannot know it."""
    signal: Public[str | None]
    """The name of the signal that killed its last attempt, if one did."""
    likely_cause: Public[str | None]
    """For a failed job: `gpu_memory`, `ram`, `oom_killer`, `signal` or `exit_code`. If it did not exit by itself, the
    `cause` of its last attempt."""
    last_lines: Private[list[str] | None]
    """The end of a failed job's log. Null in listings."""
    error: Private[str | None]
    """The error in a failed job's log that ended it. It can be null in listings."""
    metrics: Private[dict[str, float | None]]
    """The last value of each metric that it printed. NaN is null."""
    output: Private[str | None]
    """The path of its `--output`."""
    snapshot: Private[str | None]
    """The version of its code. Null if it runs live code."""
    code: Private[CodeView | None]
    """More about that snapshot."""
    submitted_commit: Private[str | None]
    """The git commit of its directory when it was submitted."""
    uncommitted_files: Private[list[str]]
    """The files that had uncommitted changes in the code of its last attempt."""
    diff: Private[str | None]
    """The path of a file with those changes."""
    attempts: Public[list[AttemptView]]
    """Each time that it was started, the earliest first."""
    progress: Public[ProgressView | None]
    """How far a running job is, if it has said."""
    class_confidence: Public[float]
    """How sure gpuco is of `class`, from 0 to 1."""
    class_source: Public[str]
    """Where `class` comes from: `declared`, `counters`, `nvml`, `history` or `none`."""
    class_evidence: Public[str]
    """The evidence for `class`, in words."""
    gpus: Public[list[int]]
    """The indices of the cards of its last attempt. Empty while it waits."""
    submitted_at: Time[float]
    """When it was submitted."""
    started_at: Time[float | None]
    """When its last attempt started. Null while it waits."""
    ended_at: Time[float | None]
    """When it ended. Null until then."""
    wait_s: Public[float]
    """The time that it has waited, before its first attempt and between attempts."""
    run_s: Public[float | None]
    """How long its last attempt ran, or has run. Null while it waits."""
    total_run_s: Public[float | None]
    """How long all its attempts ran. Null if it has had none."""
    gpu_hours: Public[float]
    """What it was charged, in all its attempts."""
    wasted_gpu_hours: Private[dict[str, float]]
    """The parts of `gpu_hours` that were wasted, under `stalled` and `not_finite`, where it has any."""
    kind: Private[str | None]
    """The id of its kind, as in `gpuco profiles`."""
    command: Private[list[str]]
    """Its command, as a list of words. Listings mask the secrets in it."""
    parameters: Private[dict[str, str]]
    """The values of its sweep's parameters, by name."""
    slurm: Private[SlurmView | None]
    """What Slurm's commands show of it. Null unless it came from an sbatch script."""
    after: Public[list[str]]
    """The jobs and groups that it comes after."""
    after_failure: Public[list[str]]
    """Those of `after` that must fail."""
    after_start: Public[list[str]]
    """Those of `after` that only need to start."""
    after_ready: Public[list[str]]
    """Those of `after` that are services, and must be ready."""
    ports: Private[list[int]]
    """The ports on which a running service listens for clients."""
    is_ready: Public[bool | None]
    """Whether a service is ready. Null for a job that is no service."""
    why_not_ready: Private[str | None]
    """Why a running service is not ready."""
    not_before: Time[float | None]
    """The start time that was set for it, if any."""
    directory: Private[str | None]
    """The directory that it runs in."""
    priority: Public[int]
    """Its priority. Higher goes first."""
    request: Public[RequestView]
    """What it asks for."""
    shared_s: Public[float | None]
    """How long it shared a card."""
    lost_to_sharing_s: Public[float | None]
    """An estimate of the time that sharing cost it, over the attempts since it last started afresh."""
    slowed_by_sharing_pct: Public[float | None]
    """The same as a share of their time, without the time that it was suspended. Null unless that is over 3%, and so
    could change a result."""
    suspended_s: Public[float | None]
    """How long it was suspended."""
    is_suspended: Public[bool]
    """It is suspended now. Its state is then `paused`."""
    lost_to_ceiling_s: Public[float | None]
    """The time that holding the temperature ceiling cost it."""
    power_limit_w: Public[float | None]
    """gpuco's power limit on its cards now. Otherwise the mean of the limits that held it back."""
    power_limit_cause: Public[str | None]
    """Why that limit was set: `energy`, `heat` or `budget`."""
    lost_to_limit_s: Public[float | None]
    """An estimate of the time that gpuco's power limits cost it, in all its attempts."""
    energy_saved_wh: Public[float | None]
    """An estimate of the energy that they saved."""
    peak_memory_mib: Public[int | None]
    """The most GPU memory that it used on one card, in any attempt."""
    utilization_pct: Public[float | None]
    """The mean utilisation of its cards, over the whole attempt."""
    cpus_used: Public[float | None]
    """The mean number of CPUs that it kept busy."""
    peak_ram_mib: Public[int | None]
    """The most RAM that it used."""
    card_use: Private[str | None]
    """A sentence on whether it uses its cards well."""
    stacks: Private[str | None]
    """The stacks of its Python processes when it last stalled. Only `show` gives them."""
    power_w: Public[float | None]
    """What it draws on one card."""
    energy_wh: Public[float | None]
    """The energy that it used, on all its cards and in all its attempts."""
    throttled_s: Public[float | None]
    """How long heat slowed its cards, in all its attempts."""
    slowed_by_heat: Public[str | None]
    """A sentence on what that cost, with the remedy. Null unless it was over 3% of its time."""
    git_commit: Private[str | None]
    """As in its last attempt."""
    script_changed: Public[bool | None]
    """As in its last attempt."""
    changed_files: Private[list[str]]
    """As in its last attempt."""
    log: Private[str | None]
    """The path of the log of its last attempt."""


class Decision(CodedText):
    id: int
    """The number of the decision."""
    at: Time[float]
    """When it was made."""
    topic: Topic
    """What it is about: a job's start, why that was then, why it was on those cards, its end, or something else."""
    job: JobId | None
    """The id of its job, if it has one."""
    gpu: int | None
    """The index of its card, if it has one."""
    state: JobState | None
    """The state that the job has from then on, if that changed."""


class CardRejection(CodedText):
    index: int
    """The card's index."""
    details: list[str]
    """What is on the card, and the memory that is set aside for each."""


class NodeRejection(TypedDict):
    name: str
    """The node's name."""
    text: str
    """Why it does not take the job."""


class _ClusterExplanation(TypedDict, total=False):
    nodes: list[NodeRejection]
    """In a cluster, for a queued job: why each node does not take it."""


class Alert(TypedDict):
    gpu: int
    """The card's index."""
    code: str
    """The [code](reasons.md) of the problem."""
    text: str
    """The problem in words."""


class Explanation(HasClass, Forecast, _ClusterExplanation):
    id: JobId
    """The job's id."""
    name: str
    """Its name."""
    state: ShownState
    """Its state."""
    reason: str
    """Why it is in that state, in words."""
    reason_code: str
    """The [code](reasons.md) of that reason."""
    decisions: list[Decision]
    """What gpuco has decided about it so far."""
    jobs_ahead: int | None
    """How many jobs are before it in line. Null if it is not in line."""
    is_overdue: bool
    """So many jobs have started ahead of it that it goes next."""
    blocked: str | None
    """What will keep it waiting until a person acts, with the remedy."""
    gpus: list[CardRejection]
    """While it is in line: why it does not get each card."""
    warnings: list[CodedText]
    """Its warnings. Other users see none."""
    alerts: list[Alert]
    """What is wrong with its cards, or with any card while it waits."""
    power_limit_w: float | None
    """As in a [job](#job)."""
    power_limit_cause: str | None
    """As in a job."""
    lost_to_limit_s: float | None
    """As in a job."""
    energy_saved_wh: float | None
    """As in a job."""
    energy_wh: float | None
    """As in a job."""


class PlannedJob(TypedDict):
    id: JobId
    """The job's id."""
    name: str
    """Its name."""
    state: ShownState
    """Its state now."""
    gpus: list[int | str]
    """The indices of the cards that it has or should get. Across a cluster they are text, such as `ws2:0`."""
    start_at: Time[float]
    """Its start in the plan."""
    start_low_at: Time[float | None]
    """For a waiting job: the early end of the range in which four such jobs in five start."""
    start_high_at: Time[float | None]
    """The late end of that range."""
    end_at: Time[float | None]
    """When it should end. Null for a service."""
    is_suspended: bool
    """It is suspended now."""
    restored_at: Time[float | None]
    """If it is suspended in the plan: when it should be restored."""
    preempted_at: Time[float | None]
    """If it is pre-empted in the plan: when it saves and leaves its card."""
    work_left: DurationView
    """The run time that it still needs."""
    typical_work_s: float
    """The work left that the plan counts on. Where runs differ widely it is their median, and `work_left` the mean."""
    reason: str | None
    """Why it waits. Null if it runs."""


class _LabReservation(TypedDict, total=False):
    node: str | None
    """In a lab: its node. Null for a new one on several nodes, whose `id` then has all their ids, with commas."""


class ReservationView(_LabReservation):
    id: int | str
    """Its id. In a lab it is text, such as `ws2:3`."""
    gpus: list[int]
    """The indices of its cards."""
    starts_at: Time[float]
    """When it starts. For a weekly one, that is its present or next occurrence."""
    ends_at: Time[float]
    """When that ends."""
    holder: str
    """Whom it is for, in words: a user, a group or `maintenance`."""
    user: str | None
    """The user that it is for, if any."""
    group: str | None
    """The Unix group that it is for, if any."""
    weekly: bool
    """It repeats each week."""
    ends_jobs: bool
    """It was made with `--end-jobs`, so it ends the jobs that are in its way."""
    reason: str | None
    """The text of its `--reason`."""


class Plan(TypedDict):
    now: Time[float]
    """The time of this answer."""
    reservations: list[ReservationView]
    """The present and coming reservations."""
    jobs: list[PlannedJob]
    """The jobs that run, and the next to start."""
    unplanned: int
    """How many other jobs have not ended, and are not in the plan."""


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
    dependency_failed: bool
    """From `retry`: it still cannot run, since a job that it comes after has failed."""
    stopped_early: bool
    """From `retry`: it had been stopped early, and so was left alone."""
    code_changed: bool
    """From `retry`: it now runs your current code, which differs from the code that it had."""
    edited: bool
    """From `edit`: it was changed. From `hold`: its hold has become an administrator's."""
    refused: str
    """From `release` and `retry`: why it was left as it is, if an administrator or a budget holds it."""
    warning: str
    """From `edit`: the reservations that the running job meets within its new time limit."""
    node: str
    """For a job whose id names its node, such as `ws2:7`: that node."""


class Change(_ChangeExtras):
    id: JobId
    """The job's id."""
    was: JobState
    """Its state before the command."""
    state: JobState | None
    """Its state now. Null if it is no longer stored."""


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
    stored_script: str | None  # the text that it last had, with or without a file
    has_sent_code: bool
    jobs: list[StoredCommand]


class Cleaned(TypedDict):
    removed: list[JobId]
    """The ids of the jobs that were removed, or with `--dry-run` would be."""
    kept: list[JobId]
    """The ids of those that were kept, since a group, another job or the cluster still needs them."""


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
