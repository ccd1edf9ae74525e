"""Detects throttling from one card's samples, and learns the card's baseline."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from gpuco.model.gpu import NEAR_C, GpuSample
from gpuco.model.profile import GpuBaseline

LOADED_PCT = 50.0
IDLE_PCT = 5.0
CLOCK_DIP = 0.97  # of the cool clock; less is a slowdown, more is jitter
AT_POWER_CAP = 0.97  # of the limit
COOL_C = 45.0  # a warmer card may still be cooling, so its temperature does not yet count as the resting one
SETTLED_S = 90.0  # a card that idles this long without getting cooler is at its resting temperature
SENSOR_LAG_S = 2.0  # NVML averages power and utilisation over up to a second
MEAN_TIME_CONSTANT_S = 30.0  # time constant of the running means


def is_heat_throttled(sample: GpuSample, cool_clock_mhz: float | None) -> bool | None:
    """Whether heat lowers the clock; None if unknown. NVML's reasons decide, or the clock if there are none.

    The clock is compared with the card's own while it was cool, since healthy cards never reach their advertised one.
    """
    near = sample.headroom_c is not None and sample.headroom_c <= NEAR_C
    if (limits := sample.clock_limits) is not None:
        if "idle" in limits or sample.utilization_pct == 0:
            return False  # some cards still report heat while they idle
        return "heat" in limits or (near and "hardware" in limits and "power_brake" not in limits)
    if sample.sm_clock_mhz is None or sample.temperature_c is None:
        return None
    return (
        near
        and _is_loaded(sample)
        and not is_power_capped(sample)
        and cool_clock_mhz is not None
        and sample.sm_clock_mhz < CLOCK_DIP * cool_clock_mhz
    )


def is_power_capped(sample: GpuSample) -> bool:
    if sample.clock_limits is not None:
        return "power" in sample.clock_limits
    if sample.power_w is None or sample.power_limit_w is None:
        return False
    return sample.power_w >= AT_POWER_CAP * sample.power_limit_w


def _is_loaded(sample: GpuSample) -> bool:
    return sample.utilization_pct is not None and sample.utilization_pct >= LOADED_PCT


class HeatTracker:
    def __init__(self, baseline: GpuBaseline, recover_by_c: float) -> None:
        self.baseline = baseline
        self.recover_by_c = recover_by_c
        self.throttled: bool | None = None
        self.overheated = False  # it throttled, and has not recovered since
        self.throttled_s = 0.0  # since it last recovered
        self._idle_s = 0.0
        self._lowest_idle_c = math.inf
        self._not_cooler_s = 0.0

    def observe(self, sample: GpuSample, elapsed_s: float, limited: bool = False) -> None:
        """Update from one sample. `limited` means that gpuco has lowered the power limit, and so the clock."""
        self.throttled = is_heat_throttled(sample, self.baseline.cool_clock_mhz)
        if self.throttled:
            self.overheated = True
            self.throttled_s += elapsed_s
            self._learn(elapsed_s, throttled_w=sample.power_w, throttled_clock_mhz=sample.sm_clock_mhz)
        elif sample.headroom_c is not None and sample.headroom_c >= self.recover_by_c:
            self.reset_throttling()
        cool = sample.headroom_c is None or sample.headroom_c > NEAR_C
        if cool and not (self.throttled or limited) and _is_loaded(sample):
            self._learn(elapsed_s, cool_clock_mhz=sample.sm_clock_mhz)
        self._observe_idling(sample, elapsed_s)

    def reset_throttling(self) -> None:
        self.overheated, self.throttled_s = False, 0.0

    def unthrottled_power_w(self, sample: GpuSample) -> float | None:
        """Return the power that the work would draw on a cool card, so that throttling does not hide a job's load."""
        cool_mhz = self.baseline.cool_clock_mhz
        if sample.power_w is None or not (self.throttled and cool_mhz and sample.sm_clock_mhz):
            return sample.power_w
        restored_w = sample.power_w * max(1.0, cool_mhz / sample.sm_clock_mhz) ** 2  # voltage falls with the clock
        return min(restored_w, sample.power_limit_w or restored_w)

    def _observe_idling(self, sample: GpuSample, elapsed_s: float) -> None:
        idle = not sample.processes if sample.utilization_pct is None else sample.utilization_pct < IDLE_PCT
        if not idle:
            self._idle_s, self._lowest_idle_c = 0.0, math.inf
            return
        if self._idle_s >= SENSOR_LAG_S:
            self._learn(elapsed_s, idle_w=sample.power_w)
        self._idle_s += elapsed_s
        if sample.temperature_c is None:
            return
        if sample.temperature_c < self._lowest_idle_c:
            self._lowest_idle_c, self._not_cooler_s = sample.temperature_c, 0.0
        self._not_cooler_s += elapsed_s
        resting_c = self.baseline.resting_c
        if sample.temperature_c < (COOL_C if resting_c is None else resting_c) or self._not_cooler_s >= SETTLED_S:
            self.baseline = replace(self.baseline, resting_c=sample.temperature_c)

    def _learn(self, elapsed_s: float, **readings: float | None) -> None:
        weight = -math.expm1(-elapsed_s / MEAN_TIME_CONSTANT_S)
        means: dict[str, Any] = {}
        for name, reading in readings.items():
            if reading is not None:
                before = getattr(self.baseline, name)
                means[name] = reading if before is None else before + weight * (reading - before)
        self.baseline = replace(self.baseline, **means)
