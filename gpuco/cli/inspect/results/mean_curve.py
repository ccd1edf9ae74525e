"""Averages the curves of several runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuco.display.curve_layout import Line


class MeanCurve(NamedTuple):
    xs: list[float]
    means: list[float]  # these three are NaN where a run's value is
    lows: list[float]  # one sample deviation below the mean, and one above
    highs: list[float]


def mean_curve(lines: Sequence[Line]) -> MeanCurve | None:
    """Average the stretch that all lines cover, if there is one. Beyond it, the mean would jump as runs drop out."""
    first, last = max(line[0][0] for line in lines), min(line[-1][0] for line in lines)
    if first > last:
        return None
    densest = max(([x for x, _ in line if first <= x <= last] for line in lines), key=len)
    xs = sorted({first, *densest, last})
    values = np.array(
        [np.interp(xs, [x for x, _ in line], [math.nan if y is None else y for _, y in line]) for line in lines]
    )
    means, deviations = values.mean(axis=0), values.std(axis=0, ddof=1 if lines[1:] else 0)
    return MeanCurve(xs, means.tolist(), (means - deviations).tolist(), (means + deviations).tolist())
