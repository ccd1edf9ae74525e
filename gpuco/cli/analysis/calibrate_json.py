"""The JSON of `gpuco calibrate`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.model.profile import ThermalModel


class _Fitted(TypedDict, total=False):
    fit_rmse_c: float
    """The model's RMS error on the blocks that it was fitted to."""
    fan_gain: float | None
    """The heat sink's conductance grows by e to this power, from 0 to 100% of the fan's speed. Null unless the log has
    a fan speed that varies."""
    trusted: bool
    """The model is plausible, and `block_rmse_c` is at most 1.25 °C. The agent uses no other fit."""
    load_w: float
    """The load that the predictions are for: the power of the hottest busy period, as it would be without
    throttling."""
    steady_c: float
    """The temperature at which the card would settle under that load, if it did not throttle."""
    throttle_c: float | None
    """Its throttle point. None is assumed for a card that is not NVIDIA's, so it can be null."""
    sustainable_w: float | None
    """The power at which it settles at `throttle_c`. Null if that is null."""
    time_to_throttle_s: float | None
    """The time from idle to `throttle_c`, under `load_w`. Null if it never gets there, or `throttle_c` is null."""
    cooling_c: list[float]
    """Two temperatures: that under load, and that at which the policy `benchmark` starts a job."""
    time_to_cool_s: float | None
    """The time that the idle card takes from the first to the second. Null if there is a `cooling_doubt`."""
    cooling_doubt: str | None
    """Why cooling cannot be predicted: the card is never seen cooling, the error is over 1.25 °C or over 2 °C while it
    cools, or the ambient temperature is implausible."""
    profile: str
    """With `--save`: the name of the new GPU profile."""
    path: str
    """With `--save`: its file."""
    matches_by_itself: bool
    """With `--save`: it has the card's UUID or name, by which the agent finds it. Otherwise the config must name it."""


class CardFit(_Fitted):
    index: int
    """The card's index."""
    name: str | None
    """Its model, if the log has that."""
    problem: str | None
    """Why there is no fit. A fit needs two minutes of log, in which the temperature moves by 5 °C and the power by 15%.
    Without one, the optional keys are missing."""
    model: ThermalModel | None
    """The fitted model, at the fan's usual speed under load. Its `ambient_c` is kept between 10 and 45 °C."""
    block_rmse_c: float | None
    """The model's RMS error on every third block of 15 s, which the fit leaves out. The model runs once from the first
    row, and is compared with one-second means. After a gap of over a minute it starts again from the measured
    temperature."""
    holdout_rmse_c: float | None
    """A harder test: the RMS error on the log's second half, of another fit to the first half alone. Null if the first
    half is too short or varies too little."""


class Fits(TypedDict):
    gpus: list[CardFit]
    """The cards."""
    warnings: list[str]
    """Notes on the data."""
