"""The `outcomes` in the JSON of `gpuco report`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import CodedText, JobId, ShownState
from gpuco.protocol.replies.status import Failure, Leader, Waste


class JobOutcomes(TypedDict):
    id: JobId
    """The job's id."""
    state: ShownState
    """Its state."""
    reason: str
    """Why it is in that state, in words."""
    reason_code: str
    """The [code](reasons.md) of that reason."""
    error: str | None
    """The error in a failed job's log that ended it."""
    metrics: dict[str, float | None]
    """The last value of each metric. NaN is null."""
    warnings: list[CodedText]
    """All its warnings, and those that were withdrawn after they had cost it time."""
    stacks: str | None
    """The stacks of its Python processes when it last stalled."""
    gpu_hours: float
    """What it was charged, in all its attempts."""
    wasted_gpu_hours: Waste
    """The part of that which was wasted."""
    advice: list[str]
    """Sentences on how to avoid that waste."""


class JobWarning(CodedText):
    id: JobId
    """The job's id."""


class SweepOutcome(TypedDict):
    group: str
    """The group's name."""
    user: str
    """Its user."""
    counts: dict[str, int]
    """The number of its runs in each state, with those from before the period. `stopped_early` is counted apart from
    `cancelled`."""
    best: Leader | None
    """The best of all those runs, by its last value. Null if there is no metric to judge by."""


class PeriodOutcomes(TypedDict):
    jobs: dict[str, int]
    """How many jobs are `running`, and how many ended in the period as `done`, `failed`, `cancelled` and
    `stopped_early`, where there are any. Other users' jobs count too."""
    gpu_hours: float
    """What those jobs were charged. An attempt that ended before the period does not count, and any other counts as a
    whole."""
    wasted_gpu_hours: Waste
    """The part of that which was wasted. Only an administrator sees what other users' jobs lost to a stall or to
    NaN."""
    warnings: list[JobWarning]
    """The warnings `stalled`, `not_finite` and `starved`. Jobs that run come first, and then those that wasted most.
    The first 15 jobs also have the warnings that were withdrawn after they had cost time."""
    failures: list[Failure]
    """The jobs that failed, grouped by cause, the commonest first. The errors of the last 500 are read."""
    sweeps: list[SweepOutcome]
    """The six sweeps that were charged most."""
    advice: list[str]
    """Sentences on how to avoid the waste."""
