"""What is being charged now, and what users and projects have used this month."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Account = tuple[Literal["user", "project"], str]


def accounts_of(user: str, project: str | None) -> list[Account]:
    return [("user", user), ("project", project)] if project else [("user", user)]


@dataclass(frozen=True)
class Span:
    """A time in which a job, or a user outside the queue, is charged for one card at one rate."""

    card: str
    user: str
    since: float
    share: float  # of the card
    busy_share: float  # the same, but these add up to at most 1 on each card
    job_id: int | None = None
    attempt_at: float = 0.0  # when the job's attempt began
    kind: str = ""
    project: str | None = None
    is_idle: bool = False
    earlier_s: float = 0.0  # what the attempt was charged for this card before

    def charged_s(self, until: float, not_before: float = 0.0) -> float:
        return self.share * max(0.0, until - max(self.since, not_before))


@dataclass(frozen=True)
class SavedSpans:
    at: float = 0.0
    spans: tuple[Span, ...] = ()


@dataclass
class Accounts:
    spans: dict[str, dict[int | str, Span]] = field(default_factory=dict)  # by card, and then by job or outside user
    restored_at: float = 0.0  # the last agent had seen everything until then
    is_catching_up: bool = False  # after a restart: the adopted jobs may have ended long ago, so no rate changes yet
    month: tuple[float, float] = (0.0, math.inf)
    month_s: dict[Account, float] = field(default_factory=dict)  # of the spans that have ended
    over_budget: frozenset[Account] = frozenset()
    ended_unseen: list[tuple[float, Span]] = field(default_factory=list)  # while catching up, each with its end

    @property
    def open_spans(self) -> Iterator[Span]:
        return (span for on_card in self.spans.values() for span in on_card.values())

    def copy(self) -> Accounts:
        spans = {uuid: on_card.copy() for uuid, on_card in self.spans.items()}
        return Accounts(spans, self.restored_at, self.is_catching_up, self.month, self.month_s.copy(), self.over_budget)

    def job_s(self, job_id: int, now: float) -> float:
        """Return what the job's present attempt has been charged."""
        own = (on_card[job_id] for on_card in self.spans.values() if job_id in on_card)
        return sum(span.earlier_s + span.charged_s(now) for span in own)

    def used_s(self, now: float) -> dict[Account, float]:
        used_s = self.month_s.copy()
        for span in self.open_spans:
            self.add_to(used_s, span, now)
        return used_s

    def add_to(self, used_s: dict[Account, float], span: Span, until: float) -> None:
        for account in accounts_of(span.user, span.project):
            used_s[account] = used_s.get(account, 0.0) + span.charged_s(until, not_before=self.month[0])

    def cards_by_user(self) -> dict[str, float]:
        cards: dict[str, float] = {}
        for span in self.open_spans:
            cards[span.user] = cards.get(span.user, 0.0) + span.share
        return cards
