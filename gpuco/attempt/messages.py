"""What an agent and a supervisor tell each other: first the spec, and then orders one way and facts the other.

A supervisor outlives an upgrade, so no key may be renamed. It loads this module only for its type checks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

from gpuco.attempt.verdict import Ending
from gpuco.model.activity import BadLoss, HostActivity, Silence
from gpuco.model.job import EndCause, Framework, Progress
from gpuco.model.plain import Between, Count, Metric, Seconds

Phase = Literal[
    "preparing",
    "holding",
    "running",
    "paused",
    "suspending",
    "suspended",
    "restoring",
    "saving",
    "stopping",
    "unsupervised",
    "ended",
]
Why = Literal["heat", EndCause]
LeasePhase = Literal["holding", "started", "kept"]


class SuspensionSpec(TypedDict):
    site: dict[str, Any]  # which CUDA to use
    gpu: str
    max_s: float
    move_timeout_s: float
    needs_trial: bool  # on a throwaway process
    trial_key: str | None  # under which the trial's result counts for the whole node


class MemoryGuardSpec(TypedDict):
    floor_mib: int
    gpu: str
    mock_folder: str | None  # whose jobs' memory counts as taken from the host's


class OptionalControlSpec(TypedDict, total=False):
    requeue_at_limit: bool
    waits_for_all: bool  # a task's: for every descendant, working or not, up to the time limit


class ControlSpec(OptionalControlSpec):
    """The part of the spec that decides when a job is signalled. Times are the agent's, which runs at `speed`."""

    speed: float
    time_limit_s: float | None
    grace_s: float
    checkpoint_s: float
    checkpoint_signal: str | None
    lease_s: float | None  # in real time, for a part of a job across nodes
    cut_off_after_s: float | None  # likewise
    slurm: dict[str, Any] | None
    suspension: SuspensionSpec | None


class OptionalSpec(TypedDict, total=False):
    # Of `model.job.Command`
    owner: dict[str, Any]
    output: str
    stdin: dict[str, str]
    progress_pattern: str
    code: dict[str, Any]
    git_commit: str
    submitted_wall_at: float
    # Of a job, and not of a notification or another task that runs as its user
    attempt: int
    run_id: int  # of a part, for its heartbeats
    batch_id: int
    port: int | None
    is_service: bool
    cpu_count: float | None  # that it was given
    prints_into_log: bool
    container: dict[str, Any]
    scope: dict[str, Any] | None
    output_path: str | None
    memory_guard: MemoryGuardSpec | None  # on a card with unified memory
    runs_before: int  # how often its program has run, on any node
    pipes_path: str  # the start of the names of its output's pipes; without it, the output goes straight to the log
    code_store: str  # these two go with `code`
    earlier_runs: list[list[float]]  # when the jobs ran that it comes after, on the clock that dates files
    changes_at_submission: dict[str, Any] | None
    required_fingerprint: str | None
    # Of a task
    only_records_changes: bool
    output_files: dict[str, str]  # it only writes the output of a job that has lost its supervisor


class Spec(ControlSpec, OptionalSpec):
    """The command to run. Its first keys are the fields of `model.job.Command`."""

    argv: list[str]
    directory: str
    umask: int
    limits: dict[str, int]
    cpus: list[int]
    niceness: int
    script: str
    files: dict[str, str]
    parameters: dict[str, str]
    environment: dict[str, str]
    needs_owner: bool
    log_limit_mib: int
    launched_uptime_s: float


class SuspendOrder(TypedDict):
    number: int  # each suspension is begun only once
    pid: int | None
    held_mib: int
    lease_s: float
    borrowers: list[int]  # the pids of the supervisors whose jobs have the card first


class Order(TypedDict, total=False):
    """One line to a supervisor. Each can be repeated, and none is a fact until the supervisor reports its phase."""

    stop_grace_s: float
    is_cancel: bool  # a person's word, and no rule's
    hard_grace_s: float | None  # a user's own, which no save outlasts
    card_pids: list[int]  # those of the job that NVML shows at work, once it goes on in the background; 0 for any
    checkpoint: str  # the signal, with `patience_s` until the job is stopped
    patience_s: float
    pause_s: float  # a lease, with `why`; 0 resumes
    why: Why
    suspend: SuspendOrder | None  # a lease; None restores
    time_limit_s: float | None
    order: str  # of its gang, with the `variables` for its start
    variables: dict[str, str]
    finished_parts: list[int]  # the ranks of its gang that have finished well
    say: str  # in its log
    read_stacks: bool


@dataclass(frozen=True)
class FileChange:
    digest: str
    changed_at: float
    is_tracked: bool


class Facts(TypedDict, total=False):
    """One line of a journal, or from a supervisor. Later lines add to earlier ones, and replace their values.

    A supervisor runs as the job's user, who can make it say anything, so the agent checks each against its type.
    """

    # Before the program starts
    supervisor: Count
    scope_problem: str | None
    files: dict[str, str]
    git_commit: str | None
    container_id_file: str
    output_files: dict[str, str]  # by the number of their stream
    temporary_paths: tuple[str, ...]  # until they are removed
    trial_key: str
    trial_problem: str | None  # how the driver failed to suspend and restore a throwaway process
    lease_phase: LeasePhase
    held_s: Seconds
    # By the job's own process, before its exec: without them, nothing has run
    pid: Count
    started_ticks: int
    # At each change of phase
    phase: Phase
    why: Why | None
    phase_uptime_s: Seconds  # when the next two were read
    worked_s: Seconds
    in_suspension_s: Seconds
    # While it runs
    unmet_limits: tuple[str, ...]
    uncommitted_files: tuple[str, ...]
    changed_files: tuple[str, ...]  # with a snapshot, those that it has read as they are now
    saved_copies: tuple[str, ...]  # of later versions of files, which it overwrote without having seen them
    diff: str
    container_id: str | None
    is_in_background: bool  # its main process has exited, and others are left
    has_begun_to_write: bool  # since it was told to save or to end, so it may take longer
    lacks_handler: bool  # for its checkpoint signal, when that was last due
    suspension_number: Count  # of the latest that was begun or refused
    suspension_pid: Count | None
    suspension_mib: Count
    suspension_problem: str | None  # why it was refused or has failed, or why its restore has to wait
    suspension_failed: bool  # the driver tried and failed; otherwise a check beforehand did
    watched_parts: tuple[Count, ...]  # the ranks whose end or silence would end this part
    ends_after_silence_s: Seconds  # these two are in real time, from the last word of one of those
    ends_after_farewell_s: Seconds
    stacks: str  # of its Python processes, or why they could not be read
    ports: tuple[Annotated[int, Between(1, 65535)], ...]  # these two are a service's
    why_not_ready: str | None
    # Too frequent for the journal, but for their last values
    progress: Progress | None
    metrics: dict[str, Metric | None]
    curves: dict[str, str]  # as `model.curve.parse_curve` takes them
    silence: Silence | None
    bad_loss: BadLoss | None
    host_activity: HostActivity
    # By the agent, where a full disk keeps a cancel out of the database
    cancel_grace_s: Seconds
    cancel_hard_grace_s: Seconds | None
    rule_ending: Ending  # the same, for an end by a rule
    # By the migration of an earlier release's journal
    cannot_report_pauses: bool
    has_fixed_limit: bool
    # Once the job and all its descendants have ended
    cause: EndCause
    ran_s: Seconds
    host_sleep_s: Seconds
    exit_code: Annotated[int, Between(0, 255)] | None
    signal: str | None
    detail: str
    leftovers: Count
    leftover_commands: str
    failed_leftover: str
    was_killed_saving: bool
    output_problem: str | None
    reached_end: bool | None
    has_shown_work: bool
    had_finite_loss: bool
    out_of_memory: bool
    out_of_ram: bool
    oom_killed: bool
    oom_scope: Literal["job", "host"] | None
    lost_peer: bool
    silent_parts: tuple[Count, ...]
    device_error: bool
    cpus: Annotated[float, Between(0, 1e5)] | None
    ram_mib: Count | None
    framework: Framework | None
    changes: dict[str, FileChange] | None
    written_into_snapshot: tuple[str, ...]  # from the supervisor of an earlier release
