"""How long a job takes, as a log-normal guess."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

RECENT_RUNS = 10
PRIOR_SPREAD, OTHER_ARGUMENTS_SPREAD = 0.3, 0.8  # each counts as one run
_NORMAL = statistics.NormalDist()

Source = Literal["progress", "estimate", "history", "sibling", "tree", "elapsed", "default"]


@dataclass(frozen=True)
class Duration:
    seconds: float  # the median
    spread: float  # the standard deviation of the logarithm
    source: Source

    @staticmethod
    def of_runs(times_s: Sequence[float], same_arguments: bool) -> Duration:
        logs = [math.log(max(seconds, 0.01)) for seconds in times_s[-RECENT_RUNS:]]
        if not logs:
            return UNKNOWN_DURATION
        centre, prior = sum(logs) / len(logs), PRIOR_SPREAD if same_arguments else OTHER_ARGUMENTS_SPREAD
        spread = math.sqrt((prior**2 + sum((value - centre) ** 2 for value in logs)) / len(logs))
        return Duration(math.exp(centre), spread, "history")

    @property
    def is_evidence(self) -> bool:
        return self.source not in ("default", "elapsed")

    @property
    def mean_s(self) -> float:
        """What to rank by: a job that is usually quick, but now and then takes days, is not a short one."""
        return self.seconds * math.exp(min(self.spread, 2.0) ** 2 / 2) if self.is_evidence else self.seconds

    @property
    def range_s(self) -> tuple[float, float]:
        """Four runs in five should fall within it."""
        factor = math.exp(1.28 * self.spread)
        return self.seconds / factor, self.seconds * factor

    def left_after(self, done_s: float) -> Duration:
        """What remains of a run that has lasted `done_s`."""
        if done_s <= 0:
            return self
        if not self.is_evidence:
            return Duration(max(done_s, 60.0), self.spread, "elapsed")
        spread = max(self.spread, 0.02)
        outlasted = _NORMAL.cdf(math.log(done_s / max(self.seconds, 0.01)) / spread)
        if outlasted > 0.995:  # the guess was wrong
            return Duration(max(1.0, done_s - self.seconds), 1.0, "elapsed")
        total_s = self.seconds * math.exp(spread * _NORMAL.inv_cdf((1 + outlasted) / 2))
        left_s = max(total_s - done_s, 0.01)
        return Duration(left_s, min(1.5, spread * total_s / left_s), self.source)


UNKNOWN_DURATION = Duration(600.0, 1.5, "default")
