"""A job as the scheduler sees it, and the states it goes through."""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from gpuco.model.options import HEAD_ONLY, CommandOptions, RequestOptions
from gpuco.model.plain import Between, Count, Seconds
from gpuco.model.slurm import SlurmJob

JobState = Literal["queued", "held", "running", "done", "failed", "cancelled"]
KnownClass = Literal["compute", "memory", "light"]
JobClass = Literal["compute", "memory", "light", "unknown"]
Framework = Literal["jax", "tensorflow", "vllm"]  # those that take a share of whatever card they get

# A trial is meant to be cut short by its time limit. An experiment differs from the job's usual runs.
Purpose = Literal["work", "trial", "experiment"]

NEXT_STATES: dict[JobState, tuple[JobState, ...]] = {
    "queued": ("running", "held", "cancelled"),
    "held": ("queued", "cancelled"),
    "running": ("done", "failed", "cancelled", "queued", "held"),  # these two if it never began, or is to run again
    "done": ("queued",),  # these three by `retry`
    "failed": ("queued",),
    "cancelled": ("queued",),
}
WAITING_STATES: tuple[JobState, ...] = ("queued", "held")
OPEN_STATES: tuple[JobState, ...] = (*WAITING_STATES, "running")
ENDED_STATES: tuple[JobState, ...] = ("done", "failed", "cancelled")


@dataclass(frozen=True)
class Kind:
    """Identifies a group of jobs that are expected to behave alike."""

    user: str
    directory: str  # in a repository, that of the first checkout seen. A job runs in its command's directory.
    program: str
    script: str = ""

    @property
    def label(self) -> str:
        return (self.script or self.program).rpartition("/")[2]

    @property
    def title(self) -> str:
        """The script's name, or the program with its subcommand, as in `make train`."""
        is_script = "." in self.script or "/" in self.script
        return self.label if is_script else f"{self.program.rpartition('/')[2]} {self.script}".strip()

    @property
    def short_id(self) -> str:
        return _short_id(self.user, self.directory, self.program, self.script)


@functools.lru_cache(maxsize=4096)
def _short_id(*parts: str) -> str:
    return f"{zlib.crc32(ascii(parts).encode()):08x}"


@dataclass(frozen=True)
class CardChoice:
    """What a command picks by itself, whichever cards its job is given."""

    cards: tuple[str, ...] = ()  # indices, UUIDs or "all"
    count: Count = 0  # of the job's own
    in_container: bool = False


@dataclass(frozen=True)
class Request(RequestOptions):
    """The resources and scheduling options that the user asked for. The fields here are worked out from those."""

    gpus: int = 1  # on each node, for a job across nodes
    on: tuple[str, ...] = ()  # UUIDs of the cards to choose from; empty for any
    fraction: Annotated[float, Between(0.01, 1)] | None = None  # of one card
    purpose: Purpose = "work"
    fronted_at: Seconds = 0.0  # of its user's jobs of one priority, the last one moved to the front goes first
    attached: bool = False  # it runs in its user's terminal
    attached_remotely: bool = False  # that terminal is on another node, so it is started like any other job
    rank_s: Seconds | None = None  # of a pipeline's step: the more work comes after it, the less
    holds_up_gang: bool = False  # of a gang's part: another part holds its cards while this one waits
    requeue_at_reboot: bool = False
    time_set_by: Literal["user", "rule", "admin"] = "user"  # an administrator's limit may exceed the maximum
    is_shell: bool = False  # in a terminal, where it waits for commands
    is_worker: bool = False  # of an executor
    in_container: bool = False  # its work may be outside its tree of processes, so it neither shares nor is suspended
    card_choices: tuple[CardChoice, ...] = ()
    framework: Framework | None = None  # that its command or its code names
    stops_by_clock: bool = False  # its command or its code sets a time after which it stops training
    uses_services: tuple[int, ...] = ()  # the jobs that it came after once they were ready
    places_key: int = 0  # in a lab: equal for jobs that the same nodes can see
    lease_s: Seconds | None = None  # of a gang's part, in real time: it starts only on its cluster's order
    cut_off_after_s: Seconds | None = None  # likewise: it ends itself once another part has been silent this long
    run_id: Count = 0  # likewise: it tells the heartbeats of this run from those of others

    @property
    def is_gang(self) -> bool:
        """Whether it has several parts, which all start together."""
        return self.nodes > 1 or self.servers > 0

    @property
    def has_terminal(self) -> bool:
        return self.attached or self.attached_remotely

    @property
    def has_no_end(self) -> bool:
        """Whether it runs until it is stopped, so that no other run says how long it takes."""
        return self.is_service or (self.is_shell and not self.estimate_s)

    @property
    def required_nodes(self) -> tuple[str, ...]:
        """The nodes that it must have. It can choose among those of a list that is longer than it needs."""
        return self.nodelist if self.nodelist and len(self.nodelist) <= self.nodes else ()

    def may_run_on(self, node: str) -> bool:
        is_listed = not self.nodelist or node in self.nodelist or len(self.nodelist) < self.nodes
        return self.node in (None, node) and is_listed and node not in (self.exclude or ())

    @property
    def alone(self) -> Request:
        """The request for cards that it shares with no other job."""
        return replace(self, exclusive=True, fraction=None)

    @property
    def for_node(self) -> Request:
        """The request without the options that only the cluster handles."""
        own = replace(self, fronted_at=0.0, **HEAD_ONLY)
        # A part that shared its card would slow all the others.
        return replace(own, retries=0, exclusive=self.gpus > 0) if self.is_gang else own

    @property
    def for_server(self) -> Request:
        """The request of one of its parameter servers. Its runs say nothing about the workers'."""
        no_cards = replace(self.for_node, gpus=0, on=(), vram_mib=None, exclusive=False, mps=False, preemptible=False)
        return replace(no_cards, cpus=None, ram_mib=None, purpose="experiment")

    @property
    def declares_memory(self) -> bool:
        return bool(self.vram_mib or self.fraction)

    @property
    def cards(self) -> float:
        return self.fraction or self.gpus


@dataclass(frozen=True)
class Step:
    """The facts about a job that is a pipeline's step, mainly those that decide its node."""

    inputs_s: dict[str, float]  # by the id of the group that made it: the time to read it from another node
    home: str | None = None
    pull_s: float = 0.0  # the penalty for any node but `home`
    recipe: int = 0  # a digest of the step's needs and options


@dataclass(frozen=True)
class Job:
    """A field that an attempt's end changes belongs in `Carryover` too, or a cluster's job loses it between nodes."""

    id: int
    name: str
    kind: Kind
    submitted_at: float
    request: Request = Request()
    arguments: dict[str, str] = field(default_factory=dict)  # by name, without seeds
    fingerprint: str = ""  # of its script and config files
    inputs: dict[str, str] = field(default_factory=dict)  # digests of the scripts and configs that it names
    done_before_s: float = 0.0  # work that it checkpointed in earlier attempts
    group: int | None = None
    retries_used: int = 0
    step: Step | None = None
    origin: str | None = None  # the token of the hand-over that brought it from a cluster
    lab_id: int | None = None  # on a node: its id in the lab's queue, if it came from there
    shares_users_card: bool = False  # of such a job: the head counts no card for it, since it joins one of its user's
    waited_in_lab_s: float = 0.0  # of such a job: before it was handed over
    ended_for_s: float = 0.0  # between its ends and their retries
    public_name: str | None = None  # shown to other users, if its name was made from its arguments
    whole_run_s: float | None = None  # as its progress showed, before it was pre-empted
    # Of a run in slices: the most that its progress has shown as done at a time limit, and the least as left
    progress_at_limit: float | None = None
    left_at_limit: float | None = None
    bad_loss: str | None = None  # the evidence, if its last attempt ended on a loss that was not finite
    slices: int = 0  # in a row that have changed neither
    idle_before_s: float = 0.0  # for this long its cards had been idle when its last attempt reached its time limit
    set_by_admin: tuple[str, ...] = ()  # the fields of the options that its owner may no longer change
    has_made_way: bool = False  # of a service: it was stopped while idle, and now waits for room that no job wants

    @property
    def known_as(self) -> int | str:
        """The id by which users know it. That of a node's copy of a lab's job is the lab's."""
        return f"c{self.lab_id}" if self.lab_id and self.lab_id > 0 else self.id


@dataclass(frozen=True)
class Owner:
    """The ids of the job's user, as the kernel reported them when the job was submitted."""

    uid: int
    gid: int
    groups: tuple[int, ...]


@dataclass(frozen=True)
class MaskedCommand:
    """The parts of a command that listings and exports show, with its secrets masked."""

    argv: tuple[str, ...]
    parameters: dict[str, str]
    output: str | None = None


@dataclass(frozen=True)
class StandardInput:
    """What `submit` had on its standard input: the content, or else the path of a file that was too large for that."""

    digest: str
    content: str | None = None  # compressed, in hexadecimal
    path: str | None = None


@dataclass(frozen=True)
class KeptCode:
    """The snapshot that a job runs, in its user's store of code."""

    packs: tuple[str, ...]  # one for each repository or folder
    version: str  # equal for snapshots of the same code
    taken_at: float  # on the clock that dates files
    root: str  # the repository or folder of its directory
    problem: str | None = None  # why some of the code, or all, could not be kept
    is_sent: bool = False  # with `--host`, so the files under `root` are not its code, and may be older
    needs: tuple[str, ...] = ()  # on a lab's head, which cannot read packs: all that these are read from


@dataclass(frozen=True)
class LabCopy:
    """What a node keeps of the seals of a job that came from its lab."""

    key: str  # the same for every run of that job, and for no other
    edits: int  # how many it had had
    part: int
    nodes: int  # these three are of the whole job
    servers: int
    gpus: int


@dataclass(frozen=True)
class Typed:
    """What a submission said that its jobs' commands no longer show. `submit --like` starts from it."""

    argv: tuple[str, ...] = ()  # these three with their placeholders; a sweep of several commands has no `argv`
    name: str | None = None
    output: str | None = None
    own_variables: tuple[str, ...] = ()  # the names of those that --env has set
    unused_parameters: tuple[str, ...] = ()  # that reach the jobs only as variables


@dataclass(frozen=True)
class Command(CommandOptions):
    """The command to run, and its process settings. Bytes that are not UTF-8 are held as lone surrogates."""

    argv: tuple[str, ...]
    directory: str
    umask: int
    limits: dict[str, int]  # soft resource limits, by their names in `resource`
    cpus: tuple[int, ...]
    niceness: int
    program: str
    script: str
    files: dict[str, str]  # checksums of the script and of small files among the arguments, by path
    parameters: dict[str, str] = field(default_factory=dict)  # its parameter values in a sweep
    owner: Owner | None = None  # None: it runs as the agent's user
    code: KeptCode | None = None  # None: it runs the files as they are
    earlier_runs: tuple[tuple[float, float], ...] = ()  # of a cluster's job: when those ran that it comes after
    runs_elsewhere: int = 0  # of a cluster's job: how often its program had run before this hand-over
    git_commit: str | None = None  # at its submission
    submitted_wall_at: float | None = None  # on the clock that dates files
    slurm: SlurmJob | None = None
    stdin: StandardInput | None = None
    real_output: str | None = None  # absolute, with no symlink, and also for #SBATCH -o; empty for a device
    masked: MaskedCommand | None = None  # None if there is no secret in those parts
    typed: Typed = Typed()
    # On a lab's head the fields above are masked, and only these two say what runs.
    seal: str | None = None
    code_seal: str | None = None
    lab_copy: LabCopy | None = None

    @property
    def parameter_variables(self) -> dict[str, str]:
        """Its parameters, as variables.

        - `GPUCO_PARAM_*`: Its values in a sweep, such as `GPUCO_PARAM_lr`.
        """
        return {f"GPUCO_PARAM_{name}": value for name, value in self.parameters.items()}


def fingerprint_of(files: dict[str, str]) -> str:
    return " ".join(files.values())


EndCause = Literal[
    "exited",
    "time_limit",
    "cancelled",
    "cannot_start",
    "never_launched",
    "reboot",
    "unsupervised",
    "end_unknown",
    "preempted",
    "files_changed",
    "code_not_served",
    "terminal_gone",
    "not_restored",
    "requeued",
    "never_started",
    "lease_lapsed",
    "cut_off",
    "host_memory",
]
NEVER_RAN: tuple[EndCause, ...] = ("cannot_start", "code_not_served", "never_started")


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended."""

    cause: EndCause
    ended_at: float
    exit_code: int | None = None  # 128 + N after signal N, as in a shell
    signal: str | None = None
    detail: str = ""
    leftovers: int = 0  # processes that outlived the job's main one and were ended
    out_of_memory: bool = False  # its last error says that it ran out of GPU memory
    out_of_ram: bool = False  # or that it ran out of RAM
    lost_peer: bool = False  # or that another rank had gone
    device_error: bool = False  # or that CUDA could not use the card
    oom_killed: bool = False  # the kernel's OOM killer killed a process around the time that it ended
    oom_scope: Literal["job", "host"] | None = None  # whose memory had run out, if its cgroup shows that for sure
    reached_end: bool | None = None  # its count of the whole job, if it printed one that is not doubtful
    has_shown_work: bool = False  # it printed a metric, or progress beyond zero
    had_finite_loss: bool = False
    was_killed_saving: bool = False
    host_sleep_s: float = 0.0  # how long the machine slept
    held_s: float = 0.0  # how long a part held its cards before it was told to start
    # Of a part that has not finished well, and whose supervisor saw its end: the other parts that it did not tell
    silent_parts: tuple[int, ...] | None = None
    cpus: float | None = None  # the mean number of busy CPUs
    ram_mib: int | None = None  # at its peak
    framework: Framework | None = None


@dataclass(frozen=True)
class Progress:
    """The progress that a job has printed."""

    done: float
    total: float | None = None  # without one, `done` counts epochs
    loss: float | None = None
    scope: Literal["job", "part"] = "job"  # a part may be one epoch, or one phase among several
    likely_totals: tuple[Count, ...] = ()  # numbers of epochs that its command or its files name
    is_presumed: bool = False  # that the job ends at `total`, which is a setting, a round cap or an unnamed bar's
    eta_s: Seconds | None = None  # the time left that the program itself gives for the whole job
