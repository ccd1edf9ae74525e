"""The keys of config.toml."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from gpuco.model.plain import Between, Count, Percent, Seconds, Share
from gpuco.model.server import Server, server_problems

TimeLimit = Annotated[float, Between(1)]
GpuHours = Annotated[float, Between(0)]
BudgetWatts = Annotated[float, Between(1, 1_000_000)]
Gigabits = Annotated[float, Between(0.001, 100_000)]
Backend = Literal["nvml", "mock", "replay"]
Sensor = Literal[
    "temperature",
    "thresholds",
    "power",
    "power_limit",
    "clock",
    "clock_reasons",
    "fan",
    "utilization",
    "memory",
    "processes",
    "process_utilization",
    "counters",
    "topology",
]


@dataclass(frozen=True)
class GpuSettings:
    exclude: tuple[Count, ...] = ()
    """Indices of the cards that gpuco does not use. They show as `drained`."""
    order: tuple[Count, ...] = ()
    """The order in which equal cards are taken, such as `[3, 2]`."""
    profiles: dict[str, str] = field(default_factory=dict)
    """A [GPU profile](gpu-profiles.md) for each index, such as `{ 0 = "desk" }`, for cards whose name and UUID match no
    profile."""
    visible_as: Literal["auto", "uuid"] = "auto"
    """How a job's cards are named to it. `"uuid"` always gives UUIDs, which some launchers cannot read."""
    probe_cuda: bool = True
    """[Try CUDA](../troubleshooting.md#my-job-does-not-start) at start-up, and before blaming a card."""

    def problems(self, indices: Iterable[int]) -> list[str]:
        """Return a warning for each unknown GPU index. It is not an error: a card can be missing after a reboot."""
        present = sorted(indices)
        return [
            f"gpus.{key}: there is no GPU {index}. This node has: {', '.join(map(str, present))}."
            for key, named in (("exclude", self.exclude), ("order", self.order))
            for index in named
            if index not in present
        ]


@dataclass(frozen=True)
class OutsideSettings:
    """Settings for GPU processes that gpuco did not start."""

    small_mib: Count = 1024
    """Such a process keeps jobs off its card if it holds this much memory."""
    active_pct: Percent = 5.0
    """It also keeps jobs off if its utilisation is this high."""
    graphics_active_pct: Percent = 50.0
    """The same for a graphics process. It is higher, because a desktop is never fully idle."""
    run_beside: bool = False
    """Start jobs beside such processes anyway."""


@dataclass(frozen=True)
class JobSettings:
    grace_s: Seconds = 10.0
    """The time from SIGTERM to SIGKILL, unless [a save is still writing](../how-to/long-jobs.md)."""
    cpu_slots: Annotated[int, Between(1, 100_000)] | None = None
    """How many `--gpus 0` jobs run at once. If not set, the number of CPUs, and at least 4."""
    cpus: Annotated[float, Between(0.1)] | None = None
    """The CPUs that all jobs together may use. If not set, all."""
    ram_mib: Annotated[int, Between(1)] | None = None
    """The RAM that all jobs together may use. If not set, all."""
    memory_floor_mib: Count | None = None
    """The [unified memory](../troubleshooting.md#my-job-failed-but-works-by-hand) that jobs must leave to the host. If
    not set, 3072, or a sixth of the memory if that is less."""
    checkpoint_s: Seconds = 120.0
    """The time from the checkpoint signal to SIGTERM, for a pre-emption or before a time limit."""
    live_code: bool = False
    """Jobs run [your files as they are then](../concepts/code.md#which-code-runs-again), unless they have
    `--snapshot`."""
    bind_numa: bool = True
    """Bind a job to the CPUs near its card."""
    log_limit_mib: Annotated[int, Between(1)] = 10_240
    """When the log of one attempt grows past this size, its middle is cut out. `--output` stays whole."""
    start_timeout_s: Annotated[float, Between(0.1)] = 120.0
    """How long a starting job may wait for access to its directory and files, in real time."""
    default_time_s: TimeLimit | None = None
    """The [time limit](../how-to/rules.md) of a job that gives none."""
    max_time_s: TimeLimit | None = None
    """The longest time limit that a job may have."""
    default_ram_mib: Annotated[int, Between(1)] | None = None
    """The [`--mem` of a job that gives none](../how-to/rules.md)."""
    scopes: bool = True
    """Under systemd, give each job [a scope of its own](../how-to/rules.md)."""
    enforce: bool = False
    """The scope holds a job to its memory, CPUs and cards. This needs `scopes`."""
    devices: tuple[str, ...] = ()
    """Other devices that a job may then open, in the form of systemd's DeviceAllow, such as `"/dev/kvm"`."""

    def floor_mib(self, capacity_mib: int) -> int:
        """Return what jobs must leave of unified memory of this size. A small board could not spare the usual."""
        return min(3072, capacity_mib // 6) if self.memory_floor_mib is None else self.memory_floor_mib


@dataclass(frozen=True)
class IdleSettings:
    """Settings for jobs whose cards are idle."""

    warn_after_s: TimeLimit | None = None
    """Warn a job once its cards have been idle this long. It must be less than `end_after_s`. If only that is set, the
    warning comes after half of it."""
    end_after_s: TimeLimit | None = None
    """End a job once its cards have been idle this long."""
    count_stalled: bool = False
    """Count a [stalled](../concepts/watching.md#stalled) job as idle, also while its cards look busy."""
    count_any_card: bool = False
    """Count a job as idle while any one of its cards is, and not only while all are."""

    @property
    def warning_s(self) -> float | None:
        """No job is ended without a warning."""
        return self.warn_after_s or (self.end_after_s and self.end_after_s / 2)


@dataclass(frozen=True)
class UserLimits:
    max_gpus: Count | None = None
    """The most cards that a user may have at one time."""
    max_cpus: Annotated[float, Between(0.1)] | None = None
    """The most CPUs that a user's jobs may have at one time."""
    max_ram_mib: Annotated[int, Between(1)] | None = None
    """The most RAM that a user's jobs may have at one time."""
    max_running: Count | None = None
    """The most jobs that a user may run at one time."""
    max_queued: Count | None = None
    """The most jobs that a user may have waiting."""
    monthly_gpu_hours: GpuHours | None = None
    """A user's [budget](../how-to/rules.md#see-who-used-what) of GPU hours for each month."""
    default_project: str | None = None
    """The project of a job that names none."""
    require_project: bool | None = None
    """Refuse a job that has no project. If not set, it is off."""
    barred: bool | None = None
    """The user may run no job. If not set, it is off."""


@dataclass(frozen=True)
class OwnLimits(UserLimits):
    """The limits of one user, or of each member of a Unix group. Everyone's values of these keys are in [jobs]."""

    default_time_s: TimeLimit | None = None
    """In place of `jobs.default_time_s`."""
    max_time_s: TimeLimit | None = None
    """In place of `jobs.max_time_s`."""
    default_ram_mib: Annotated[int, Between(1)] | None = None
    """In place of `jobs.default_ram_mib`."""


@dataclass(frozen=True)
class UserSettings(UserLimits):
    """Settings for an agent that serves all users. The inherited limits are the default for each user."""

    admin_group: str | None = None
    """The Unix group whose members [are administrators](../concepts/users.md)."""
    submit_group: str | None = None
    """The Unix group whose members may submit jobs, besides administrators. If not set, anyone may."""
    fair_share: bool = True
    """A user's use of cards moves their jobs back in the queue."""
    half_life_s: Annotated[float, Between(1)] = 86_400.0
    """For fair share: past use counts half as much after this time."""
    share_cards: bool = False
    """Let two users' jobs share a card."""
    limits: dict[str, OwnLimits] = field(default_factory=dict)
    """The limits of one user. They come before those of the user's groups, and those in `[users]`."""
    groups: dict[str, OwnLimits] = field(default_factory=dict)
    """The limits of each member of a Unix group. Of several groups, the strictest counts."""

    @property
    def own_tables(self) -> dict[str, OwnLimits]:
        """The tables for single users and for groups, by their keys."""
        by_name = {"limits": self.limits, "groups": self.groups}
        return {f"users.{kind}.{name}": table for kind, tables in by_name.items() for name, table in tables.items()}


@dataclass(frozen=True)
class Project:
    """What jobs can be charged to. With no users and no group, anyone may use it."""

    users: tuple[str, ...] = ()
    """The users who may charge jobs to it. With no users and no group, anyone may."""
    group: str | None = None
    """A Unix group whose members may too."""
    monthly_gpu_hours: GpuHours | None = None
    """Its budget of GPU hours for each month."""


@dataclass(frozen=True)
class AccountSettings:
    over_budget: Literal["last", "wait"] = "last"
    """Once a budget is used up, its jobs go last in the queue (`"last"`), or wait for the next month (`"wait"`)."""


@dataclass(frozen=True)
class NotifySettings:
    """Each is a line of shell, a URL, or @ and the path of a file of URLs."""

    jobs: str | None = None
    """For a job that has no `--notify`, and for warnings. It runs as the job's user."""
    admin: str | None = None
    """For the node's faults. It runs as the agent's user."""


@dataclass(frozen=True)
class HistorySettings:
    """Settings for when ended jobs and their logs are removed."""

    keep_jobs: Annotated[int, Between(1)] = 1_000_000
    """How many ended jobs are kept. Older ones are removed, with their logs."""
    keep_days: Annotated[float, Between(0.01)] | None = None
    """Ended jobs are removed after this many days. It also limits how long the cards' readings are kept."""

    @property
    def keep_s(self) -> float | None:
        return self.keep_days and self.keep_days * 86_400


@dataclass(frozen=True)
class MetricsSettings:
    file: str | None = None
    """The file that the agent writes them to."""
    interval_s: Annotated[float, Between(1, 3600)] = 15.0
    """How often that file is written."""


@dataclass(frozen=True)
class SharingSettings:
    enabled: bool = True
    """Let jobs share a card."""
    margin: Annotated[float, Between(0, 10)] = 0.1
    """The safety margin on each job's memory, as a share of its declared size or of the peak of equal runs."""
    long_margin: Annotated[float, Between(0, 10)] = 0.25
    """The same for a long job."""
    long_s: Seconds = 3600.0
    """A job that takes longer than this counts as long."""
    service_idle_s: Seconds = 300.0
    """How long a `--service --preemptible` job must have been idle before it is stopped for a waiting job."""


@dataclass(frozen=True)
class SuspensionSettings:
    max_s: Annotated[float, Between(1)] = 43_200.0
    """How long one suspension may last. The job then runs undisturbed for as long."""
    min_run_s: Seconds = 60.0
    """The least time between two suspensions. It is never less than ten times what the moves of memory take."""
    move_timeout_s: Annotated[float, Between(0.1)] = 300.0
    """How long the driver may take to suspend or to restore a job, in real time."""


@dataclass(frozen=True)
class PowerSettings:
    budget_w: BudgetWatts | None = None
    """The most that all cards together may draw."""
    hold_while_stopped: bool = True
    """If the agent stops while jobs run, it leaves the budget's power limits in place."""


@dataclass(frozen=True)
class Rack:
    """Nodes on one switch, whose traffic to all other nodes shares one link."""

    nodes: tuple[str, ...]
    """The names of its nodes. A node can be in only one rack."""
    uplink_gbit_s: Gigabits
    """The speed of the link that they share."""


@dataclass(frozen=True)
class ClusterSettings:
    """Settings for a cluster's head. Its times are real ones."""

    link_gbit_s: Gigabits = 1.0
    """The speed of a node's [link](../concepts/clusters.md#jobs-across-nodes), if that is neither listed nor
    measured."""
    links_gbit_s: dict[str, Gigabits] = field(default_factory=dict)
    """The speed of each node's link, by the node's name."""
    racks: dict[str, Rack] = field(default_factory=dict)
    """Nodes on one switch, whose traffic to all other nodes shares one link."""
    lease_s: Annotated[float, Between(3, 3600)] = 30.0
    """A part of a [job across nodes](../concepts/clusters.md#jobs-across-nodes) frees its cards if it hears nothing for
    this long."""
    hold_s: TimeLimit = 120.0
    """At such a job's first try, its parts hold their cards this long for each other."""
    lost_after_s: TimeLimit = 60.0
    """Such a job fails once one of its parts has been cut off this long."""


@dataclass(frozen=True)
class MockProcess:
    """Steady use of a card by something that is not a mock job."""

    name: str | None = None
    """The name of its process. Without one, NVML lists no process for it."""
    used_mib: Count = 0
    """The memory that it holds."""
    utilization_pct: Percent = 0.0
    """How busy it keeps the card."""
    draws: bool = False
    """It is a graphics process, such as a desktop."""


@dataclass(frozen=True)
class MockCard:
    profile: str = "titan-v"
    """The name of its [GPU profile](gpu-profiles.md)."""
    airflow: Annotated[float, Between(0.1, 10)] = 1.0
    """With less than 1, the card runs hotter."""
    heats: dict[str, Share] | None = None
    """By the index of another card: the share of this card's power that warms that one."""
    mig_instances: Annotated[int, Between(0, 7)] = 0
    """How many MIG instances it has."""
    exclusive_process: bool = False
    """It is in exclusive-process mode."""
    keeps_mib: Count = 0
    """Memory that stays in use, with no process, once a job has run."""
    processes: tuple[MockProcess, ...] = ()
    """Steady use of the card by something that is not a mock job."""
    lacks: tuple[Sensor, ...] = ()
    """The sensors that it does not have."""
    errors: dict[str, Count] = field(default_factory=dict)
    """The NVML error code that a call gives, by the call's name, or by `"*"` for all calls."""


@dataclass(frozen=True)
class MockSettings:
    gpus: Annotated[int, Between(1, 64)] = 2
    """The number of cards, unless `cards` lists them."""
    contention: Annotated[float, Between(0, 10)] = 1.0
    """How much jobs on different cards slow each other. 1 is as in the study, and 0 is not at all."""
    may_set_power_limit: bool = True
    """gpuco has the right to set power limits."""
    persistence_mode: bool = True
    """The cards are in persistence mode."""
    driver_version: str = "595 (mock)"
    """The version that the driver reports."""
    mps: bool = False
    """Every mock job is a client of an MPS server."""
    foreign_pids: bool = False
    """NVML shows the pids of another namespace, as it does for an agent in a container."""
    libcuda: str | None = None
    """The path of a library to use in place of the mock's own `libcuda`."""
    machine: str | None = None
    """Agents with the same name here lock their cards against each other, as on one machine."""
    cards: tuple[MockCard, ...] = ()
    """One table for each card."""

    def with_count(self, count: int) -> MockSettings:
        return replace(self, cards=(*self.cards, *[MockCard()] * count)[:count])


@dataclass(frozen=True)
class Config:
    policy: str = "balanced"
    """The name of a [policy](policy.md), or the path of a `.toml` file."""
    backend: Backend = "nvml"
    """`"nvml"` is for real cards, `"mock"` for [simulated ones](mock.md), and `"replay"` for a log, which `gpuco
    agent --log` names."""
    sample_interval_s: Annotated[float, Between(0.1, 10)] = 1.0
    """How often the cards are read."""
    enable_linger: bool = True
    """Make jobs [survive a logout](../troubleshooting.md#jobs-end-when-i-log-out), where that would harm them. gpuco
    turns on lingering, and the agent leaves the login session."""
    gpus: GpuSettings = GpuSettings()
    """Which cards gpuco uses, and how."""
    outside: OutsideSettings = OutsideSettings()
    """Processes on a card that gpuco did not start."""
    jobs: JobSettings = JobSettings()
    """How jobs are started, limited and ended."""
    sharing: SharingSettings = SharingSettings()
    """When jobs [share a card](../concepts/sharing.md)."""
    servers: dict[str, Server] = field(default_factory=dict)
    """A [server outside gpuco](../how-to/llm-server.md), whose cards jobs may borrow while it is idle."""
    suspension: SuspensionSettings = SuspensionSettings()
    """The limits of [suspension](../how-to/long-jobs.md#let-short-jobs-go-first)."""
    power: PowerSettings = PowerSettings()
    """A [power budget](../how-to/power.md#stay-within-a-circuit) for the node."""
    users: UserSettings = UserSettings()
    """For a system agent. Its [limits](../how-to/rules.md) apply to each user."""
    idle: IdleSettings = IdleSettings()
    """What happens to a job whose [cards are idle](../how-to/rules.md)."""
    projects: dict[str, Project] = field(default_factory=dict)
    """A project that jobs can be [charged to](../how-to/rules.md#see-who-used-what)."""
    accounts: AccountSettings = AccountSettings()
    """How monthly budgets are applied."""
    notify: NotifySettings = NotifySettings()
    """Where [notifications](../how-to/shared-server.md#be-told-of-faults) go. Each key is a line of shell, a URL, or
    `@` and the path of a file of URLs."""
    history: HistorySettings = HistorySettings()
    """When ended jobs are removed."""
    metrics: MetricsSettings = MetricsSettings()
    """[Metrics](prometheus.md) for Prometheus."""
    cluster: ClusterSettings = ClusterSettings()
    """For the head of a [cluster](../concepts/clusters.md). Its times are real time."""
    mock: MockSettings = MockSettings()
    """The cards of [the mock](mock.md)."""

    @property
    def has_budgets(self) -> bool:
        holders: list[UserLimits | Project] = [self.users, *self.users.own_tables.values(), *self.projects.values()]
        return any(each.monthly_gpu_hours is not None for each in holders)

    def contradictions(self) -> Iterator[str]:
        """Yield what is wrong with the rules, each with its key and its remedy."""
        of_jobs: dict[str, JobSettings | OwnLimits] = {"jobs": self.jobs, **self.users.own_tables}
        for key, limits in of_jobs.items():
            if (limits.default_time_s or 0) > (max_s := limits.max_time_s or self.jobs.max_time_s or math.inf):
                yield f"{key}.default_time_s is more than the max_time_s of {max_s:g}. Lower it, or raise that."
        of_users: dict[str, UserLimits] = {"users": self.users, **self.users.own_tables}
        for key, table in of_users.items():
            if (project := table.default_project) is not None and project not in self.projects:
                yield f"{key}.default_project: there is no project {project[:80]!r}. Add a table for it in [projects]."
            if table.require_project and not self.projects:
                yield f"{key}.require_project would refuse every job, since there is no project. Add [projects.NAME]."
        if (self.idle.warn_after_s or 0) >= (self.idle.end_after_s or math.inf):
            yield "idle.warn_after_s must be less than idle.end_after_s, so that users are warned first. Lower it."
        if self.jobs.enforce and not self.jobs.scopes:
            yield "jobs.enforce needs the scopes that jobs.scopes turns off. Remove one or the other."
        for name in (name for name in self.projects if not re.fullmatch(r"\w[\w.+-]{0,63}", name)):
            yield f"projects.{name[:80]!r} cannot name a project. Use up to 64 letters, digits, and . + - _"
        for device in (each for each in self.jobs.devices if not re.fullmatch(r"(/dev/|char-|block-)[!-~]+", each)):
            yield f'jobs.devices: {device[:80]!r} is no device. Write a path such as "/dev/kvm", or "char-drm".'
        racked = Counter(node for rack in self.cluster.racks.values() for node in set(rack.nodes))
        for node in (node for node, racks in racked.items() if racks > 1):
            yield f"cluster.racks: {node[:80]!r} is in several racks. Leave it in one."
        for key in (key for key, line in vars(self.notify).items() if "\0" in (line or "")):
            yield f"notify.{key} has a NUL character. Remove it."
        yield from server_problems(self.servers)

    def for_simulation(self) -> Config:
        """Return the scheduling settings only, without those that describe this machine's cards and CPUs."""
        users = UserSettings(fair_share=self.users.fair_share, half_life_s=self.users.half_life_s, share_cards=True)
        return Config(sharing=self.sharing, suspension=self.suspension, users=users)
