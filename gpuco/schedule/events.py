"""The events that the driver reports to the core."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gpuco.attempt.phases import Status
from gpuco.attempt.state import AttemptState
from gpuco.attempt.verdict import Ending
from gpuco.learn.tree import RunTimeTree
from gpuco.learn.usage import Meter
from gpuco.model.activity import BadLoss, HostActivity, Silence
from gpuco.model.advance_reservation import Window
from gpuco.model.config import Config
from gpuco.model.gpu import Drain, Fault, GpuInfo, GpuSample, ProbeResult
from gpuco.model.job import Job, Kind, Outcome, Progress
from gpuco.model.policy import Policy
from gpuco.model.profile import Run, ThermalModel
from gpuco.model.server import LoanPhase
from gpuco.schedule.state.accounts import Account, SavedSpans
from gpuco.schedule.state.lab import RestOfLab
from gpuco.schedule.state.node import Conditions
from gpuco.schedule.state.saved import SavedSchedule


class Event:
    """Something that has happened. `Core.apply` matches on its class."""


@dataclass(frozen=True)
class Discovered(Event):
    """The node's cards were listed. Each event has all of them."""

    gpus: tuple[GpuInfo, ...]
    gone: tuple[tuple[str, str], ...] = ()  # the UUIDs and names of the last agent's boards that are not there


@dataclass(frozen=True)
class Sampled(Event):
    samples: tuple[GpuSample, ...]


@dataclass(frozen=True)
class Submitted(Event):
    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class Withdrawn(Event):
    """These jobs must no longer be started, if they are waiting."""

    job_ids: tuple[int, ...]


@dataclass(frozen=True)
class Adopted(Event):
    """The agent has taken over a job that an earlier agent started."""

    job: Job
    gpus: tuple[str, ...]
    started_at: float
    meter: Meter
    state: AttemptState = AttemptState()
    was_overdue: bool = False


@dataclass(frozen=True)
class Restored(Event):
    """The saved scheduling state was loaded. It comes after the `Adopted` events."""

    schedule: SavedSchedule
    spans: SavedSpans = SavedSpans()


@dataclass(frozen=True)
class Launched(Event):
    """The job runs with files that have this fingerprint."""

    job_id: int
    fingerprint: str


@dataclass(frozen=True)
class Exited(Event):
    job_id: int
    outcome: Outcome


@dataclass(frozen=True)
class EndRequested(Event):
    """A user, or the cluster whose parts they are, has asked for these running jobs to end."""

    job_ids: tuple[int, ...]
    ending: Ending


@dataclass(frozen=True)
class WorkersLeaving(Event):
    """These workers of executors will end after their current calls, so that a waiting job can start."""

    worker_ids: tuple[int, ...]
    for_job: int


@dataclass(frozen=True)
class ProfileEdited(Event):
    kind: Kind
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class KindsRenamed(Event):
    """What has been learned of each of these kinds now counts for another."""

    renames: dict[Kind, Kind]


@dataclass(frozen=True)
class ThermalFitted(Event):
    uuid: str
    model: ThermalModel
    error_c: float


@dataclass(frozen=True)
class TreeFitted(Event):
    tree: RunTimeTree


@dataclass(frozen=True)
class Progressed(Event):
    job_id: int
    progress: Progress


@dataclass(frozen=True)
class Observed(Event):
    """What a supervisor now sees of its job's health."""

    job_id: int
    silence: Silence | None = None
    bad_loss: BadLoss | None = None
    host: HostActivity | None = None


@dataclass(frozen=True)
class PartsObserved(Event):
    """This job is a part of one across nodes, and its cluster has seen all their warnings."""

    job_id: int
    have_all_stalled: bool


@dataclass(frozen=True)
class Reported(Event):
    """A supervisor's latest word on its job. It may have been through other phases since the last."""

    job_id: int
    status: Status
    lacks_handler: bool = False  # for its checkpoint signal, which was therefore not sent
    reports_pauses: bool = True
    suspension: int = 0  # the number of the latest that was begun or refused
    problem: str | None = None  # why that was refused or has failed, or why its restore has to wait
    has_failed: bool = False  # the driver tried and failed; otherwise a check beforehand did


@dataclass(frozen=True)
class Probed(Event):
    uuid: str | None  # None: only the host was tried
    result: ProbeResult


@dataclass(frozen=True)
class LoanReported(Event):
    """The loan of an outside server's cards is in this phase. An agent also reports the loans that it inherits.

    With a problem, "restoring" means that a command has failed and the server is still to be brought back.
    """

    name: str
    phase: LoanPhase
    gpus: tuple[str, ...]
    problem: str | None = None
    held_mib: int = 0  # by the server, before the loan


@dataclass(frozen=True)
class Edited(Event):
    """A running job's name, priority, estimate or time limit was changed."""

    job: Job


@dataclass(frozen=True)
class PowerLimitRefused(Event):
    uuid: str
    problem: str
    may_pass: bool = False  # the driver was not asked, as on a full disk


@dataclass(frozen=True)
class PowerLimitInherited(Event):
    """The card still has a limit that an earlier agent gave it."""

    uuid: str
    usual_w: float
    limit_w: float


@dataclass(frozen=True)
class CoolingAccepted(Event):
    """An administrator has said that the cooling of these cards is as it should be."""

    uuids: tuple[str, ...]


@dataclass(frozen=True)
class DrainChanged(Event):
    drain: Drain


@dataclass(frozen=True)
class ReservationsChanged(Event):
    windows: tuple[Window, ...]


@dataclass(frozen=True)
class MembersChanged(Event):
    members: Mapping[str, frozenset[str]]  # by Unix group


@dataclass(frozen=True)
class LabChanged(Event):
    lab: RestOfLab


@dataclass(frozen=True)
class MonthCounted(Event):
    """The calendar month that budgets are for, and what the accounts have stored for it."""

    starts_at: float
    ends_at: float
    used_s: dict[Account, float]


@dataclass(frozen=True)
class PolicyChanged(Event):
    policy: Policy


@dataclass(frozen=True)
class ConfigChanged(Event):
    config: Config


@dataclass(frozen=True)
class ConditionsChanged(Event):
    conditions: Conditions


@dataclass(frozen=True)
class SuspensionTrialFailed(Event):
    problem: str


@dataclass(frozen=True)
class SuspensionTrialForgotten(Event):
    """An administrator wants the failed trial to be made again."""


@dataclass(frozen=True)
class FaultsChanged(Event):
    faults: dict[str, Fault]


@dataclass(frozen=True)
class Timer(Event):
    pass
