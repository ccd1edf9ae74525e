"""The JSON of `gpuco results`. The client makes it from the runs and their curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from gpuco.protocol.replies.jobs import JobId, ShownState


class BestPoint(TypedDict):
    metric: str
    """The name of the metric."""
    value: float | None
    """The best value that it ever had."""
    step: float
    """The step at which it had that value: the job's own count, such as its epoch, or without one the number of that
    value."""
    t_s: float
    """How long the job had run by then."""


class _Sometimes(TypedDict, total=False):
    note: str
    """`stopped_early`, `not_finite` or `stalled`, if one of these applies."""
    slowed_by_sharing_pct: float
    """An estimate of the share of its time that it lost by sharing a card, if that is over 3%. Such a run keeps its
    rank, and counts in a mean."""
    best: BestPoint | None
    """With `--best`: the run's best point."""
    last_metrics: dict[str, float | None]
    """With `--best`: the last value of each metric."""
    history: dict[str, list[Sequence[float | None]]]
    """With `--history`: the points of each metric, as `[t_s, step, value]`. `t_s` is how long the job had run, and NaN
    is null. An attempt's curve is thinned to 200 points, and keeps its extremes."""


class Result(_Sometimes):
    id: JobId
    """The job's id."""
    state: ShownState
    """Its state."""
    parameters: dict[str, str]
    """Its settings, by name: its sweep's parameters, and the arguments, variables and directory in which the jobs
    differ. Secrets are masked."""
    metrics: dict[str, float | None]
    """The last value of each metric, or of those in `--columns`. NaN is null. With `--best`, the values at the best
    point; a metric is left out if its curve has no value that surely belongs there."""
    code: str | None
    """The version of its snapshot, or `live` and any commit."""
    changed_files: list[str]
    """As in a [job](#job)."""


class LeftOut(TypedDict):
    id: JobId
    """The job's id."""
    why: str
    """`not_finite`, `stopped_early`, or the state of a job that is not `done`."""


class _Slowed(TypedDict, total=False):
    slowed_ids: list[JobId]
    """The ids of the counted runs that sharing slowed, if there are any."""


class Mean(_Slowed):
    """A row of --mean-over."""

    parameters: dict[str, str]
    """The settings that its runs have in common."""
    count: int
    """The number of runs that are counted: those that are `done` and did not go NaN."""
    ids: list[JobId]
    """Their ids."""
    left_out: list[LeftOut]
    """The runs that are not counted."""
    metrics: dict[str, float | None]
    """The mean of each metric. With `--best`, each run counts as it was at its best."""
    deviations: dict[str, float | None]
    """The sample standard deviation of each metric. Null with fewer than two values."""
    counts: dict[str, int]
    """The number of values of each metric."""


class AnyRow(Result, Mean):
    """The keys that --fields can name."""
