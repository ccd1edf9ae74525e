"""Turns one GPU's timestamps into a timeline that never goes backwards, with a duration for each row.

No time or energy is counted for a gap of over GAP_INTERVALS intervals and over SHORTEST_GAP_S s. If the clock goes
backwards, the rows are used in the order of the file.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuco.recordings.trace import Array

GAP_INTERVALS = 5
SHORTEST_GAP_S = 5.0


@dataclass(frozen=True)
class Timeline:
    at_s: Array
    span_s: Array
    steps_back: int
    gaps: int
    gap_s: float


def build_timeline(timestamps_s: Array, lone_span_s: float = 1.0) -> Timeline:
    """Build the timeline. `lone_span_s` is the interval if the timestamps show none."""
    steps_s = np.round(np.diff(timestamps_s), 6)
    forward_s = steps_s[steps_s > 0]
    tick_s = float(np.median(forward_s)) if len(forward_s) else lone_span_s
    back = steps_s < 0
    steps_s = _spread(np.append(np.where(back, tick_s, steps_s), tick_s), tick_s)
    # A long step between two other long ones is a slower sampling interval, not a gap.
    padded_s = np.pad(steps_s, 1, mode="reflect")
    usual_s = np.maximum(np.median(steps_s), np.minimum(padded_s[:-2], padded_s[2:]))
    is_gap = steps_s > np.maximum(SHORTEST_GAP_S, GAP_INTERVALS * usual_s)
    return Timeline(
        at_s=np.round(timestamps_s[0] + np.cumsum(steps_s) - steps_s, 6),
        span_s=np.where(is_gap, usual_s, steps_s),
        steps_back=int(back.sum()),
        gaps=int(is_gap.sum()),
        gap_s=float((steps_s - usual_s)[is_gap].sum()),
    )


def _spread(steps_s: Array, tick_s: float) -> Array:
    """Divide the tick after a repeated timestamp evenly among the rows that have it."""
    ends = np.flatnonzero(steps_s > 0)
    sizes = np.diff(ends, prepend=-1)
    shares_s = np.minimum(steps_s[ends], tick_s) / sizes
    spread_s = np.repeat(shares_s, sizes)
    spread_s[ends] += steps_s[ends] - shares_s * sizes
    return spread_s
