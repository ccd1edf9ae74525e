"""Cards that an administrator has reserved for a time."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AdvanceReservation:
    id: int
    uuids: tuple[str, ...]
    starts_at: float
    ends_at: float
    user: str | None = None  # with neither this nor a group, it is for maintenance
    group: str | None = None
    is_weekly: bool = False
    ends_jobs: bool = False
    reason: str | None = None

    @property
    def holder(self) -> str:
        return self.user or (f"the group {self.group}" if self.group else "maintenance")


@dataclass(frozen=True)
class Window:
    """One occurrence of a reservation."""

    reservation: AdvanceReservation
    starts_at: float
    ends_at: float
    users: frozenset[str] = frozenset()  # who may use the cards
