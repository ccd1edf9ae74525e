"""The history of one metric of a job."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

from gpuco.common.limits import MAX_CURVE_POINTS

MAX_TEXT_LENGTH = 100 * MAX_CURVE_POINTS
_LARGEST = 1.8e308


class Point(NamedTuple):
    t_s: float  # of the job's work
    step: float  # its count of the whole job, or without one the number of this value
    value: float | None  # None is NaN or infinity
    share: float | None  # of the whole job, if its count has a total


JobsCurves = dict[int, dict[str, list[Point]]]  # by job, and by metric


def parse_curve(text: str) -> list[Point]:
    """Return the points that a supervisor has sent. The job's user can make it say anything, so nonsense gives none."""
    try:
        points = [Point(*each) for each in json.loads(text)]
        numbers = (number for point in points for number in (point.t_s, point.step, point.value or 0, point.share or 0))
        return points if all(-_LARGEST < number < _LARGEST for number in numbers) else []
    except (ValueError, TypeError, RecursionError):
        return []


def joined(curves: Iterable[tuple[float, list[Point]]]) -> list[Point]:
    """Join the curves of attempts that each went on from a checkpoint. Each comes with the work before its attempt."""
    whole: list[Point] = []
    for before_s, points in curves:
        starts_again = bool(whole and points) and points[0].share is None and points[0].step == 1
        offset = whole[-1].step if starts_again else 0.0
        whole += (each._replace(t_s=round(each.t_s + before_s, 2), step=each.step + offset) for each in points)
    return whole
