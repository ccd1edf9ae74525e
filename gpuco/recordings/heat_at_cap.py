"""Finds heat that sets no thermal reason: at steady watts a hotter card leaks more, and so clocks lower.

- At a power cap, a hotter chip leaks more and clocks lower, with no thermal reason. That counts as speed lost if the
  clock falls by MIN_FALL while the card warms by MIN_RISE_C °C at steady power. It is not time throttled.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuco.learn.heat import LOADED_PCT
from gpuco.recordings.throttling import Throttling
from gpuco.recordings.trace import Array, Mask, Trace, runs_of

STEADY_POWER = 0.02  # around its median
MIN_ROWS, MIN_RISE_C, MIN_FALL = 10, 10.0, 0.05
MIN_CORRELATION = 0.8  # or it was the work that changed
END_C = 5.0  # the coolest and the hottest rows are those within this of either end


@dataclass(frozen=True)
class HeatAtCap:
    """The figures are those of the period in which the clock fell most."""

    clock_fall: float
    power_w: float
    from_c: float
    to_c: float
    slowdown: Array  # for each row of the log, the share of its period's cool clock that was lost


def find_heat_at_cap(trace: Trace, throttling: Throttling) -> HeatAtCap | None:
    temperature_c, clock_mhz, power_w = trace["temperature_c"], trace["sm_clock_mhz"], trace["power_w"]
    loaded = ~(trace["utilization_pct"] < LOADED_PCT) & ~np.isnan(temperature_c + clock_mhz + power_w)
    usable = loaded & (throttling.power_cap != 0) & ~(throttling.heat > 0)  # without a limit, steady watts suggest one
    slowdown, found = np.zeros(len(trace)), []
    starts, ends = runs_of(loaded)
    for period in map(slice, starts[ends - starts >= MIN_ROWS], ends[ends - starts >= MIN_ROWS]):
        rows = period.start + np.flatnonzero(_is_steady(power_w[period], usable[period]))
        celsius, mhz = temperature_c[rows], clock_mhz[rows]
        if len(rows) < MIN_ROWS or np.ptp(celsius) < MIN_RISE_C or not np.ptp(mhz):
            continue
        cool_mhz, hot_mhz = (
            np.median(mhz[celsius <= celsius.min() + END_C]),
            np.median(mhz[celsius >= celsius.max() - 1]),
        )
        if hot_mhz <= (1 - MIN_FALL) * cool_mhz and np.corrcoef(celsius, mhz)[0, 1] <= -MIN_CORRELATION:
            slowdown[rows] = np.clip(1 - mhz / cool_mhz, 0, 1)
            found.append((1 - hot_mhz / cool_mhz, np.median(power_w[rows]), celsius.min(), celsius.max()))
    if not found:
        return None
    clock_fall, steady_w, from_c, to_c = map(float, max(found))
    return HeatAtCap(clock_fall, steady_w, from_c, to_c, slowdown)


def _is_steady(power_w: Array, usable: Mask) -> Mask:
    if not usable.any():
        return usable
    steady = usable & (np.abs(power_w - np.median(power_w[usable])) <= STEADY_POWER * np.median(power_w[usable]))
    return steady if steady.sum() >= usable.sum() / 2 else np.zeros_like(usable)
