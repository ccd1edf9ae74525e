"""Downsamples a trace for plotting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuco.recordings.buckets import Buckets
from gpuco.recordings.trace import Array, Trace, runs_of


@dataclass(frozen=True)
class Curve:
    """A downsampled series. Each gap has a NaN, so that no line is drawn across it."""

    at_s: Array
    mean: Array
    low: Array
    high: Array


def downsample(trace: Trace, values: Array, points: int) -> Curve:
    step_s = max((trace.end_s - trace.at_s[0]) / points, 1e-6)
    buckets = Buckets(trace.at_s, step_s)
    at_s, ends_s = buckets.first(trace.at_s), buckets.last(trace.at_s + trace.span_s)
    gaps = np.flatnonzero(at_s[1:] - ends_s[:-1] > step_s) + 1
    series = (buckets.mean(values), buckets.lowest(values), buckets.highest(values))
    return Curve(np.insert(at_s, gaps, ends_s[gaps - 1]), *(np.insert(s, gaps, np.nan) for s in series))


def throttled_spans(trace: Trace, heat: Array, points: int) -> list[tuple[float, float]]:
    """Return the start and length of each throttled span, joining those too close to tell apart in a plot."""
    starts, ends = runs_of(heat > 0)
    if not len(starts):
        return []
    starts_s, ends_s = trace.at_s[starts], trace.at_s[ends - 1] + trace.span_s[ends - 1]
    apart = starts_s[1:] - ends_s[:-1] > (trace.end_s - trace.at_s[0]) / points
    starts_s, ends_s = starts_s[np.append(True, apart)], ends_s[np.append(apart, True)]
    return list(zip(starts_s.tolist(), (ends_s - starts_s).tolist(), strict=True))


def joined_spans(trace: Trace, spans: list[tuple[float, float]], most: int) -> list[tuple[float, float]]:
    """Turn starts and ends into starts and lengths. Spans that start too close together to tell apart become one."""
    closest_s, joined = (trace.end_s - trace.at_s[0]) / most, list[tuple[float, float]]()
    for start_s, end_s in sorted(spans):
        if joined and start_s - joined[-1][0] < closest_s:
            start_s, end_s = joined[-1][0], max(end_s, sum(joined.pop()))
        joined.append((start_s, end_s - start_s))
    return joined


def time_ticks(start_s: float, end_s: float, most: int) -> list[float]:
    steps_s = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2592000)
    step_s = next((step for step in steps_s if (end_s - start_s) / step <= most), (end_s - start_s) / most)
    return [float(tick) for tick in np.arange(np.ceil(start_s / step_s) * step_s, end_s, step_s)]
