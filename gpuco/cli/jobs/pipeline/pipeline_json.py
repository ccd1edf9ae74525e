"""The JSON of `gpuco pipeline`."""

from __future__ import annotations

from typing import Literal, TypedDict

from gpuco.model.job import JobState
from gpuco.protocol.replies.jobs import JobId, ShownState


class PipelineCheck(TypedDict):
    steps: int
    """The number of its steps."""
    jobs: int
    """The number of jobs that they make."""


class QueuedPipeline(TypedDict):
    ids: list[JobId]
    """The ids of the jobs that were queued."""


class StepView(TypedDict):
    name: str
    """The step's name."""
    group: str
    """The group of its jobs: `PIPELINE.STEP`."""
    needs: list[str]
    """The steps that it comes after."""
    state: ShownState | Literal["not run"]
    """The state of the job in `id`, or `not run` if the step has no job."""
    id: JobId | None
    """The job that says most about the step: one that runs, or else one that is failed, queued, held, cancelled or
    done, in that order."""
    node: str | None
    """That job's node."""
    counts: dict[JobState, int]
    """The number of its jobs in each state. Empty if it has none."""
    detail: str
    """For several jobs, their counts in words. For one, its reason, unless it is done."""


class PipelineView(TypedDict):
    name: str
    """The pipeline's name."""
    steps: list[StepView]
    """Its steps."""
