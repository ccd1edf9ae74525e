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
    order: tuple[Count, ...] = ()  # equal cards are taken in this order
    profiles: dict[str, str] = field(default_factory=dict)  # GPU profile by index, for cards that match none by name
    visible_as: Literal["auto", "uuid"] = "auto"
    probe_cuda: bool = True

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
    active_pct: Percent = 5.0
    graphics_active_pct: Percent = 50.0  # higher, because a desktop is never fully idle
    run_beside: bool = False


@dataclass(frozen=True)
class JobSettings:
    grace_s: Seconds = 10.0
    cpu_slots: Annotated[int, Between(1, 100_000)] | None = None  # by default the CPU count, at least 4
    cpus: Annotated[float, Between(0.1)] | None = None  # the CPUs that jobs may use; by default all
    ram_mib: Annotated[int, Between(1)] | None = None  # by default all
    memory_floor_mib: Count | None = None  # of unified memory, which jobs must leave to the host
    checkpoint_s: Seconds = 120.0  # from the signal to checkpoint until SIGTERM
    live_code: bool = False  # jobs run their files as they are at their start, unless given --snapshot
    bind_numa: bool = True
    log_limit_mib: Annotated[int, Between(1)] = 10_240  # of one attempt
    start_timeout_s: Annotated[float, Between(0.1)] = 120.0  # real time, to access its directory and files
    default_time_s: TimeLimit | None = None
    max_time_s: TimeLimit | None = None
    default_ram_mib: Annotated[int, Between(1)] | None = None  # the --mem of a job that gives none
    scopes: bool = True  # under systemd, each job gets one
    enforce: bool = False  # its scope holds a job to its memory, CPUs and cards
    devices: tuple[str, ...] = ()  # what else a job may then open, as systemd's DeviceAllow takes them

    def floor_mib(self, capacity_mib: int) -> int:
        """Return what jobs must leave of unified memory of this size. A small board could not spare the usual."""
        return min(3072, capacity_mib // 6) if self.memory_floor_mib is None else self.memory_floor_mib


@dataclass(frozen=True)
class IdleSettings:
    """Settings for jobs whose cards are idle."""

    warn_after_s: TimeLimit | None = None
    end_after_s: TimeLimit | None = None
    count_stalled: bool = False  # a stalled job is idle even while its cards spin
    count_any_card: bool = False  # a job is idle while any one of its cards is, and not only while all are

    @property
    def warning_s(self) -> float | None:
        """No job is ended without a warning."""
        return self.warn_after_s or (self.end_after_s and self.end_after_s / 2)


@dataclass(frozen=True)
class UserLimits:
    max_gpus: Count | None = None  # these three at one time
    max_cpus: Annotated[float, Between(0.1)] | None = None
    max_ram_mib: Annotated[int, Between(1)] | None = None
    max_running: Count | None = None
    max_queued: Count | None = None
    monthly_gpu_hours: GpuHours | None = None
    default_project: str | None = None
    require_project: bool | None = None
    barred: bool | None = None


@dataclass(frozen=True)
class OwnLimits(UserLimits):
    """The limits of one user, or of each member of a Unix group. Everyone's values of these keys are in [jobs]."""

    default_time_s: TimeLimit | None = None
    max_time_s: TimeLimit | None = None
    default_ram_mib: Annotated[int, Between(1)] | None = None


@dataclass(frozen=True)
class UserSettings(UserLimits):
    """Settings for an agent that serves all users. The inherited limits are the default for each user."""

    admin_group: str | None = None
    submit_group: str | None = None
    fair_share: bool = True
    half_life_s: Annotated[float, Between(1)] = 86_400.0
    share_cards: bool = False
    limits: dict[str, OwnLimits] = field(default_factory=dict)  # by user
    groups: dict[str, OwnLimits] = field(default_factory=dict)  # by Unix group

    @property
    def own_tables(self) -> dict[str, OwnLimits]:
        """The tables for single users and for groups, by their keys."""
        by_name = {"limits": self.limits, "groups": self.groups}
        return {f"users.{kind}.{name}": table for kind, tables in by_name.items() for name, table in tables.items()}


@dataclass(frozen=True)
class Project:
    """What jobs can be charged to. With no users and no group, anyone may use it."""

    users: tuple[str, ...] = ()
    group: str | None = None
    monthly_gpu_hours: GpuHours | None = None


@dataclass(frozen=True)
class AccountSettings:
    over_budget: Literal["last", "wait"] = "last"


@dataclass(frozen=True)
class NotifySettings:
    """Each is a line of shell, a URL, or @ and the path of a file of URLs."""

    jobs: str | None = None  # for a job that has no --notify, and for warnings; it runs as the job's user
    admin: str | None = None  # for the node's faults; it runs as the agent's user


@dataclass(frozen=True)
class HistorySettings:
    """Settings for when ended jobs and their logs are removed."""

    keep_jobs: Annotated[int, Between(1)] = 1_000_000
    keep_days: Annotated[float, Between(0.01)] | None = None

    @property
    def keep_s(self) -> float | None:
        return self.keep_days and self.keep_days * 86_400


@dataclass(frozen=True)
class MetricsSettings:
    file: str | None = None
    interval_s: Annotated[float, Between(1, 3600)] = 15.0


@dataclass(frozen=True)
class SharingSettings:
    enabled: bool = True
    margin: Annotated[float, Between(0, 10)] = 0.1  # on each job's memory
    long_margin: Annotated[float, Between(0, 10)] = 0.25
    long_s: Seconds = 3600.0
    service_idle_s: Seconds = 300.0  # after which a --service --preemptible job makes way


@dataclass(frozen=True)
class SuspensionSettings:
    max_s: Annotated[float, Between(1)] = 43_200.0  # at a stretch; a job then runs undisturbed for as long
    min_run_s: Seconds = 60.0  # between two suspensions, and at least ten times what the moves take
    move_timeout_s: Annotated[float, Between(0.1)] = 300.0  # real time, for the driver to move a job's memory


@dataclass(frozen=True)
class PowerSettings:
    budget_w: BudgetWatts | None = None  # for all cards together
    hold_while_stopped: bool = True  # an agent that stops under running jobs leaves the budget's limits in place


@dataclass(frozen=True)
class Rack:
    """Nodes on one switch, whose traffic to all other nodes shares one link."""

    nodes: tuple[str, ...]
    uplink_gbit_s: Gigabits


@dataclass(frozen=True)
class ClusterSettings:
    """Settings for a cluster's head. Its times are real ones."""

    link_gbit_s: Gigabits = 1.0  # of a node that is neither listed nor measured
    links_gbit_s: dict[str, Gigabits] = field(default_factory=dict)  # by node
    racks: dict[str, Rack] = field(default_factory=dict)
    lease_s: Annotated[float, Between(3, 3600)] = 30.0  # a part that hears nothing for this long frees its cards
    hold_s: TimeLimit = 120.0  # at a job's first try, its parts hold their cards this long for each other
    lost_after_s: TimeLimit = 60.0  # a job across nodes fails once one of its parts has been cut off this long


@dataclass(frozen=True)
class MockProcess:
    """Steady use of a card by something that is not a mock job."""

    name: str | None = None  # without one, NVML lists no process for it
    used_mib: Count = 0
    utilization_pct: Percent = 0.0
    draws: bool = False


@dataclass(frozen=True)
class MockCard:
    profile: str = "titan-v"
    airflow: Annotated[float, Between(0.1, 10)] = 1.0  # with less, the card runs hotter
    heats: dict[str, Share] | None = None  # by index: the share of its power that warms that card
    mig_instances: Annotated[int, Between(0, 7)] = 0
    exclusive_process: bool = False
    keeps_mib: Count = 0  # stays in use, with no process, once a job has run
    processes: tuple[MockProcess, ...] = ()
    lacks: tuple[Sensor, ...] = ()
    errors: dict[str, Count] = field(default_factory=dict)  # NVML error code, by call name or "*"


@dataclass(frozen=True)
class MockSettings:
    gpus: Annotated[int, Between(1, 64)] = 2  # unless `cards` lists them
    contention: Annotated[float, Between(0, 10)] = 1.0  # 1 is the study's; 0 is none
    may_set_power_limit: bool = True
    persistence_mode: bool = True
    driver_version: str = "595 (mock)"
    mps: bool = False  # every mock job is a client of an MPS server
    foreign_pids: bool = False  # NVML shows the pids of another namespace
    libcuda: str | None = None  # the path of a stand-in library, in place of the mock's own
    machine: str | None = None  # agents with the same name here share the cards' locks, as on one machine
    cards: tuple[MockCard, ...] = ()

    def with_count(self, count: int) -> MockSettings:
        return replace(self, cards=(*self.cards, *[MockCard()] * count)[:count])


@dataclass(frozen=True)
class Config:
    policy: str = "balanced"
    backend: Backend = "nvml"
    sample_interval_s: Annotated[float, Between(0.1, 10)] = 1.0
    enable_linger: bool = True  # where a logout would harm jobs; the agent then leaves the login session too
    gpus: GpuSettings = GpuSettings()
    outside: OutsideSettings = OutsideSettings()
    jobs: JobSettings = JobSettings()
    sharing: SharingSettings = SharingSettings()
    servers: dict[str, Server] = field(default_factory=dict)
    suspension: SuspensionSettings = SuspensionSettings()
    power: PowerSettings = PowerSettings()
    users: UserSettings = UserSettings()
    idle: IdleSettings = IdleSettings()
    projects: dict[str, Project] = field(default_factory=dict)
    accounts: AccountSettings = AccountSettings()
    notify: NotifySettings = NotifySettings()
    history: HistorySettings = HistorySettings()
    metrics: MetricsSettings = MetricsSettings()
    cluster: ClusterSettings = ClusterSettings()
    mock: MockSettings = MockSettings()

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
