"""What a lab's head and its nodes' root agents tell each other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from gpuco.model.carryover import Carryover
from gpuco.model.config import Config, JobSettings, NotifySettings
from gpuco.model.plain import Between, Count, Seconds
from gpuco.model.policy import Policy

# In place of a job's environment, the head stores these seals of its submission, and the node where it was typed.
CONTEXT_SEAL, BATCH_SEAL, PLACES_SEAL = "GPUCO_CONTEXT_SEAL", "GPUCO_BATCH_SEAL", "GPUCO_PLACES_SEAL"
TYPED_ON = "GPUCO_TYPED_ON"
LAB_HEAD = "lab:head"  # where a user's name would stand. None has a colon.
LAB_TABLES = ("policy", "users", "projects", "accounts", "idle", "sharing", "cluster")
LAB_JOB_KEYS = ("default_time_s", "max_time_s", "default_ram_mib", "live_code")
Id = Annotated[int, Between(0, 1 << 53)]


@dataclass(frozen=True)
class LabNode:
    """The content of `lab.json`, which root writes and everyone may read."""

    name: str
    is_head: bool
    address: str  # the IP address by which the other nodes reach this one
    account_uid: int  # of the unprivileged account that runs Ray and the coordinator
    head: str = ""  # its HOST:PORT


@dataclass(frozen=True)
class LabUser:
    name: str
    uid: Id


@dataclass(frozen=True)
class LabCaller:
    """Who has typed a command, as the kernel of that node told its agent."""

    user: LabUser
    groups: tuple[str, ...]  # by name, since their numbers may differ between nodes


@dataclass(frozen=True)
class Viewer:
    """For whom the head asks a node something. The node cannot check that, so it tells nothing secret either way."""

    name: str
    is_admin: bool = False


@dataclass(frozen=True)
class LabRules:
    """The part of the head's config that holds on every node."""

    version: float  # when they were last changed
    config: Config
    policy: Policy

    def over(self, own: Config) -> Config:
        return with_lab_keys(own, self.config)

    @property
    def for_coordinator(self) -> LabRules:
        """The rules without what may hold a secret."""
        return replace(self, config=replace(self.config, notify=NotifySettings()))


def with_lab_keys(own: Config, lab: Config) -> Config:
    """Return a node's config with the lab's rules. The other keys describe a machine."""
    jobs: JobSettings = replace(own.jobs, **{key: getattr(lab.jobs, key) for key in LAB_JOB_KEYS})
    tables = {name: getattr(lab, name) for name in LAB_TABLES}
    return replace(own, **tables, jobs=jobs, notify=replace(own.notify, jobs=lab.notify.jobs))


@dataclass(frozen=True)
class JobSeals:
    """All that decides what a job runs, as the agent sealed it where it was typed."""

    context: str
    batch: str
    job: str
    code: str
    places: str


@dataclass(frozen=True)
class HandoverFacts:
    """What a head adds to a job as it hands it to a node. None of it can change what the job runs."""

    token: str  # there is to be one job for it, however often it is sent
    job_id: Id
    batch_id: Id
    part: Count = 0  # of a job across nodes; its servers come after its workers
    hold: bool = False
    carryover: Carryover = Carryover()
    runs_elsewhere: Count = 0
    earlier_runs: tuple[tuple[float, ...], ...] = ()
    waited_s: Seconds = 0.0  # these two are of a lab's job, as in `Job`
    shares_users_card: bool = False


@dataclass(frozen=True)
class Reseal:
    """A job's seal after an edit."""

    before: str  # the end of the seal that it was made from
    after: str
