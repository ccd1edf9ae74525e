"""Fits a thermal model to a recorded card, and derives predictions and a GPU profile from it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from gpuco.learn import thermal
from gpuco.learn.thermal_fit import Fit, Readings, TooLittleVariationError, fit_thermal_model, second_half_rmse_c
from gpuco.model.policy import CooldownRules
from gpuco.model.profile import GpuProfile
from gpuco.recordings.analysis import CardAnalysis
from gpuco.recordings.buckets import Buckets
from gpuco.recordings.trace import Trace

MAX_FIT_SECONDS = 200_000  # of a longer log, only the end is used


@dataclass(frozen=True)
class Calibration:
    card: CardAnalysis
    fit: Fit
    holdout_rmse_c: float | None  # of another fit, on the first half alone, for the second half
    idle_w: float
    load_w: float

    @property
    def steady_c(self) -> float:
        return thermal.steady_c(self.fit.model, self.load_w)

    @property
    def throttle_c(self) -> float | None:
        """The throttle point, or None if it would be NVIDIA's assumed for another make."""
        throttling = self.card.throttling
        return (
            None if self.card.trace.is_of_another_make and throttling.throttle_c_is_assumed else throttling.throttle_c
        )

    @property
    def sustainable_w(self) -> float | None:
        return None if self.throttle_c is None else thermal.sustainable_w(self.fit.model, self.throttle_c)

    @property
    def time_to_throttle_s(self) -> float | None:
        """The time from idle to throttling under the log's load, or None if it never throttles or that is unknown."""
        if self.throttle_c is None:
            return None
        model = self.fit.model
        idle_c = thermal.steady_c(model, self.idle_w)
        seconds = thermal.seconds_to_reach(model, idle_c, self.idle_w, self.load_w, self.throttle_c)
        return seconds if math.isfinite(seconds) else None

    @property
    def cooling_c(self) -> tuple[float, float]:
        """The temperature under the log's load, and the one at which the `benchmark` policy starts a job."""
        hot_c = min(self.steady_c, self.throttle_c or math.inf)
        return hot_c, min(hot_c, thermal.steady_c(self.fit.model, self.idle_w) + CooldownRules().above_resting_c)

    @property
    def time_to_cool_s(self) -> float | None:
        hot_c, cool_c = self.cooling_c
        seconds = thermal.seconds_to_reach(
            self.fit.model, hot_c, min(self.load_w, self.sustainable_w or math.inf), self.idle_w, cool_c
        )
        return seconds if math.isfinite(seconds) and not self.fit.cooling_doubt else None

    def as_profile(self, name: str) -> GpuProfile:
        card, trace = self.card, self.card.trace
        base = card.profile or GpuProfile(name, idle_w=self.idle_w)
        total_mib = trace.typical("total_mib")
        return dataclasses.replace(
            base,
            name=trace.name or base.name,
            matches=(trace.name,) if trace.name else base.matches,
            uuid=trace.uuid,
            index=trace.index,
            calibrated=True,
            power_limit_w=card.power_limit_w or base.power_limit_w,
            idle_w=round(self.idle_w, 1),
            memory_mib=round(total_mib) if total_mib else base.memory_mib,
            throttle_c=None if card.throttling.throttle_c_is_assumed else card.throttling.throttle_c,
            hard_limit_c=trace.typical("hard_limit_c") or base.hard_limit_c,
            loaded_clock_mhz=card.throttling.cool_clock_mhz or base.loaded_clock_mhz,
            thermal=self.fit.model,
            source=f"gpuco calibrate: error of {self.fit.block_rmse_c:.2f} °C on held-out blocks of the log.",
        )


def calibrate(card: CardAnalysis) -> Calibration:
    """Fit the card's model, or raise TooLittleVariationError to say what the log lacks."""
    if card.recording.unreliable_because:
        raise TooLittleVariationError("too much of the log cannot be read; `gpuco analyze` lists those lines")
    if not card.recording.timed:
        raise TooLittleVariationError("it has no usable timestamps; give --interval")
    readings = readings_of(card.trace)
    fit = fit_thermal_model(readings)
    loads_w = [card.unthrottled_w(period.rows) or 0.0 for period in card.busy_periods if period.duration_s >= 10]
    load_w = max(loads_w, default=0.0) or float(np.nanquantile(card.trace["power_w"], 0.9))
    idle_w = min(card.idle_w or math.inf, float(np.nanmin(card.trace["power_w"])) + 5)
    return Calibration(card, fit, second_half_rmse_c(readings), idle_w, load_w)


def readings_of(trace: Trace) -> Readings:
    for column, name in (("temperature_c", "temperature.gpu"), ("power_w", "power.draw")):
        if column not in trace:
            raise TooLittleVariationError(f"{name} was not recorded")
    seconds = Buckets(trace.at_s, 1.0)
    power_w, temperature_c, fan_pct = (seconds.mean(trace[name]) for name in ("power_w", "temperature_c", "fan_pct"))
    gap_s = seconds.sum(np.append(0, np.diff(trace.at_s) - trace.span_s[:-1]))
    rows = np.flatnonzero(~np.isnan(power_w + temperature_c))[-MAX_FIT_SECONDS:]
    with_fan = rows[~np.isnan(fan_pct[rows])]
    latest_fan = np.maximum(0, np.searchsorted(with_fan, rows, side="right") - 1)  # or else the first
    return Readings(
        seconds.numbers[rows],
        gap_s[rows],
        power_w[rows],
        temperature_c[rows],
        fan_pct[with_fan[latest_fan]] if len(with_fan) else None,
    )
