"""When a recorded card was slowed, and by what. The live rule, with hindsight for what a log leaves out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuco.learn.heat import AT_POWER_CAP, CLOCK_DIP, LOADED_PCT
from gpuco.model import gpu
from gpuco.model.gpu import ASSUMED_THROTTLE_C, NEAR_C
from gpuco.recordings.trace import Array, Mask, Trace

SURELY_COOL_C = 8.0  # below the throttle point
LOWEST_THROTTLE_C = 72.0
CLEAR_DIP = 0.9


@dataclass(frozen=True)
class Throttling:
    """Each array is the share of a row's time, or NaN where that cannot be told."""

    heat: Array
    power_cap: Array
    hardware: Array  # a power brake, or a hardware slowdown far from the throttle point
    inferred: bool
    throttle_c: float
    throttle_c_is_assumed: bool
    cool_clock_mhz: float | None

    def slowdown(self, trace: Trace) -> Array:
        """For each row, the share of the cool clock that heat took."""
        if not self.cool_clock_mhz:
            return np.zeros(len(trace))
        dip = np.clip(1 - trace["sm_clock_mhz"] / self.cool_clock_mhz, 0, 1)
        return np.nan_to_num(np.where(self.heat > 0, dip, 0.0))


def find_throttling(trace: Trace, limit_w: Array, profile_throttle_c: float | None) -> Throttling:
    temperature_c, clock_mhz, reasons = trace["temperature_c"], trace["sm_clock_mhz"], trace["clock_reasons"]
    loaded, has_reasons = _loaded(trace), ~np.isnan(reasons)
    known_c = trace.typical("throttle_c") or profile_throttle_c
    throttle_c = known_c or _apparent_throttle_c(trace, loaded)
    near = temperature_c >= np.nan_to_num(trace["throttle_c"], nan=throttle_c) - NEAR_C
    bits = np.nan_to_num(reasons).astype(np.int64)

    def flagged(wanted: int) -> Mask:
        return (bits & wanted).astype(bool)

    working = ~flagged(gpu.IDLE) & (trace["utilization_pct"] != 0)
    slowed_by_hardware = flagged(gpu.HARDWARE_SLOWDOWN) & ~flagged(gpu.POWER_BRAKE)
    by_reasons = working & (flagged(gpu.SOFTWARE_THERMAL | gpu.HARDWARE_THERMAL) | (near & slowed_by_hardware))
    capped = np.where(has_reasons, flagged(gpu.POWER_CAP), trace["power_w"] >= AT_POWER_CAP * limit_w)
    cool_clock_mhz = trace.typical("cool_clock_mhz") or _cool_clock_mhz(trace, loaded & ~by_reasons, throttle_c)
    by_clock = near & loaded & ~capped & (clock_mhz < CLOCK_DIP * (cool_clock_mhz or 0))
    undecided = np.isnan(temperature_c) | (near & np.isnan(clock_mhz))
    heat = np.where(has_reasons, by_reasons, np.where(undecided, np.nan, by_clock))
    cap_is_known = has_reasons | ~np.isnan(trace["power_w"] + limit_w)
    hardware = flagged(gpu.HARDWARE_SLOWDOWN | gpu.POWER_BRAKE) & ~by_reasons
    return Throttling(
        heat=trace.columns.get("heat_share", heat),
        power_cap=trace.columns.get("power_cap_share", np.where(cap_is_known, capped, np.nan)),
        hardware=np.where(has_reasons, hardware, np.nan),
        inferred=not has_reasons.any() and "heat_share" not in trace,
        throttle_c=throttle_c,
        throttle_c_is_assumed=known_c is None,
        cool_clock_mhz=cool_clock_mhz,
    )


def _loaded(trace: Trace) -> Mask:
    if "utilization_pct" in trace:
        return trace["utilization_pct"] >= LOADED_PCT
    if "power_w" in trace:
        return trace["power_w"] >= 0.25 * float(np.nanmax(trace["power_w"]))
    return np.ones(len(trace), dtype=bool)


def _cool_clock_mhz(trace: Trace, loaded: Mask, throttle_c: float) -> float | None:
    """The usual clock under load while cool. If the card never was, the best that it showed."""
    clock_mhz = trace["sm_clock_mhz"]
    loaded = loaded & ~np.isnan(clock_mhz)
    cool = loaded & ~(trace["temperature_c"] > throttle_c - SURELY_COOL_C)
    if cool.sum() >= 3:
        return float(np.median(clock_mhz[cool]))
    return float(clock_mhz[loaded].max()) if loaded.any() else None


def _apparent_throttle_c(trace: Trace, loaded: Mask) -> float:
    """A card that stops getting hotter while its clock and power both fall has met its throttle point."""
    temperature_c, clock_mhz, power_w = trace["temperature_c"], trace["sm_clock_mhz"], trace["power_w"]
    loaded = loaded & ~np.isnan(temperature_c + clock_mhz + power_w)
    hottest_c = float(temperature_c[loaded].max(initial=0))
    hot = loaded & (temperature_c >= hottest_c - 1)
    before = loaded & ~hot
    if LOWEST_THROTTLE_C <= hottest_c < ASSUMED_THROTTLE_C and before.any():
        dips = (np.median(values[hot]) < CLEAR_DIP * np.median(values[before]) for values in (clock_mhz, power_w))
        if all(dips):
            return hottest_c
    return ASSUMED_THROTTLE_C
