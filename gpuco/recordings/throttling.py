"""Finds when and why a recorded card was slowed, by the agent's rule. Missing limits are inferred from the log.

- The throttle point comes from the log or a GPU profile, or is assumed. Unless the log states it, the card's peak
  temperature is used if that is lower, is at least LOWEST_THROTTLE_C °C, and both clock and power fell there.
- If the card is already hot when the log begins, the speed lost is only a lower bound. If no slowdown shows then, the
  answer is "unknown", and not "no".
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuco.devices import clock_reasons
from gpuco.learn.heat import AT_POWER_CAP, CLOCK_DIP, LOADED_PCT
from gpuco.model.gpu import ASSUMED_THROTTLE_C, NEAR_C
from gpuco.model.profile import GpuProfile
from gpuco.recordings.trace import Array, Mask, Trace

COOL_MARGIN_C = 8.0  # below the throttle point
LOWEST_THROTTLE_C = 72.0
CLEAR_DIP, UNEXPLAINED_DIP = 0.9, 0.85
MIN_SHARE_OF_MAX_CLOCK = 0.65  # a healthy Titan V computes at 0.7 of its advertised maximum


@dataclass(frozen=True)
class Throttling:
    """A card's slowdowns by cause. Each array has the share of each row's time, or NaN where it is unknown."""

    heat: Array
    power_cap: Array
    hardware: Array  # a power brake, or a hardware slowdown far from the throttle point
    unexplained: Array  # a low clock under load, with neither heat nor a power cap to account for it
    inferred: bool
    was_seen_cool: bool  # under load; if not, `cool_clock_mhz` is only a lower bound
    throttle_c: float
    throttle_c_is_assumed: bool
    cool_clock_mhz: float | None

    def slowdown(self, trace: Trace) -> Array:
        """Return, for each row, the share of the cool clock speed that was lost to heat."""
        if not self.cool_clock_mhz:
            return np.zeros(len(trace))
        dip = np.clip(1 - trace["sm_clock_mhz"] / self.cool_clock_mhz, 0, 1)
        return np.nan_to_num(np.where(self.heat > 0, dip, 0.0))


def find_throttling(trace: Trace, limit_w: Array, profile: GpuProfile | None) -> Throttling:
    temperature_c, clock_mhz, reasons = trace["temperature_c"], trace["sm_clock_mhz"], trace["clock_reasons"]
    loaded, has_reasons = _loaded(trace), ~np.isnan(reasons)
    rated_c = profile.throttle_c if profile else None
    throttle_c = trace.typical("throttle_c") or _apparent_throttle_c(trace, loaded, rated_c or ASSUMED_THROTTLE_C)
    near = temperature_c >= np.nan_to_num(trace["throttle_c"], nan=throttle_c) - NEAR_C
    bits = np.nan_to_num(reasons).astype(np.int64)

    def flagged(wanted: int) -> Mask:
        return (bits & wanted).astype(bool)

    working = ~flagged(clock_reasons.IDLE) & (trace["utilization_pct"] != 0)
    slowed_by_hardware = flagged(clock_reasons.HARDWARE_SLOWDOWN) & ~flagged(clock_reasons.POWER_BRAKE)
    by_reasons = working & (
        flagged(clock_reasons.SOFTWARE_THERMAL | clock_reasons.HARDWARE_THERMAL) | (near & slowed_by_hardware)
    )
    capped = np.where(has_reasons, flagged(clock_reasons.POWER_CAP), trace["power_w"] >= AT_POWER_CAP * limit_w)
    seen_mhz = trace.typical("cool_clock_mhz") or _cool_clock_mhz(trace, loaded & ~by_reasons, throttle_c)
    cool_clock_mhz = seen_mhz or _min_cool_clock_mhz(trace, loaded, profile)
    by_clock = near & loaded & ~capped & (clock_mhz < CLOCK_DIP * (cool_clock_mhz or 0))
    unexplained = loaded & ~has_reasons & ~near & ~capped & (clock_mhz < UNEXPLAINED_DIP * (cool_clock_mhz or 0))
    undecided = (
        np.isnan(temperature_c) | (near & np.isnan(clock_mhz)) | (unexplained & (temperature_c >= LOWEST_THROTTLE_C))
    )
    undecided |= near & loaded & ~capped & ~by_clock & (seen_mhz is None)
    if trace.is_of_another_make:  # it throttles by other sensors, at other temperatures
        undecided, unexplained = np.ones_like(loaded), np.zeros_like(loaded)
    heat = np.where(has_reasons, by_reasons, np.where(undecided, np.nan, by_clock))
    cap_is_known = has_reasons | ~np.isnan(trace["power_w"] + limit_w)
    hardware = flagged(clock_reasons.HARDWARE_SLOWDOWN | clock_reasons.POWER_BRAKE) & ~by_reasons
    return Throttling(
        heat=trace.columns.get("heat_share", heat),
        power_cap=trace.columns.get("power_cap_share", np.where(cap_is_known, capped, np.nan)),
        hardware=np.where(has_reasons, hardware, np.nan),
        inferred=not has_reasons.any() and "heat_share" not in trace,
        throttle_c=throttle_c,
        throttle_c_is_assumed="throttle_c" not in trace and throttle_c != rated_c,
        unexplained=unexplained.astype(float),
        was_seen_cool=seen_mhz is not None,
        cool_clock_mhz=cool_clock_mhz,
    )


def _loaded(trace: Trace) -> Mask:
    if "utilization_pct" in trace:
        return trace["utilization_pct"] >= LOADED_PCT
    if "power_w" in trace:
        return trace["power_w"] >= 0.25 * float(np.nanmax(trace["power_w"]))
    return trace["sm_clock_mhz"] >= 0.3 * float(np.nanmax(trace["sm_clock_mhz"], initial=0))


def _cool_clock_mhz(trace: Trace, loaded: Mask, throttle_c: float) -> float | None:
    clock_mhz = trace["sm_clock_mhz"]
    loaded = loaded & ~np.isnan(clock_mhz)
    cool = loaded & ~(trace["temperature_c"] > throttle_c - COOL_MARGIN_C)
    return float(np.median(clock_mhz[cool])) if cool.sum() >= min(3, len(trace)) else None


def _min_cool_clock_mhz(trace: Trace, loaded: Mask, profile: GpuProfile | None) -> float | None:
    """Return a lower bound on the cool clock speed, for a log that starts with the card already hot."""
    best_mhz = float(np.nanmax(trace["sm_clock_mhz"][loaded], initial=0))
    rated_mhz = (profile and profile.loaded_clock_mhz) or MIN_SHARE_OF_MAX_CLOCK * (trace.typical("max_clock_mhz") or 0)
    return max(best_mhz, rated_mhz) or None


def _apparent_throttle_c(trace: Trace, loaded: Mask, expected_c: float) -> float:
    """Infer the throttle point: the peak temperature if clock and power both fell there, else `expected_c`."""
    temperature_c, clock_mhz, power_w = trace["temperature_c"], trace["sm_clock_mhz"], trace["power_w"]
    loaded = loaded & ~np.isnan(temperature_c + clock_mhz)
    hottest_c = float(temperature_c[loaded].max(initial=0))
    hot = loaded & (temperature_c >= hottest_c - 1)
    before = loaded & ~hot
    if LOWEST_THROTTLE_C <= hottest_c < expected_c and before.any():
        dips = (
            np.median(values[hot]) < CLEAR_DIP * np.median(values[before])
            for values in (clock_mhz, power_w)
            if not np.isnan(values[loaded]).any()
        )
        if all(dips):
            return hottest_c
    return expected_c
