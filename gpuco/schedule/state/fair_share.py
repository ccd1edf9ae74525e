"""Fair share: whose turn it is, by recent GPU time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuco.model.job import Job

HELD_COUNTS_FOR_S = 3600.0  # a card in use, so that users with like pasts split the cards at once
FORGOTTEN_BELOW_S = 1e-6
OWED = -1.0


@dataclass
class Shares:
    used_s: dict[str, float] = field(default_factory=dict)  # GPU seconds by user, fading
    at: float = 0.0

    def __post_init__(self) -> None:
        self.passed_over: Counter[str] = Counter()  # starts of others since the user's own last

    def advance(self, now: float, running: Iterable[Job], half_life_s: float) -> None:
        rate = math.log(2) / half_life_s
        kept = math.exp(-rate * max(0.0, now - self.at))
        used_s = {user: s * kept for user, s in self.used_s.items() if s * kept >= FORGOTTEN_BELOW_S}
        for job in running:
            used_s[job.kind.user] = used_s.get(job.kind.user, 0.0) + job.request.cards * (1 - kept) / rate
        self.used_s, self.at = used_s, max(self.at, now)

    def standing(self, user: str, running: Iterable[Job], most_passed_over: int) -> float:
        """Lower goes first. However much a user has had, only so many starts go by them."""
        if self.passed_over[user] >= most_passed_over:
            return OWED
        held = sum(job.request.cards for job in running if job.kind.user == user)
        return self.used_s.get(user, 0.0) + HELD_COUNTS_FOR_S * held
