"""The JSON of `gpuco demo`."""

from __future__ import annotations

from typing import Literal, TypedDict


class DemoResult(TypedDict):
    jobs: int
    """The number of jobs. The one that hangs is left out of all these figures."""
    done: int
    """How many of them succeeded."""
    mean_completion_s: float
    """The mean time from a job's submission to its end."""
    makespan_s: float
    """The time from the first submission to the last end."""
    mean_run_s: float
    """The mean run time."""
    throttled_s: float
    """How long heat slowed the jobs, summed over them."""
    energy_wh: float
    """The energy that they used."""


class Demo(TypedDict):
    simulated: Literal[True]
    """The cards were simulated, and the times are on their fast clock."""
    results: dict[str, DemoResult]
    """By policy: the one that was chosen, and `fifo`."""
