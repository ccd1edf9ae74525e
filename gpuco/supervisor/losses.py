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

_NOT_A_LOSS = re.compile(r"(?i)best|min|lowest|prev|scale|weight|time|std|var(?![a-z])")


@functools.lru_cache(maxsize=4 * MAX_METRICS)
def is_loss(name: str) -> bool:
    return "loss" in name.lower() and not _NOT_A_LOSS.search(name.lower().replace("mining", ""))


class _Loss:
    def __init__(self) -> None:
        self.was_finite = False
        self.streak = self.longest_streak = 0  # of values that were not finite; the second, of those that ended
        self.since_s, self.since_step, self.value = 0.0, 0.0, 0.0
        self.has_finite_beside = False  # another loss has been finite during this streak


class LossWatch:
    def __init__(self) -> None:
        self._losses: dict[str, _Loss] = {}

    def take(self, found: list[tuple[str, float]], t_s: float, step: float | None) -> None:
        """Take the metrics of one line."""
        has_finite = False
        # Hugging Face's Trainer logs 0 for a loss that is NaN, so that is no recovery.
        hides_nan = any(name == "grad_norm" and not math.isfinite(value) for name, value in found)
        for name, value in (pair for pair in found if not (hides_nan and pair[1] == 0)):
            if not is_loss(name) or (name not in self._losses and len(self._losses) >= MAX_METRICS):
                continue
            loss = self._losses.setdefault(name, _Loss())
            if math.isfinite(value):
                loss.longest_streak, loss.streak = max(loss.longest_streak, loss.streak), 0
                loss.was_finite = has_finite = True
                continue
            if not loss.streak:
                loss.since_s, loss.since_step, loss.has_finite_beside = t_s, step or 0.0, False
            loss.streak, loss.value = loss.streak + 1, value
        for loss in self._losses.values() if has_finite else ():
            loss.has_finite_beside = True

    def forget(self, name: str) -> None:
        self._losses.pop(name, None)

    def finding(self, t_s: float, has_succeeded: bool = False) -> dict[str, Any] | None:
        """Return the fields of a `model.activity.BadLoss`. For a job that has succeeded, its last value decides."""
        for name, loss in self._losses.items():
            has_lasted = any(loss.streak >= count and t_s - loss.since_s >= least_s for count, least_s in LASTING)
            is_unusual = loss.streak > LONGER_BY * loss.longest_streak and (
                loss.was_finite or not loss.has_finite_beside
            )
            if is_unusual and (has_lasted or has_succeeded):
                value = "NaN" if math.isnan(loss.value) else "infinite"
                return {"name": name, "value": value, "since_s": loss.since_s, "step": loss.since_step or None}
        return None
