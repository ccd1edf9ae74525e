"""Predictions from a card's thermal model. At these time scales, the die's temperature follows power at once."""

from __future__ import annotations

import math

from gpuco.model.profile import GpuBaseline, ThermalModel

ASSUMED_AMBIENT_C = 30.0
ASSUMED_SINK_TAU_S = 70.0  # measured cards lie between 45 and 150 s
ASSUMED_DIE_SHARE = 0.1  # of the whole heat path


def steady_c(model: ThermalModel, power_w: float) -> float:
    return model.ambient_c + (model.die_c_per_w + model.sink_c_per_w) * power_w


def sustainable_w(model: ThermalModel, limit_c: float) -> float:
    return (limit_c - model.ambient_c) / (model.die_c_per_w + model.sink_c_per_w)


def temperature_after(model: ThermalModel, start_c: float, power_w: float, seconds: float) -> float:
    end_c = steady_c(model, power_w)
    return end_c + (start_c - end_c) * math.exp(-seconds / model.sink_tau_s)


def seconds_to_reach(model: ThermalModel, start_c: float, before_w: float, power_w: float, target_c: float) -> float:
    """Return the time from a change of power until the card passes `target_c`; infinite if it never does."""
    start_c += model.die_c_per_w * (power_w - before_w)
    end_c = steady_c(model, power_w)
    direction = 1 if power_w > before_w else -1
    if direction * (target_c - start_c) <= 0:
        return 0.0
    if direction * (end_c - target_c) <= 0:
        return math.inf
    return model.sink_tau_s * math.log((end_c - start_c) / (end_c - target_c))


def rough_model(baseline: GpuBaseline, throttle_c: float) -> ThermalModel | None:
    """Estimate a model from the power at which the card throttles, since it is then at its throttle point."""
    if not baseline.throttled_w or throttle_c <= ASSUMED_AMBIENT_C:
        return None
    c_per_w = (throttle_c - ASSUMED_AMBIENT_C) / baseline.throttled_w
    return ThermalModel(
        ASSUMED_AMBIENT_C,
        ASSUMED_DIE_SHARE * c_per_w,
        1.0,
        (1 - ASSUMED_DIE_SHARE) * c_per_w,
        ASSUMED_SINK_TAU_S,
    )
