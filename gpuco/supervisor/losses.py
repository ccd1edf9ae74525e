"""Tells whether a job's loss has become NaN or infinite for good.

Mixed precision gives a few such values and recovers, and programs print them for what they have yet to measure.
"""

from __future__ import annotations

import functools
import math
import re

from gpuco.common.limits import MAX_METRICS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Values in a row, and the seconds since the first of them. Either pair is enough.
LASTING = ((3, 10.0), (2, 300.0))
LONGER_BY = 3  # than any such run of values from which it has recovered
RANKS = 8  # so many may print one step's value

_LOSS = re.compile(r"(?i)(?<!\bg)(?<!_g)loss|(?<![a-z])(?:r?mse|mae|nll)(?![a-z])")
_NOT_A_LOSS = re.compile(r"(?i)(?<![a-z])(?:best|min|lowest|prev|previous|scale|weight|time|std|var)(?![a-z])")
_MAIN_LOSS = re.compile(r"(?i)(?:(?:train|training|total|avg|mean)[_/.])*loss(?:[_/.](?:train|total|step|epoch))?")
_HELD_OUT = re.compile(r"(?i)(?<![a-z])(?:val|valid|validation|test|eval|dev)(?![a-z])")
_REWARD = re.compile(r"(?i)reward|return")


@functools.lru_cache(maxsize=4 * MAX_METRICS)
def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name)) and not _NOT_A_LOSS.search(name)


@functools.lru_cache(maxsize=4 * MAX_METRICS)
def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(name))


class _Loss:
    def __init__(self) -> None:
        self.was_finite = False
        self.streak = self.longest_streak = 0.0  # of values that were not finite; the second, of those that ended
        self.since_s, self.since_step, self.value = 0.0, 0.0, 0.0
        self.last_seen: tuple[float, float | None] | None = None  # the time and the step
        self.finite_beside: set[str] = set()  # the metrics that were finite while it had never been


class LossWatch:
    def __init__(self) -> None:
        self._losses: dict[str, _Loss] = {}

    def take(self, found: list[tuple[str, float]], t_s: float, step: float | None, is_bar: bool = False) -> None:
        """Take the metrics of one line."""
        hides_nan = any(name == "grad_norm" and not math.isfinite(value) for name, value in found)
        for name, value in found:
            if not is_loss(name) or (name not in self._losses and len(self._losses) >= MAX_METRICS):
                continue
            loss = self._losses.setdefault(name, _Loss())
            if not (hides_nan and value == 0):
                # A bar shows the last validation's result all through the next epoch.
                self._take_one(loss, value, t_s, step, may_be_old=is_bar and is_held_out(name))
            elif loss.was_finite:  # Hugging Face's Trainer logs 0 for a loss that has become NaN
                self._take_one(loss, math.nan, t_s, step, may_be_old=False)
        for loss in self._losses.values():
            if not loss.was_finite and len(loss.finite_beside) < MAX_METRICS:
                loss.finite_beside.update(name for name, value in found if math.isfinite(value))

    @staticmethod
    def _take_one(loss: _Loss, value: float, t_s: float, step: float | None, may_be_old: bool) -> None:
        if math.isfinite(value):
            loss.was_finite, loss.longest_streak, loss.streak = True, max(loss.longest_streak, loss.streak), 0.0
        elif not loss.streak:
            loss.streak, loss.since_s, loss.since_step = 1.0, t_s, step or 0.0
        elif not may_be_old:
            loss.streak += 1 / RANKS if loss.last_seen == (t_s, step) else 1.0
        loss.value, loss.last_seen = value, (t_s, step)

    @property
    def has_been_finite(self) -> bool:
        return any(loss.was_finite for loss in self._losses.values())

    def forget(self, name: str) -> None:
        self._losses.pop(name, None)

    def finding(self, t_s: float, has_succeeded: bool = False) -> dict[str, Any] | None:
        """Return the fields of a `model.activity.BadLoss`. For a job that has succeeded, its last value decides."""
        for name, loss in self._losses.items():
            if loss.streak <= LONGER_BY * loss.longest_streak or _is_yet_to_be_measured(name, loss, has_succeeded):
                continue
            if has_succeeded or any(loss.streak >= count and t_s - loss.since_s >= s for count, s in LASTING):
                value = "NaN" if math.isnan(loss.value) else "infinite"
                return {
                    "name": name,
                    "value": value,
                    "since_s": loss.since_s,
                    "step": loss.since_step or None,
                    "was_finite": loss.was_finite,
                }
        return None


def _is_yet_to_be_measured(name: str, loss: _Loss, has_succeeded: bool) -> bool:
    """Whether a loss that has never been finite may only stand for one that the job has not worked out yet."""
    if loss.was_finite:
        return False
    if _MAIN_LOSS.fullmatch(name):  # an agent learns nothing until its replay buffer has filled
        return not has_succeeded and any(map(_REWARD.search, loss.finite_beside))
    return any(is_loss(other) or (is_held_out(name) and not has_succeeded) for other in loss.finite_beside)
