"""Each user's recent GPU time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

FORGOTTEN_BELOW_S = 1e-6


@dataclass
class Shares:
    used_s: dict[str, float] = field(default_factory=dict)  # GPU seconds by user, with exponential decay
    at: float = 0.0

    def advance(self, now: float, cards_by_user: Mapping[str, float], half_life_s: float) -> None:
        rate = math.log(2) / half_life_s
        kept = math.exp(-rate * max(0.0, now - self.at))
        used_s = {user: s * kept for user, s in self.used_s.items() if s * kept >= FORGOTTEN_BELOW_S}
        for user, cards in cards_by_user.items():
            used_s[user] = used_s.get(user, 0.0) + cards * (1 - kept) / rate
        self.used_s, self.at = used_s, max(self.at, now)

    def add_past(self, user: str, cards: float, since: float, until: float, half_life_s: float) -> None:
        """Count use that is heard of only afterwards."""
        rate = math.log(2) / half_life_s
        kept_since, kept_until = (math.exp(-rate * max(0.0, self.at - at)) for at in (since, until))
        self.used_s[user] = self.used_s.get(user, 0.0) + cards * (kept_until - kept_since) / rate

    def recent_cards(self, user: str, half_life_s: float) -> float:
        """Return the mean number of cards that the user has held recently."""
        return self.used_s.get(user, 0.0) * math.log(2) / half_life_s
