"""What the store keeps of a job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuco.learn.usage import Meter
from gpuco.model.job import Command, Job, JobState, Outcome
from gpuco.model.profile import Usage

Topic = Literal["start", "why_now", "why_here", "note", "end"]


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


@dataclass(frozen=True)
class DecisionRecord:
    topic: Topic
    code: str
    text: str
    gpu: int | None = None
