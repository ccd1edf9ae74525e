"""The lease on which a part of a job across nodes holds its cards. It is the node's half of `schedule/gang.py`."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import LeasePhase


class Lease:
    def __init__(self, length_s: float, now: float) -> None:
        self.phase: LeasePhase = "holding"
        self.lapses_at = now + length_s
        self._length_s = length_s

    def obey(self, order: str, now: float) -> None:
        """Take an order, which also renews the lease. One that is repeated or late does no harm."""
        if now >= self.lapses_at:
            return
        if (self.phase, order) == ("holding", "start"):
            self.phase = "started"
        elif (self.phase, order) == ("started", "keep"):
            self.phase = "kept"
        self.lapses_at = math.inf if self.phase == "kept" else now + self._length_s
