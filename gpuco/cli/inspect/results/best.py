"""Finds the best point of a run's curve, and what its other metrics were then."""

from __future__ import annotations

import bisect

from gpuco.cli.inspect.results.rows import STEP, VALUE
from gpuco.common.limits import MAX_CURVE_POINTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.cli.inspect.results.rows import RunRow
    from gpuco.display.ranking import Goal
    from gpuco.model.curve import Point

SHORTEST_THINNED = MAX_CURVE_POINTS // 5  # a curve with fewer points has all its values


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
        if then := row.best if name == goal.metric else points and point_then(points, row.best, curve[-1]):
            row.metrics[name] = then[VALUE]


def point_then(points: list[Point], best: Point, last: Point) -> Point | None:
    """Return the point that belongs with `best`, of another metric's curve that ends at `last`."""
    t_s, step, _, share = best
    # A step is the job's own count, or else numbers a metric's values. Those of two metrics agree if they end alike.
    if share is not None or points[-1][STEP] == last[STEP]:
        at_step = [point for point in reversed(points) if point[STEP] == step]
        nearest = min(at_step, key=lambda point: abs(point[0] - t_s), default=None)
        # Thinning keeps the extremes of a step that has many values, and not its last.
        is_sure = nearest and (nearest[0] == t_s or len(points) < SHORTEST_THINNED or _has_one_value_a_step(points))
        return nearest if is_sure else None
    after = bisect.bisect_right(points, t_s, key=lambda point: point[0])
    if not after or (after > 1 and points[after - 2][0] == t_s):  # it came later, or at the same time as others
        return None
    is_latest = (
        after == len(points) or len(points) < SHORTEST_THINNED or points[after][STEP] == points[after - 1][STEP] + 1
    )
    return points[after - 1] if is_latest or points[after - 1][0] == t_s else None


def _has_one_value_a_step(points: list[Point]) -> bool:
    return len({point[STEP] for point in points}) == len(points)
