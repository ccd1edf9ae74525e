"""What a node or a head knows of the rest of its lab. Outside a lab it is empty."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuco.model.lab_accounts import Allowance, Holding, UseElsewhere
from gpuco.schedule.state.accounts import Account


@dataclass(frozen=True)
class RestOfLab:
    use: UseElsewhere = field(default_factory=UseElsewhere)
    month_ends_at: float = 0.0
    allowances: Mapping[str, Allowance] | None = None  # on a node, by user; None where it needs no word from a head
    held: Mapping[str, Holding] = field(default_factory=dict)  # on the head, by user: apart from its placed jobs
    reported: Mapping[int, Holding] = field(default_factory=dict)  # on the head, by placed job

    def used_s(self, now: float) -> dict[Account, float]:
        """Return the GPU time that other nodes have charged in this month."""
        if now >= self.month_ends_at:
            return {}
        used_s: dict[Account, float] = {("user", name): s for name, s in self.use.users_s.items()}
        return used_s | {("project", name): s for name, s in self.use.projects_s.items()}

    def held_by(self, user: str) -> Holding:
        return self.held.get(user) or _NOTHING


_NOTHING = Holding()
