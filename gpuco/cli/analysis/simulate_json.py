"""The JSON of `gpuco simulate`."""

from __future__ import annotations

from typing import Literal, TypedDict

from gpuco.learn.duration import Source
from gpuco.model.job import JobState
from gpuco.protocol.replies.jobs import CodedText


class Estimate(TypedDict):
    mean: float
    """The mean over the seeds."""
    error: float | None
    """The 95% interval reaches this far to each side of the mean. Null with one seed."""


class SimulatedAttempt(TypedDict):
    gpus: list[int]
    """The indices of its cards."""
    start_s: float
    """When it started, on the clock of the job's `at_s`."""
    end_s: float | None
    """When it ended, on the same clock."""
    out_of_memory: bool
    """Its simulated card had no room. What the recorded output says does not count."""
    reason: CodedText | None
    """Why it ended."""


class SimulatedWarning(CodedText):
    t_s: float
    """When it was given, in the job's own time: its work since the end of its set-up, as in a recording."""


class _OnNode(TypedDict, total=False):
    node: str
    """With `--nodes`: the node that it ran on."""


class SimulatedJob(_OnNode):
    id: str | int
    """The id of its recording, or else its number."""
    name: str
    """Its name."""
    user: str
    """Its user."""
    at_s: float
    """When it was submitted, counted from the start of the simulation."""
    state: JobState
    """`done` or `failed`, or `queued` if it could never start."""
    metrics: dict[str, float | None]
    """The last value of each metric that its recorded output gave. NaN and infinity are null."""
    attempts: list[SimulatedAttempt]
    """Each time that it was started, the earliest first."""
    warnings: list[SimulatedWarning]
    """Every warning that it was ever given, withdrawn or not."""
    time_left: list[tuple[float, float, Source]]
    """What `show` would have said at each fortieth of the run, as `[t_s, left_s, source]`. `t_s` is its work since the
    end of its set-up, and `source` is as in a [duration](#duration). A run that is cut short before it has 20 of these
    also has one for each of its first 20 seconds. Where two attempts covered the same work, the later one counts."""


class _Simulated(TypedDict):
    simulated: Literal[True]
    """No figure here was measured."""
    jobs: int
    """The number of jobs in one run."""
    gpus: int
    """The number of cards in a node."""
    seeds: int
    """The number of runs for each figure. Only random work has more than one."""


class Simulation(_Simulated):
    policies: dict[str, dict[str, Estimate | list[SimulatedJob] | None]]
    """By policy or baseline: its [measures](#measures). With `--details` each also has `jobs`, a list of the jobs of
    the first seed."""
    warnings: list[str]
    """Notes on the work, and on what the figures leave out."""


class SimulatedJobs(TypedDict):
    jobs: list[SimulatedJob]
    """The jobs of the first seed."""


class _Details(TypedDict, total=False):
    policies: dict[str, SimulatedJobs]
    """With `--details`: the jobs, for each way to choose a node."""


class ClusterSimulation(_Simulated, _Details):
    nodes: int
    """The number of nodes."""
    load: float
    """The share of all cards that the jobs need."""
    alone_s: float
    """The mean completion time with no waiting, contention or throttling."""
    mean_completion_s: dict[str, float]
    """The mean time from a job's submission to its end, for each way to choose a node: `gpuco`, `round-robin` and
    `least-loaded`."""
    by_seed_s: dict[str, list[float]]
    """The same for each seed."""
    slowdown_removed: dict[str, float | None]
    """For each of the other two ways: the share of its time above `alone_s` that gpuco saves. Null if it has no such
    time."""
