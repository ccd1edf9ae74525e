"""The agent's state on disk. Callers group their writes with `transaction`."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

from gpuco.learn.knowledge import Knowledge
from gpuco.learn.slowdown import Slowdowns
from gpuco.learn.tree import RunTimeTree
from gpuco.learn.users import UserHistory
from gpuco.model.gpu import Drain, Fault
from gpuco.model.job import Job
from gpuco.model.plain import from_plain
from gpuco.queue.clock import Anchor
from gpuco.queue.store.decisions import Decisions
from gpuco.queue.store.documents import dump, load
from gpuco.queue.store.groups import Groups
from gpuco.queue.store.jobs import Jobs
from gpuco.queue.store.learned import Learned
from gpuco.queue.store.ledger import Ledger
from gpuco.queue.store.needs import Needs
from gpuco.queue.store.outbox import Notices, Receipts
from gpuco.schedule.state.fair_share import Shares
from gpuco.schedule.state.saved import SavedSchedule
from gpuco.supervisor.processes import boot_id


class Store:
    def __init__(self, database: sqlite3.Connection, id_prefix: str = "") -> None:
        self.database, self.id_prefix = database, id_prefix
        self.jobs = Jobs(database)
        self.groups = Groups(database, id_prefix)
        self.needs = Needs(database)
        self.decisions = Decisions(database)
        self.learned = Learned(database)
        self.ledger = Ledger(database)
        self.notices = Notices(database)
        self.receipts = Receipts(database)
        self._sql = database.execute

    @property
    def transaction(self) -> sqlite3.Connection:
        return self.database

    @contextlib.contextmanager
    def unflushed_transaction(self) -> Iterator[None]:
        """It outlasts a crash of the agent at once, and a power cut once another has been committed."""
        self._sql("PRAGMA synchronous = NORMAL")
        try:
            with self.database:
                yield
        finally:
            self._sql("PRAGMA synchronous = FULL")

    def label(self, job_id: int) -> int | str:
        """A job's id as users know it."""
        return f"{self.id_prefix}{job_id}" if self.id_prefix else job_id

    def set_value(self, key: str, value: object) -> None:
        self._sql("REPLACE INTO meta VALUES (?, ?)", (key, dump(value)))

    def get_value(self, key: str) -> Any:
        row = self._sql("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def knowledge(self) -> Knowledge:
        slowdowns, tree, users = map(self.get_value, ("slowdowns", "tree", "user_runs"))
        return Knowledge(
            self.learned.runs(),
            slowdowns and from_plain(Slowdowns, slowdowns),
            tree and from_plain(RunTimeTree, tree),
            users and from_plain(UserHistory, users),
        )

    def drain(self) -> Drain:
        return from_plain(Drain, self.get_value("drain") or {})

    def schedule(self) -> SavedSchedule:
        return from_plain(SavedSchedule, self.get_value("schedule") or {})

    def shares(self) -> Shares:
        return from_plain(Shares, self.get_value("shares") or {})

    def keep_faults(self, faults: dict[str, Fault]) -> None:
        self.set_value("faults", {boot_id(): faults})

    def faults(self) -> dict[str, Fault]:
        """A reboot resets every card."""
        stored = (self.get_value("faults") or {}).get(boot_id(), {})
        return {uuid: from_plain(Fault, fault) for uuid, fault in stored.items()}

    def anchor(self) -> Anchor | None:
        return from_plain(Anchor, anchor) if (anchor := self.get_value("clock")) else None

    def latest_time(self) -> float:
        decided = self._sql("SELECT at FROM decisions ORDER BY id DESC LIMIT 1").fetchone()
        submitted = self._sql("SELECT job FROM jobs ORDER BY id DESC LIMIT 1").fetchone()
        return max(decided[0] if decided else 0.0, load(Job, submitted[0]).submitted_at if submitted else 0.0)
