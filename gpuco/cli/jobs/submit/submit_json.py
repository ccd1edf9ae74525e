"""The JSON of `gpuco submit`. Import it only for type checking, since `submit` must start fast."""

from __future__ import annotations

from typing import TypedDict

from gpuco.model.job import JobState
from gpuco.protocol.replies.jobs import JobId, JobView


class _Sometimes(TypedDict, total=False):
    group: str
    """Their sweep or `--group`, if they have one."""
    skipped: dict[JobState, int]
    """The number of jobs that `--skip-done` did not queue again, by state, if there are any."""
    is_repeat: bool
    """True if the `--key` was used before. The ids are then those of that submission."""
    jobs: list[JobView]
    """With `--wait`: the jobs when the wait ended. Missing if it was interrupted."""


class NewJobs(_Sometimes):
    ids: list[JobId]
    """The ids of the new jobs."""


class DryRunJob(TypedDict):
    command: list[str]
    """Its command, as a list of words."""
    name: str | None
    """The name that was given for it, if any."""
    parameters: dict[str, str]
    """The values of its sweep's parameters, by name."""


class DryRun(TypedDict):
    ids: list[JobId]
    """Always empty."""
    jobs: list[DryRunJob]
    """The jobs that would be queued."""
    skipped: dict[JobState, int]
    """The number of jobs that `--skip-done` would not queue again, by state."""
