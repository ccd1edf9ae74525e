"""Learns a card's use with no work on it: a desktop's, Windows's under WSL2, or pages that stay on a GH200.

An idle process that NVML hides altogether looks the same, and is taken for such use.
"""

from __future__ import annotations

import math

from gpuco.learn.mean import Mean

STEADY_S = 30.0
STEADY_WITHIN_MIB = 256
MAX_MEAN_PCT, MAX_PCT = 15.0, 30.0
MAX_SHARE = 0.6  # of the card; more is more likely a hidden notebook's, and would leave a job too little anyway


class OwnerlessUse:
    def __init__(self) -> None:
        self.usual_mib = 0
        self.usual_pct = 0.0
        self._ceiling_mib = math.inf
        self._since: float | None = None
        self._first_mib, self._last_at, self._utilization = 0, 0.0, Mean()

    def distrust_above(self, used_mib: int) -> None:
        """Never take more than this as usual, for as long as it lasts. It may be the work of a job's container."""
        self._ceiling_mib = min(self._ceiling_mib, used_mib + STEADY_WITHIN_MIB)

    def forget(self) -> None:
        """Note that the card is empty."""
        self.usual_mib, self.usual_pct, self._ceiling_mib, self._since = 0, 0.0, math.inf, None

    def interrupt(self) -> None:
        self._since = None

    def observe(self, at: float, used_mib: int, utilization_pct: float, most_mib: float) -> None:
        """Take a reading from a card on which nothing works, as far as is known."""
        self.usual_mib = min(self.usual_mib, used_mib + STEADY_WITHIN_MIB)
        if used_mib <= self._ceiling_mib:
            self._ceiling_mib = math.inf
        if used_mib > min(self._ceiling_mib, most_mib) or utilization_pct > MAX_PCT:
            self._since = None
            return
        if self._since is None or abs(used_mib - self._first_mib) > STEADY_WITHIN_MIB:
            self._since, self._first_mib, self._last_at, self._utilization = at, used_mib, at, Mean()
        self._utilization.add(utilization_pct, at - self._last_at)
        self._last_at = at
        if at - self._since >= STEADY_S:
            if (mean_pct := self._utilization.value or 0.0) <= MAX_MEAN_PCT:
                self.usual_mib, self.usual_pct = used_mib, mean_pct
            self._since = None
