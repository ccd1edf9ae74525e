"""Sums up a trace's samples over equal spans of time. A missing reading counts for nothing."""

from __future__ import annotations

import numpy as np

from gpuco.recordings.trace import Array


class Buckets:
    """Only the spans that have a sample."""

    def __init__(self, at_s: Array, step_s: float) -> None:
        numbers = (at_s - at_s[0]) // step_s
        self._starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        self.numbers: Array = numbers[self._starts]

    def first(self, values: Array) -> Array:
        return values[self._starts]

    def last(self, values: Array) -> Array:
        return values[self._starts + np.diff(self._starts, append=len(values)) - 1]

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(np.nan_to_num(values.astype(float)), self._starts)

    def mean(self, values: Array) -> Array:
        counts = self.sum(~np.isnan(values))
        return self.sum(values) / np.where(counts, counts, np.nan)

    def lowest(self, values: Array) -> Array:
        return np.fmin.reduceat(values, self._starts)

    def highest(self, values: Array) -> Array:
        return np.fmax.reduceat(values, self._starts)
