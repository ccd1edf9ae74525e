"""What the store keeps of jobs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpuco.learn.usage import Meter
from gpuco.model.job import Command, Job, JobState, Outcome
from gpuco.model.profile import Usage

Topic = Literal["start", "why_now", "why_here", "note", "end"]
Gate = Literal["needs", "time"]  # what keeps a queued job from the core
Mark = Literal["stranded", "tripped"]  # gpuco cancelled it for a failed dependency, or held it for a failing sweep
NeedStatus = Literal["pending", "met", "broken"]


class NewJob(NamedTuple):
    job: Job
    command: Command
    identity: int


@dataclass(frozen=True)
class Handover:
    """Of a cluster's job to a node."""

    node: str
    token: str
    remote_id: int | None = None  # None until the node has answered
    view: str | None = None  # JSON: the job as the node last told of it
    was_cancelled: bool = False


@dataclass(frozen=True)
class AttemptRecord:
    number: int
    gpu_uuids: tuple[str, ...]
    gpu_indices: tuple[int, ...]
    started_at: float
    boot_id: str
    files: dict[str, str] | None = None  # as they were at the start; None until the supervisor has reported
    git_commit: str | None = None
    meter: Meter | None = None  # the latest saved, while it runs
    outcome: Outcome | None = None
    waited_s: float | None = None  # since nothing but the queue kept it back
    handover: Handover | None = None


@dataclass(frozen=True)
class JobRecord:
    job: Job
    state: JobState
    command: Command
    attempts: tuple[AttemptRecord, ...]
    stop_grace_s: float | None  # set once it has been cancelled while running
    ended_at: float | None
    reason: str | None
    usage: Usage | None
    batch_id: int  # the first job of its submission
    gate: Gate | None
    mark: Mark | None
    not_before: float | None


@dataclass(frozen=True)
class GroupRecord:
    key: str  # its id as users know it
    title: str
    notify: str | None
    id: int
    user: str
    name: str | None
    notify_as: int | None  # the job in whose surroundings `notify` runs
    quick_failures: int | None  # None: it is not held, whatever fails
    ended_at: float | None

    @property
    def label(self) -> str:
        return self.name or self.key


@dataclass(frozen=True)
class Need:
    """Of a group, only the jobs older than the batch count, so there can be no cycle."""

    id: int
    batch_id: int
    on_job: int | None
    on_group: int | None
    any_end: bool
    status: NeedStatus


@dataclass(frozen=True)
class DecisionRecord:
    topic: Topic
    code: str
    text: str
    gpu: int | None = None
    state: JobState | None = None  # that the job has from here on
