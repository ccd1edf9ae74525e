"""What the store keeps of jobs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gpuco.attempt.state import StandingOrder
from gpuco.attempt.verdict import Ending
from gpuco.learn.usage import Meter
from gpuco.model.job import WAITING_STATES, Command, Job, JobState, KeptCode, Outcome
from gpuco.model.plain import Metric
from gpuco.model.profile import Consumption, Usage
from gpuco.protocol.reasons import AnyReason, WordedReason
from gpuco.protocol.replies.jobs import Topic
from gpuco.protocol.troubles import TROUBLES
from gpuco.schedule.gang import Gang

Gate = Literal["needs", "time"]  # what keeps a queued job from the core
# Cancelled for a failed dependency; or held for a failing sweep, by an administrator, for changed code or for a budget
Mark = Literal["stranded", "tripped", "admin_hold", "code", "budget"]
HELD_BY_GPUCO = "mark IN ('tripped', 'code', 'budget')"  # so that nobody waits for ever for a job they did not hold
DependencyStatus = Literal["pending", "met", "broken"]
Until = Literal["success", "end", "failure", "start", "ready"]  # "ready" is met only while that service is ready


class NewJob(NamedTuple):
    job: Job
    command: Command
    identity: int
    stands_for: int | None = None  # the earlier job of its group that it replaces


@dataclass(frozen=True)
class Handover:
    """The hand-over of a cluster's job to a node."""

    node: str
    token: str
    remote_id: int | None = None  # None until the node has answered
    view: str | None = None  # JSON: the job as the node last told of it
    was_cancelled: bool = False


@dataclass(frozen=True)
class PartRecord:
    """Where one part of a job across nodes is."""

    node: str
    token: str
    address: str = ""  # these two are the node's, once it has been asked
    interface: str = ""
    port: int | None = None
    endpoint: str | None = None  # in a lab: these facts, as its node has sealed them
    view: str | None = None  # JSON: the part as the node last told of it


@dataclass(frozen=True)
class AttemptRecord:
    number: int
    gpu_uuids: tuple[str, ...]
    gpu_indices: tuple[int, ...]
    started_at: float
    boot_id: str
    files: dict[str, str] | None = None  # as they were at the start; None until the supervisor has reported
    code: KeptCode | None = None
    git_commit: str | None = None
    meter: Meter | None = None  # the latest saved, while it runs
    outcome: Outcome | None = None
    waited_s: float | None = None  # since nothing but the queue kept it back
    handover: Handover | None = None
    ended_on_node_at: float | None = None  # on a cluster's head, which stores no outcome
    gang: Gang | None = None  # with `parts`, in place of a hand-over
    parts: tuple[PartRecord, ...] = ()
    warnings: tuple[WordedReason, ...] = ()
    metrics: dict[str, Metric | None] = field(default_factory=dict)  # the last value of each
    uncommitted_files: tuple[str, ...] = ()
    changed_in_repository: tuple[str, ...] = ()  # before its start or, with `code`, those that it read live
    has_diff: bool = False
    port: int | None = None
    gpu_s: float | None = None  # what it was charged, once it has ended
    scope: str | None = None  # the folder of its cgroup
    grace_s: float | None = None  # at its time limit, as its supervisor was told
    was_overdue: bool = False  # when it started, which protects it from pre-emption
    wasted_gpu_s: dict[str, float] = field(default_factory=dict)  # by the code of its warning, once it has ended
    lost_to_sharing_s: float | None = None  # these three are set once it has ended
    suspended_s: float | None = None
    consumption: Consumption | None = None
    stacks: str | None = None  # of its Python processes, when it last stalled

    def changed_files(self, command: Command) -> list[str]:
        """Return the files that changed while the job waited: those in its command, and others in its repository.

        Of a job with a snapshot, they are only those that it did not read as they were submitted.
        """
        if self.code:
            return list(self.changed_in_repository)
        before, after = command.files, command.files if self.files is None else self.files
        named = [path for path in before | after if before.get(path) != after.get(path)]
        known = {os.path.relpath(os.path.join(command.directory, path), command.directory) for path in named}
        return named + [path for path in self.changed_in_repository if path not in known]

    def with_troubles(self, troubles: Iterable[AnyReason]) -> AttemptRecord:
        """Return the attempt with just these warnings of waste, ahead of its others."""
        others = (each for each in self.warnings if each.code not in TROUBLES)
        return replace(self, warnings=(*(WordedReason(each.code, each.text) for each in troubles), *others))

    def with_warning(self, reason: AnyReason) -> AttemptRecord:
        others = (each for each in self.warnings if each.code != reason.code)
        return replace(self, warnings=(*others, WordedReason(reason.code, reason.text)))


@dataclass(frozen=True)
class JobRecord:
    job: Job
    state: JobState
    command: Command
    attempts: tuple[AttemptRecord, ...]
    batch_id: int  # the first job of its submission
    reason: WordedReason | None
    ended_at: float | None
    ending: Ending | None = None  # these two are of its running attempt
    order: StandingOrder = StandingOrder()
    usage: Usage | None = None
    gate: Gate | None = None
    mark: Mark | None = None
    not_before: float | None = None
    is_removed: bool = False  # only its outcome is left

    @property
    def attempts_of_this_run(self) -> tuple[AttemptRecord, ...]:
        """The attempts from the one since which the job has gone on by checkpoints, and not started afresh."""
        first = len(self.attempts) - (self.state not in WAITING_STATES and bool(self.attempts))
        resumed = {"preempted", "requeued"} | ({"time_limit"} if self.job.request.requeue_at_limit else set())
        while first and (outcome := self.attempts[first - 1].outcome) and outcome.cause in resumed:
            first -= 1
        return self.attempts[first:]


@dataclass(frozen=True)
class GroupRecord:
    key: str  # its id as users know it
    title: str
    notify: str | None
    id: int
    user: str
    name: str | None
    notify_as: int | None  # the job in whose directory and environment `notify` runs
    quick_failures: int | None  # None: it is not held, whatever fails
    ended_at: float | None
    max_gpu_hours: float | None
    submitted_gpu_hours: float | None  # the budget that a submission last gave it, which an edit may have changed
    used_gpu_s: float  # by its attempts that have ended, those of removed jobs too

    @property
    def label(self) -> str:
        return self.name or self.key


class Prerequisite(NamedTuple):
    """A dependency that is yet to be stored."""

    on_job: int | None
    on_group: int | None
    until: Until
    position: int | None = None  # in the batch, of the one job that it is for


@dataclass(frozen=True)
class Dependency:
    """A job or a group that the jobs of a batch come after."""

    id: int
    batch_id: int
    for_job: int | None  # None if it is for all of them
    on_job: int | None
    on_group: int | None
    until: Until
    status: DependencyStatus

    @property
    def members(self) -> str:
        """The SQL condition for the jobs that it is about.

        A group's later jobs do not count, or there could be cycles, unless they replace one that did.
        """
        if self.on_group is None:
            return f"id = {self.on_job or 0:d}"
        older = f"coalesce(stands_for, id) < {self.batch_id:d} AND +batch_id != {self.batch_id:d}"
        return f"group_id = {self.on_group:d} AND {older}"


@dataclass(frozen=True)
class DecisionRecord:
    topic: Topic
    code: str
    text: str
    gpu: int | None = None
    state: JobState | None = None  # that the job has from here on

    @staticmethod
    def of(topic: Topic, reason: AnyReason, gpu: int | None = None, state: JobState | None = None) -> DecisionRecord:
        return DecisionRecord(topic, reason.code, reason.text, gpu, state)
