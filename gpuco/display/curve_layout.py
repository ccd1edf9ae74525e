"""Decides what a plot of curves shows: which runs of a sweep, along which axis, and over which values.

A loss that spans a factor of LOG_SCALE_FROM is on a log scale. A run that diverges stays at the edge of the plot. The x
axis has steps if they rise in every curve, and otherwise time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuco.display import ranking
from gpuco.display.outcome import STOPPED_EARLY, outcome_of
from gpuco.model.curve import Point
from gpuco.protocol.replies.runs import RunView

LARGEST_DRAWN = 1e300  # beyond it, a difference of two values can overflow
LOG_SCALE_FROM = 30  # the ratio of a loss's highest value to its lowest

Line = list[tuple[float, float | None]]  # None is NaN or infinity


class Scale(NamedTuple):
    low: float
    high: float
    is_log: bool

    def share_of(self, value: float) -> float:
        """Return where the value lies, from 0 at `low` to 1 at `high`. One beyond them is at that edge."""
        low, high, value = self.low, self.high, min(self.high, max(self.low, value))
        if self.is_log:
            low, high, value = math.log(low), math.log(high), math.log(value)
        return (value - low) / (high - low) if high > low else 0.5


def goal_for(runs: Sequence[RunView], metric: str) -> ranking.Goal | None:
    """Return how to judge the runs by this metric, if it is known which way is better."""
    if (usual := ranking.default_goal(runs)) and usual.metric == metric:
        return usual
    return ranking.Goal(metric, direction) if (direction := ranking.direction_of(metric)) else None


def runs_to_draw(runs: Sequence[RunView], metric: str, most: int) -> list[RunView]:
    """Return runs that have the metric, best first. Of too many: the leaders, those at work, and a spread of others."""
    ordered = ranking.ranked((run for run in runs if metric in run["metrics"]), goal_for(runs, metric))
    if len(ordered) <= most:
        return ordered
    at_work = [at for at, run in enumerate(ordered) if run["ended_at"] is None]
    chosen = {*range(most // 3), *at_work[: most // 3]}
    others, room = [at for at in range(len(ordered)) if at not in chosen], most - len(chosen)
    chosen |= {others[(number + 1) * len(others) // room - 1] for number in range(room)}
    return [ordered[at] for at in sorted(chosen)]


def go_by_step(curves: Iterable[Iterable[Point]]) -> bool:
    """Return whether the steps rise in every curve. Otherwise only time puts its points in order."""
    steps = ((step for _, step, _, _ in curve) for curve in curves)
    return all(one < other < LARGEST_DRAWN for its in steps for one, other in itertools.pairwise(its))


def lines_of(curves: Iterable[Iterable[Sequence[float | None]]]) -> tuple[list[Line], bool]:
    """Return the curves on one axis, and whether that is of steps or else of seconds."""
    points = [[Point(*each) for each in curve] for curve in curves]  # type: ignore[arg-type]
    by_step = go_by_step(points)
    lines = [[(_bounded(each.step if by_step else each.t_s), _drawable(each.value)) for each in its] for its in points]
    return lines, by_step


def scale_for(metric: str, lines: Sequence[Line], runs: Sequence[RunView] = ()) -> Scale:
    """Fit the lines of the sound runs, if those are given, since one that has diverged would flatten all others."""
    are_sound = (not ranking.is_spoiled(run) and outcome_of(run) != STOPPED_EARLY for run in runs)
    sound = list(itertools.compress(lines, are_sound))
    values = _values_of(sound) or _values_of(lines) or [0.0]
    low, high = min(values), max(values)
    return Scale(low, high, is_log=ranking.direction_of(metric) == "min" and 0 < low < high / LOG_SCALE_FROM)


def _values_of(lines: Iterable[Line]) -> list[float]:
    return [value for line in lines for _, value in line if value is not None]


def _drawable(value: float | None) -> float | None:
    return None if value is None else _bounded(value)


def _bounded(number: float) -> float:
    return max(-LARGEST_DRAWN, min(LARGEST_DRAWN, number))
