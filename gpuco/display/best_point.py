"""Finds the best point of a run's curve, and what its other metrics were then.

With `--best`, the other metrics are as they were at the best point. The best value is exact. Another metric is blank if
it was not printed at that step, or if its curve has lost that point. The step is the job's own count, or else the
number of the value.
"""

from __future__ import annotations

import bisect

from gpuco.common.limits import MAX_CURVE_POINTS
from gpuco.display.result_rows import SHARE, STEP, VALUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.display.ranking import Goal
    from gpuco.display.result_rows import RunRow
    from gpuco.model.curve import Point

SHORTEST_THINNED = MAX_CURVE_POINTS // 5  # a curve with fewer points has all its values
TOGETHER_S = 1.0  # lines that were printed one after the other are read within this time


def move_to_best(row: RunRow, goal: Goal) -> None:
    """Give the row the metrics of its best point. Those that its curves do not tell are left out."""
    curve = row.curves.get(goal.metric, [])
    choose = min if goal.direction == "min" else max
    row.best = choose((p for p in curve if p[VALUE] is not None), key=lambda p: p[VALUE] or 0.0, default=None)
    row.metrics = {}
    if row.best is None:
        row.metrics |= {goal.metric: None} if curve else {}
        return
    for name, points in row.curves.items():
        if then := row.best if name == goal.metric else points and point_then(points, row.best, curve):
            row.metrics[name] = then[VALUE]


def point_then(points: list[Point], best: Point, curve: list[Point]) -> Point | None:
    """Return the point of another metric that belongs with `best` of `curve`, if there is no doubt of it."""
    if _is_counted(curve) and _is_counted(points):
        return _at_the_same_count(points, best)
    # Without a count, a step only numbers a metric's own values, and one extra value would shift them all.
    if (len(points) if _is_counted(points) else points[-1][STEP]) >= 2 * (_most_values(curve) + 1):
        return _latest(points, best[0])
    ends_alike = points[-1][STEP] == curve[-1][STEP]
    return (_of_the_same_number(points, best) if ends_alike else None) or _printed_with(points, best, curve)


def _is_counted(curve: list[Point]) -> bool:
    """Whether its steps are surely the job's own count, and not the numbers of its values."""
    has_gaps = len(curve) < SHORTEST_THINNED and curve[-1][STEP] != len(curve)
    return curve[-1][SHARE] is not None or curve[0][STEP] != 1 or has_gaps or not _has_one_value_a_step(curve)


def _most_values(curve: list[Point]) -> float:
    """Return how many values the curve had before it was thinned, or more."""
    return len(curve) if len(curve) < SHORTEST_THINNED else max(len(curve), curve[-1][STEP])


def _at_the_same_count(points: list[Point], best: Point) -> Point | None:
    at_step = [p for p in reversed(points) if p[STEP] == best[STEP] and (p[SHARE] is None) == (best[SHARE] is None)]
    nearest = min(at_step, key=lambda point: abs(point[0] - best[0]), default=None)
    # Thinning keeps the extremes of a step that has many values, and not its last.
    is_sure = nearest and (nearest[0] == best[0] or len(points) < SHORTEST_THINNED or _has_one_value_a_step(points))
    return nearest if is_sure else None


def _of_the_same_number(points: list[Point], best: Point) -> Point | None:
    """For a metric that has as many values. Time must agree: no other of them may have come nearer to `best`."""
    point, nearest_s = _at_the_same_count(points, best), min(abs(each[0] - best[0]) for each in points)
    return point if point and abs(point[0] - best[0]) <= nearest_s + (TOGETHER_S if nearest_s else 0.0) else None


def _printed_with(points: list[Point], best: Point, curve: list[Point]) -> Point | None:
    """Return the point that came together with `best`, if all others of both curves are far from it."""
    nearest = min(points, key=lambda point: abs(point[0] - best[0]))
    gap_s = abs(nearest[0] - best[0])
    far_s = TOGETHER_S + 3 * gap_s
    is_alone = all(
        sum(abs(point[0] - best[0]) <= far_s for point in its) == 1
        and (not its[1:] or its[-1][0] - its[0][0] > far_s * (_most_values(its) - 1))  # thinning hides some
        for its in (points, curve)
    )
    return nearest if gap_s <= TOGETHER_S and is_alone else None


def _latest(points: list[Point], t_s: float) -> Point | None:
    """For a metric that is printed far more often: return its last value by that time."""
    after = bisect.bisect_right(points, t_s, key=lambda point: point[0])
    if not after or (after > 1 and points[after - 2][0] == t_s):  # it came later, or at the same time as others
        return None
    is_latest = (
        after == len(points) or len(points) < SHORTEST_THINNED or points[after][STEP] == points[after - 1][STEP] + 1
    )
    return points[after - 1] if is_latest or points[after - 1][0] == t_s else None


def _has_one_value_a_step(points: list[Point]) -> bool:
    return len({point[STEP] for point in points}) == len(points)
