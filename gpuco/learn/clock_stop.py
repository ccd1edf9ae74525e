"""Tells from a kind's runs that it stops by the clock, so that a slower run would not take longer, but train less."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpuco.learn.arguments import changed_arguments, counts_work, names_size
from gpuco.model.profile import Run

RUNS_CONSULTED = 6
SAME, SAME_S = 0.03, 2.0
SHORTEST_S = 30.0  # start-up alone makes shorter runs take alike
SLOWED = 0.2
FEWEST_STEPS = 10  # a count of one or two may be anything
VERSIONS = 3  # of its code, that would hardly all take the same time by chance


def stops_by_clock(runs: Sequence[Run]) -> bool:
    """Whether most of its latest runs took the same time, although they cannot all have done the same work."""
    timed = [run for run in runs if _clock_s(run) >= SHORTEST_S][-RUNS_CONSULTED:]
    for run in timed:
        alike = [each for each in timed if abs(_clock_s(each) - _clock_s(run)) <= SAME_S + SAME * _clock_s(run)]
        if 2 * len(alike) >= len(timed) and _did_different_work(alike, are_all=len(alike) == len(timed)):
            return True
    return False


def _clock_s(run: Run) -> float:
    return run.run_s + (run.lost_s or 0.0) if run.run_s else 0.0


def _did_different_work(runs: Sequence[Run], are_all: bool) -> bool:
    """Go by the counts that they printed, or else by their code, their speed and their arguments."""
    if len(steps := [run.steps for run in runs if run.steps]) == len(runs):
        return max(steps) > max(FEWEST_STEPS, (1 + SAME) * min(steps))
    works_s = [run.run_s or 0.0 for run in runs]
    names = (name for run in runs for name in changed_arguments(run.arguments, runs[0].arguments))
    return are_all and (  # some runs take alike by chance
        len({run.fingerprint for run in runs}) >= VERSIONS
        or max(works_s) > (1 + SLOWED) * min(works_s)
        or any(counts_work(name) or _sizes_the_model(name) for name in names)
    )


def _sizes_the_model(name: str) -> bool:
    """An epoch often takes as long with another batch size."""
    return names_size(name) and not re.search(r"(?i)batch|(^|[-_.$])bs?$", name)
