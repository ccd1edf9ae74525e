"""Tells from a kind's runs that it stops by the clock, so that a slower run would not take longer, but train less."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.learn.arguments import changed_arguments, counts_work, suggests_size
from gpuco.model.profile import Run

RUNS_CONSULTED = 6
SAME_TIME, SAME_TIME_S = 0.03, 2.0
SHORTEST_S = 30.0  # start-up alone makes shorter runs take alike
DIFFERENT_WORK = 0.1
VERSIONS = 3  # of its code, that would hardly all take the same time by chance


def stops_by_clock(runs: Sequence[Run]) -> bool:
    """Whether most of its latest runs took the same time, although they cannot all have done the same work."""
    timed = [run for run in runs if _clock_s(run) >= SHORTEST_S][-RUNS_CONSULTED:]
    for run in timed:
        alike = [
            each for each in timed if abs(_clock_s(each) - _clock_s(run)) <= SAME_TIME_S + SAME_TIME * _clock_s(run)
        ]
        has_versions = len({each.fingerprint for each in alike}) >= VERSIONS
        if 2 * len(alike) > len(timed) and (has_versions or any(_differ_in_work(run, each) for each in alike)):
            # An argument that leaves the time of some runs alone does not do so by the clock, if others take longer.
            return True
    return False


def _clock_s(run: Run) -> float:
    return (run.run_s or 0.0) + (run.lost_s or 0.0) if run.run_s else 0.0


def _differ_in_work(one: Run, other: Run) -> bool:
    if one.steps and other.steps:
        return max(one.steps, other.steps) > (1 + SAME_TIME) * min(one.steps, other.steps)
    was_slowed = (one.run_s or 0.0) > (1 + 2 * DIFFERENT_WORK) * (other.run_s or 0.0)
    names = changed_arguments(one.arguments, other.arguments)
    return was_slowed or any(counts_work(name) or (suggests_size(name) and name[0] != "#") for name in names)
