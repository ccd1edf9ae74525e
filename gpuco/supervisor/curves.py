"""Keeps the history of each of a job's metrics, thinned with its extremes."""

from __future__ import annotations

import itertools
import json
import math

from gpuco.common.limits import MAX_CURVE_POINTS, MAX_METRICS

BUCKETS = MAX_CURVE_POINTS // 4  # each keeps up to three points, so thinning always makes room

# Its number among all the metric's values, and then the fields of `model.curve.Point`
_Point = tuple[int, float, float, float | None, float | None]


class Curve:
    def __init__(self) -> None:
        self.points: list[_Point] = []
        self._text: str | None = None

    def add(self, t_s: float, step: float | None, value: float | None, share: float | None) -> None:
        """Add a value. Without a step, its number stands for that."""
        number = self.points[-1][0] + 1 if self.points else 1
        self.points.append((number, t_s, number if step is None else step, value, share))
        self._text = None
        if len(self.points) > MAX_CURVE_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keep both ends and, of each equal stretch, the lowest value, the highest and the first NaN."""
        width, kept = math.ceil(self.points[-1][0] / BUCKETS), {self.points[0], self.points[-1]}
        for _, group in itertools.groupby(self.points, lambda point: (point[0] - 1) // width):
            stretch = list(group)
            finite = sorted((point for point in stretch if point[3] is not None), key=lambda point: point[3] or 0.0)
            kept.update(finite[:1], finite[-1:], [point for point in stretch if point[3] is None][:1])
        self.points = sorted(kept)

    @property
    def text(self) -> str:
        """The points as JSON. The agent passes that on and stores it, and parses it only when it is asked for."""
        self._text = self._text or json.dumps([point[1:] for point in self.points], separators=(",", ":"))
        return self._text


class Curves:
    def __init__(self) -> None:
        self._by_name: dict[str, Curve] = {}

    def add(self, name: str, t_s: float, step: float | None, value: float | None, share: float | None) -> None:
        if name not in self._by_name:
            self._by_name[name] = Curve()
        self._by_name[name].add(t_s, step, value, share)

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)

    def bound_to(self, names: set[str]) -> None:
        """Drop the curves of what is no longer a metric, once there are too many."""
        if len(self._by_name) > 2 * MAX_METRICS:
            self._by_name = {name: curve for name, curve in self._by_name.items() if name in names}

    def texts(self, names: list[str]) -> dict[str, str]:
        return {name: self._by_name[name].text for name in names if name in self._by_name}
