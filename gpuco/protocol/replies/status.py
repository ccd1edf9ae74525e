"""The JSON of `gpuco status`. The client makes it from the replies of one queue or several."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import JobId, ShownState
from gpuco.protocol.replies.runs import PeriodStart


class Attention(TypedDict):
    code: str
    """The [code](reasons.md) of a warning or of a node's or a card's problem. Or `held`, `blocked`, `dependency_failed`
    or `slowed_by_heat`."""
    ids: list[JobId]
    """The ids of the jobs. Empty for a node's problem."""
    state: ShownState | None
    """The state of the first of them. Null for a node's problem, and for `heat` with several jobs."""
    name: str | None
    """The name of the job, of the group, or of the node and its cards."""
    text: str
    """What is wrong, in words."""
    command: str
    """A command that tells more, or that mends it."""


class Failure(TypedDict):
    cause: str
    """The error or the reason of the job that failed last."""
    reason_code: str | None
    """The [code](reasons.md) of that job's reason."""
    count: int
    """How many jobs failed in this way."""
    ids: list[JobId]
    """Their ids, in the order in which they ended."""
    name: str
    """The name of the job that failed last."""
    command: str
    """The command that shows that job."""


class Leader(TypedDict):
    id: JobId
    """The job's id."""
    metric: str
    """The metric that the sweep is judged by: that of its `--stop-early`, or else a score or a loss. A name with `val`,
    `valid`, `validation`, `dev` or `eval` goes first, then one with `test`, then one that names no split. A score goes
    before a loss, and one that is marked `train` is never used."""
    direction: str
    """`min` if less is better, and `max` if more is."""
    value: float | None
    """The run's last value of that metric."""
    parameters: dict[str, str]
    """Its values of the settings that differ between the runs."""


class BestRun(Leader):
    state: ShownState
    """Its state."""


class _Slowed(TypedDict, total=False):
    slowed_ids: list[JobId]
    """The ids of the runs that sharing slowed, if there are any."""


class Sweep(_Slowed):
    group: str
    """The group, as commands take it."""
    name: str
    """The name that `status` shows for it."""
    counts: dict[str, int]
    """The number of its jobs in each state. `stopped_early` is counted apart from `cancelled`."""
    best: BestRun | None
    """Its best run so far, by the last value. A run that failed or went NaN is never the best. Null if there is no
    metric to judge by."""
    expected_end_at: float | None
    """When its last job should end."""
    command: str
    """The command that compares its runs."""


class Finished(TypedDict):
    id: JobId
    """The job's id."""
    name: str
    """Its name."""
    ended_at: float | None
    """When it ended."""
    metrics: dict[str, float | None]
    """The last values of its two main metrics."""


class Running(TypedDict):
    id: JobId
    """The job's id."""
    name: str
    """Its name."""
    group: str | None
    """Its sweep or `--group`."""
    state: ShownState
    """`running` or `paused`."""
    is_suspended: bool
    """It is `paused`, with its GPU memory moved into RAM."""
    progress: float | None
    """The share of its work that is done, from 0 to 1."""
    expected_end_at: float | None
    """When it should end."""
    metrics: dict[str, float | None]
    """The last values of its two main metrics."""
    warnings: list[str]
    """The [codes](reasons.md) of its warnings."""
    out_of_reach: bool
    """Its node does not answer, so the rest is the last that was known."""


class NextJob(TypedDict):
    id: JobId
    """The job's id."""
    reason: str
    """Why it waits."""
    expected_start_at: float | None
    """When it should start."""


class Waiting(TypedDict):
    queued: int
    """How many of your jobs are queued."""
    held: int
    """How many are held."""
    next: NextJob | None
    """The one that should start first."""


class Waste(TypedDict):
    total: float
    """The sum of the other three. An hour counts once: as stalled, or else as NaN, or else as failed."""
    stalled: float
    """GPU hours in which jobs had stalled."""
    not_finite: float
    """GPU hours in which their loss was NaN or infinite."""
    failed: float
    """The other GPU hours of the jobs that failed. A failed attempt of a job that then succeeded does not count."""


class Status(TypedDict):
    now: float
    """The time of this answer, which ends the period."""
    since_at: float
    """The start of the period."""
    since: PeriodStart
    """What set that start: `--since` (`asked`), your last look, or the `default` of 24 hours ago. Only a plain `gpuco
    status` is a look, so `--json` moves nothing."""
    ended: dict[str, int]
    """How many jobs ended in the period as `done`, `failed`, `cancelled` and `stopped_early`, where any did."""
    attention: list[Attention]
    """What needs you, the most urgent first, whatever the period. A job that was done with a NaN loss, or that a failed
    dependency cancelled, stays for at least a day."""
    failures: list[Failure]
    """The jobs that failed in the period, grouped by cause, the commonest first. Errors that differ only in their
    numbers are one cause."""
    sweeps: list[Sweep]
    """Your groups that have more than one job, and are open or ended in the period."""
    finished: list[Finished]
    """The jobs that were done in the period and are in no sweep, the latest first."""
    running: list[Running]
    """Your jobs that run."""
    heat: Attention | None
    """The jobs that run or have ended in the period, and lost over 3% of their time to heat."""
    waiting: Waiting
    """Your jobs that wait."""
    gpu_hours: float
    """What the jobs that run or have ended in the period were charged. An attempt that ended before the period does not
    count, and any other counts as a whole."""
    wasted_gpu_hours: Waste
    """The part of that which was wasted."""
