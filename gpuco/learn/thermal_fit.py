"""Fits the thermal model to a card's power and temperature. It loads SciPy, so the live agent never imports it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded
from scipy.ndimage import median_filter
from scipy.optimize import least_squares

from gpuco.model.profile import ThermalModel

Array = NDArray[np.float64]

# Lowest, first guess and highest. Looser bounds can fit better, with a room at 50 °C that predicts cooling wrongly.
BOUNDS = {
    "ambient_c": (10.0, 30.0, 45.0),
    "die_c_per_w": (0.0, 0.03, 1.0),
    "die_tau_s": (0.2, 1.0, 8.0),
    "sink_c_per_w": (0.001, 0.2, 3.0),
    "sink_tau_s": (10.0, 60.0, 600.0),
}
FAN_GAIN_BOUNDS = (0.0, 0.5, 4.0)
MIN_SECONDS, MIN_ROWS, MIN_RISE_C, MIN_POWER_STEP = 120.0, 20, 5.0, 0.15
BLOCK_S, HELD_OUT_EVERY = 15.0, 3
MIN_FAN_CHANGE_PCT = 5.0
MAX_GAP_S = 60.0  # after a longer one, the model starts again from the measured temperature
TRUSTED_RMSE_C = 1.25  # on blocks, which are easier to predict than a whole half
COOLING_RMSE_C = 2.0
COOLING_S = 15.0


class TooLittleVariationError(Exception):
    pass


@dataclass(frozen=True)
class Readings:
    """A card's readings, with at most one row per second."""

    at_s: Array
    gap_before_s: Array
    power_w: Array
    temperature_c: Array
    fan_pct: Array | None


@dataclass(frozen=True)
class Fit:
    model: ThermalModel  # at the fan's usual speed under load, if the fan was used
    fan_gain: float | None  # the heat sink's conductance grows by e to this power, from fan 0 to 100%
    fit_rmse_c: float
    block_rmse_c: float
    cooling_doubt: str | None  # why it cannot predict cooling

    @property
    def is_trusted(self) -> bool:
        model = self.model
        plausible = model.sink_c_per_w > model.die_c_per_w / 3 and model.ambient_c > BOUNDS["ambient_c"][0] + 0.1
        return plausible and self.block_rmse_c <= TRUSTED_RMSE_C


def fit_thermal_model(readings: Readings) -> Fit:
    """Fit the model, and score it on the blocks of time that were held out. It runs freely from the first row.

    A fit needs MIN_SECONDS s of log, in which the temperature moves by MIN_RISE_C °C and the power by
    MIN_POWER_STEP. The model is the room's temperature plus two rises that follow power: the die's within seconds,
    and the heat sink's within minutes. Some blocks of BLOCK_S s are held out of the fit. If the error on those is
    over TRUSTED_RMSE_C °C, the model is not used, and gives no time to cool.
    """
    rows = len(readings.at_s)
    if problem := _lacking_variation(readings, rows, MIN_SECONDS):
        raise TooLittleVariationError(problem)
    is_held_out = (readings.at_s - readings.at_s[0]) // BLOCK_S % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    if is_held_out.all() or not is_held_out.any():  # the rows are so far apart that each is a block
        is_held_out = np.arange(rows) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    values, errors_c = _fit(readings, ~is_held_out)
    model, block_rmse_c = ThermalModel(*(round(float(value), 4) for value in values[:5])), _rms(errors_c[is_held_out])
    return Fit(
        model,
        round(float(values[5]), 4) if len(values) > 5 else None,
        _rms(errors_c[~is_held_out]),
        block_rmse_c,
        _cooling_doubt(readings, model, errors_c, block_rmse_c),
    )


def second_half_rmse_c(readings: Readings) -> float | None:
    """Return the error on the second half of a model fitted on the first, or None if that half is too little."""
    rows = len(readings.at_s)
    if _lacking_variation(readings, rows // 2, MIN_SECONDS / 2):
        return None
    return _rms(_fit(readings, np.arange(rows) < rows // 2)[1][rows // 2 :])


def _fit(readings: Readings, is_fitted: NDArray[np.bool_]) -> tuple[Array, Array]:
    """Return the best values for these rows, and the errors of all rows."""
    rows = int(np.flatnonzero(is_fitted)[-1]) + 1
    fan = _fan_change(readings, rows)
    low, guess, high = zip(*BOUNDS.values(), *([] if fan is None else [FAN_GAIN_BOUNDS]), strict=True)
    solutions = [
        least_squares(
            lambda values: (_predict(values, readings, fan, rows) - readings.temperature_c[:rows])[is_fitted[:rows]],
            [*guess[:4], sink_tau_s, *guess[5:]],
            bounds=(low, high),
            x_scale=guess,
        )
        for sink_tau_s in (40.0, 200.0)
    ]
    values = min(solutions, key=lambda solution: solution.cost).x
    return values, _predict(values, readings, fan, len(readings.at_s)) - readings.temperature_c


def _lacking_variation(readings: Readings, rows: int, least_s: float) -> str | None:
    """Return why the first rows are too little for a fit."""
    if rows < MIN_ROWS * least_s / MIN_SECONDS or readings.at_s[rows - 1] + 1 - readings.at_s[0] < least_s:
        return f"it is too short: a fit needs {MIN_SECONDS:.0f} s and {MIN_ROWS} samples"
    rise_c = float(np.ptp(readings.temperature_c[:rows]))
    settled_w = median_filter(readings.power_w[:rows], 5, mode="nearest")  # ignores dips of one sample
    low_w, high_w = settled_w.min(), settled_w.max()
    if rise_c < MIN_RISE_C:
        return f"too little variation: the temperature moves by {rise_c:.0f} °C"
    if high_w - low_w < MIN_POWER_STEP * high_w:
        return f"too little variation: the power stays near {high_w:.0f} W"
    return None


def _fan_change(readings: Readings, rows: int) -> Array | None:
    """Return the fan's difference from its usual speed under load, as a share of full speed."""
    if readings.fan_pct is None or np.ptp(readings.fan_pct[:rows]) < MIN_FAN_CHANGE_PCT:
        return None
    loaded = readings.power_w >= np.median(readings.power_w)
    return (readings.fan_pct - float(np.quantile(readings.fan_pct[loaded], 0.9))) / 100


def _predict(values: Array, readings: Readings, fan: Array | None, rows: int) -> Array:
    ambient_c, die_c_per_w, die_tau_s, sink_c_per_w, sink_tau_s = values[:5]
    power_w, steps_s = readings.power_w[:rows], np.diff(readings.at_s[:rows], prepend=readings.at_s[0])
    restarts = readings.gap_before_s[:rows] > MAX_GAP_S
    restarts[0] = True
    conductance = 1.0 if fan is None else np.exp(values[5] * fan[:rows])
    die_c = _first_order_lag(die_c_per_w * power_w, steps_s / die_tau_s, restarts, die_c_per_w * power_w)
    measured_sink_c = readings.temperature_c[:rows] - ambient_c - die_c
    sink_c = _first_order_lag(
        sink_c_per_w * power_w / conductance, steps_s * conductance / sink_tau_s, restarts, measured_sink_c
    )
    return np.asarray(ambient_c + die_c + sink_c)


def _first_order_lag(targets: Array, time_constants: Array, restarts: NDArray[np.bool_], initial: Array) -> Array:
    """Compute a first-order lag. The recurrence is solved as a bidiagonal system, to avoid a Python loop."""
    kept = np.where(restarts, 0.0, np.exp(-time_constants))
    bands = np.stack([np.ones(len(kept)), np.append(-kept[1:], 0.0)])
    return np.asarray(
        solve_banded((1, 0), bands, np.where(restarts, initial, (1 - kept) * targets), check_finite=False)
    )


def _cooling_doubt(readings: Readings, model: ThermalModel, errors_c: Array, block_rmse_c: float) -> str | None:
    power_w, temperature_c = readings.power_w, readings.temperature_c
    resting = power_w < power_w.min() + 0.35 * (np.quantile(power_w, 0.9) - power_w.min())
    cooling = resting & (np.maximum.accumulate(temperature_c) - temperature_c >= MIN_RISE_C)
    is_seen = np.diff(readings.at_s, prepend=readings.at_s[0])[cooling].sum() >= COOLING_S
    cooling_rmse_c = _rms(errors_c[cooling]) if is_seen else 0.0
    if block_rmse_c > TRUSTED_RMSE_C or cooling_rmse_c > COOLING_RMSE_C:
        hint = "; if its fan changes speed, record fan.speed" if readings.fan_pct is None else ""
        return f"the model is off by {max(block_rmse_c, cooling_rmse_c):.1f} °C{hint}"
    if not is_seen:
        return "the data never shows the card cooling down"
    if not BOUNDS["ambient_c"][0] + 0.1 < model.ambient_c < BOUNDS["ambient_c"][2] - 0.1:
        return "the fit needs an implausible room temperature"
    return None


def _rms(errors_c: Array) -> float:
    return float(np.sqrt(np.mean(errors_c**2)))
