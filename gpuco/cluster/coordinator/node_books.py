"""What a lab's head keeps of one node's accounts, besides the rows in its ledger."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gpuco.common.calendar import month_around
from gpuco.model.lab_accounts import Holding, NodeUse, UseElsewhere
from gpuco.model.plain import from_plain
from gpuco.queue.store import Store
from gpuco.queue.store.ledger import Entry
from gpuco.schedule.state.fair_share import Shares

_INDEX = "nodes with accounts"


@dataclass(frozen=True)
class Sums:
    """The part of a ledger that budgets and the fair share need."""

    month_starts_at: float = 0.0
    users_s: dict[str, float] = field(default_factory=dict)  # these two are of that month
    projects_s: dict[str, float] = field(default_factory=dict)
    shares: Shares = field(default_factory=Shares)

    def with_rows(self, rows: Iterable[Entry], now: float, half_life_s: float) -> Sums:
        starts_at = month_around(now)[0]
        month = self if starts_at == self.month_starts_at else Sums()
        sums = Sums(starts_at, dict(month.users_s), dict(month.projects_s), replace(self.shares))
        sums.shares.advance(now, {}, half_life_s)
        for row in (row for row in rows if row.gpu_s and row.run_s):
            cards = row.gpu_s / row.run_s
            sums.shares.add_past(row.user, cards, row.ended_at - row.run_s, row.ended_at, half_life_s)
            if (in_month_s := cards * min(row.run_s, row.ended_at - starts_at)) > 0:
                _add(sums.users_s, row.user, in_month_s)
                if row.project:
                    _add(sums.projects_s, row.project, in_month_s)
        return sums


@dataclass(frozen=True)
class _Standing:
    queue_id: str  # by which it is known, since it may leave and come back under another name
    name: str
    through: int = 0  # the id of its last row that the ledger has
    heard_at: float | None = None
    sums: Sums = field(default_factory=Sums)  # of those rows
    use: NodeUse = field(default_factory=NodeUse)
    granted: dict[str, Holding] = field(default_factory=dict)  # by user: the most that may be in force there
    gpus: dict[str, int] = field(default_factory=dict)  # its cards' indices, by their names in the ledger


@dataclass(frozen=True)
class NodeBooks(_Standing):
    open_rows: tuple[Entry, ...] = ()  # of what was still running. They stand until the node sends better.

    def counted(self) -> dict[str, Holding]:
        """Return, by user, what the node's own jobs hold or may take."""
        own = self.use.own
        return own | {user: most.at_least(own.get(user, Holding())) for user, most in self.granted.items()}

    def usage(self, now: float, half_life_s: float) -> UseElsewhere:
        """Return its use so far. The cards are the recent mean alone."""
        sums = self.sums.with_rows(self.open_rows, now, half_life_s)
        cards = {user: sums.shares.recent_cards(user, half_life_s) for user in sums.shares.used_s}
        return UseElsewhere(0.0, sums.users_s, sums.projects_s, cards)

    def cards_in_use(self, with_lab_jobs: bool) -> UseElsewhere:
        cards = {user: float(held.gpus) for user, held in self.use.own.items()}
        for each in self.use.lab_jobs if with_lab_jobs else ():
            _add(cards, each.user, each.holding.gpus)
        for row in (row for row in self.open_rows if row.outside_s and row.run_s):
            _add(cards, row.user, row.gpu_s / row.run_s)
        return UseElsewhere(cards=cards)


def added_up(uses: Iterable[UseElsewhere], now: float) -> UseElsewhere:
    total = UseElsewhere(max(0.0, month_around(now)[1] - now))
    for use in uses:
        for into, table in ((total.users_s, use.users_s), (total.projects_s, use.projects_s), (total.cards, use.cards)):
            for name, amount in table.items():
                _add(into, name, amount)
    return total


def load_books(store: Store) -> Iterator[NodeBooks]:
    """Yield each node's, those that were heard from last at the end."""
    stored = filter(None, (store.get_value(_key(queue_id)) for queue_id in store.get_value(_INDEX) or ()))
    for plain in sorted(stored, key=lambda plain: plain.get("heard_at", -math.inf)):
        rows = tuple(Entry(*row) for row in plain.pop("open_rows"))
        yield NodeBooks(**vars(from_plain(_Standing, plain)), open_rows=rows)


def save_books(store: Store, books: NodeBooks) -> None:
    """Call it in the transaction that stores the node's rows."""
    if books.queue_id not in (known := store.get_value(_INDEX) or []):
        store.set_value(_INDEX, [*known, books.queue_id])
    store.set_value(_key(books.queue_id), replace(books, use=replace(books.use, wanted={})))


def _key(queue_id: str) -> str:
    return f"accounts of {queue_id}"


def _add(table: dict[str, float], name: str, amount: float) -> None:
    table[name] = table.get(name, 0.0) + amount
