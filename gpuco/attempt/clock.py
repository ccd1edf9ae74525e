"""The one count of an attempt's time: against its limit, and in suspensions."""

from __future__ import annotations

import math


class Stopwatch:
    """Adds up the time for which it runs. It never changes: each phase gets a new one."""

    __slots__ = ("counted_s", "since")

    def __init__(self, counted_s: float = 0.0, since: float | None = None) -> None:
        self.counted_s = counted_s  # up to `since`
        self.since = since  # None while it is stopped

    def __repr__(self) -> str:
        return f"Stopwatch({self.counted_s}, {self.since})"

    def elapsed_s(self, now: float) -> float:
        return self.counted_s if self.since is None else self.counted_s + max(0.0, now - self.since)

    def reaches_at(self, limit_s: float | None) -> float:
        """Return when it reaches the limit. A stopped one never does."""
        return math.inf if limit_s is None or self.since is None else self.since + limit_s - self.counted_s
