"""Keeps the history of each of a job's metrics, thinned with its extremes.

A metric's curve has up to MAX_CURVE_POINTS points for each attempt. A longer one keeps its ends and, of each of
BUCKETS equal stretches, the lowest value, the highest and the first NaN.
"""

from __future__ import annotations

import itertools
import json
import math

from gpuco.common.limits import MAX_CURVE_POINTS, MAX_METRICS

BUCKETS = MAX_CURVE_POINTS // 4  # each keeps up to three points, so thinning always makes room

# Where a job's count stands: the number of that count, which changes if it starts again; its step; and its share
Place = tuple[int, float, float | None]
_Point = tuple[int, float, float | None, Place | None]  # its number among all the values, its time, and its value


class Curve:
    def __init__(self) -> None:
        self._points: list[_Point] = []
        # Each as a number of values, and the count under which they came
        self._latest_count = self._longest_count = (0, -1)
        self._text: str | None = None

    def add(self, t_s: float, value: float | None, place: Place | None) -> None:
        self._points.append((self._points[-1][0] + 1 if self._points else 1, t_s, value, place))
        self._text = None
        if place:
            values, count = self._latest_count
            self._latest_count = (values + 1 if count == place[0] else 1, place[0])
            self._longest_count = max(self._longest_count, self._latest_count)
        if len(self._points) > MAX_CURVE_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keep both ends and, of each equal stretch, the lowest value, the highest and the first NaN."""
        width, kept = math.ceil(self._points[-1][0] / BUCKETS), [self._points[0], self._points[-1]]
        for _, group in itertools.groupby(self._points, lambda point: (point[0] - 1) // width):
            stretch = list(group)
            finite = sorted((point for point in stretch if point[2] is not None), key=lambda point: point[2] or 0.0)
            kept += (*finite[:1], *finite[-1:], *[point for point in stretch if point[2] is None][:1])
        self._points = sorted(set(kept), key=lambda point: point[0])

    @property
    def text(self) -> str:
        """The points as JSON. The agent passes that on and stores it, and parses it only when it is asked for."""
        self._text = self._text or json.dumps(self._with_steps(), separators=(",", ":"))
        return self._text

    def _with_steps(self) -> list[tuple[float, float, float | None, float | None]]:
        """Return each as a `model.curve.Point`. All steps are of one count, or else they are the values' numbers."""
        values, count = self._longest_count
        if 2 * values <= self._points[-1][0]:
            return [(t_s, number, value, None) for number, t_s, value, _ in self._points]
        first = next(((number, own[1]) for number, _, _, own in self._points if own and own[0] == count), (0, 0.0))
        points, place = [], None
        for number, t_s, value, own in self._points:
            place = own if own and own[0] == count else place
            # A value from before that count is at its start, unless the count goes on from the values' numbers.
            step, share = place[1:] if place else (number if first[0] == first[1] else 0.0, None)
            points.append((t_s, step, value, share))
        return points


class Curves:
    def __init__(self) -> None:
        self._by_name: dict[str, Curve] = {}
        self._count, self._done, self._total = 0, 0.0, -1.0

    def place_of(self, done: float, total: float | None) -> Place:
        """Return where the job's count stands. One that starts again or changes its total is another count."""
        self._count += (total or 0.0) != self._total or done < self._done / 2
        self._done, self._total = done, total or 0.0
        return self._count, done, round(done / total, 4) if total else None

    def add(self, name: str, t_s: float, value: float | None, place: Place | None) -> None:
        if name not in self._by_name:
            self._by_name[name] = Curve()
        self._by_name[name].add(t_s, value, place)

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)

    def bound_to(self, names: set[str]) -> None:
        """Drop the curves of what is no longer a metric, once there are too many."""
        if len(self._by_name) > 2 * MAX_METRICS:
            self._by_name = {name: curve for name, curve in self._by_name.items() if name in names}

    def texts(self, names: list[str]) -> dict[str, str]:
        return {name: self._by_name[name].text for name in names if name in self._by_name}
