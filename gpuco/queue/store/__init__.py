"""The queue's state on disk. Callers group their writes with `transaction`.

It is one SQLite file in WAL mode, and knows cards by their UUIDs. Whatever reports a result reads `outcomes`, which
also has the jobs that have been removed. `jobs` is for listing and changing jobs. Only `show` gives a job's exact
command: other views use `Command.masked`, and `learn/command_kind.py` alone makes kinds and default names.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuco.learn.knowledge import Knowledge
from gpuco.learn.slowdown import Slowdowns
from gpuco.learn.tree import RunTimeTree
from gpuco.learn.users import UserHistory
from gpuco.model.job import Job
from gpuco.model.plain import from_plain
from gpuco.queue.clock import Anchor
from gpuco.queue.store.code import CodeRecords
from gpuco.queue.store.curves import Curves
from gpuco.queue.store.decisions import Decisions
from gpuco.queue.store.dependencies import Dependencies
from gpuco.queue.store.documents import dump, load
from gpuco.queue.store.groups import Groups
from gpuco.queue.store.jobs import Jobs
from gpuco.queue.store.learned import Learned
from gpuco.queue.store.ledger import Ledger
from gpuco.queue.store.outbox import Notices, Receipts
from gpuco.queue.store.outcomes import Outcomes
from gpuco.queue.store.records import Dependency, JobRecord
from gpuco.queue.store.repositories import StoredRepositories
from gpuco.queue.store.unsent_rows import UnsentRows

TRAFFIC = "traffic"  # a cluster's key for the MiB that each kind sends for a second of work


class Store:
    def __init__(self, database: sqlite3.Connection, id_prefix: str = "") -> None:
        self.database, self.id_prefix = database, id_prefix
        self.jobs = Jobs(database)
        self.outcomes = Outcomes(database)
        self.groups = Groups(database, id_prefix)
        self.code = CodeRecords(database)
        self.curves = Curves(database)
        self.dependencies = Dependencies(database)
        self.decisions = Decisions(database)
        self.learned = Learned(database)
        self.repositories = StoredRepositories(database)
        self.ledger = Ledger(database)
        self.unsent_rows = UnsentRows(database)
        self.notices = Notices(database)
        self.receipts = Receipts(database)
        self._sql = database.execute

    @property
    def transaction(self) -> sqlite3.Connection:
        return self.database

    @contextlib.contextmanager
    def unflushed_transaction(self) -> Iterator[None]:
        """Commit without a flush. That outlasts a crash at once, and a power cut only after the next commit."""
        self._sql("PRAGMA synchronous = NORMAL")
        try:
            with self.database:
                yield
        finally:
            self._sql("PRAGMA synchronous = FULL")

    def label(self, job_id: int) -> int | str:
        """Return a job's id as users know it."""
        return f"{self.id_prefix}{job_id}" if self.id_prefix else job_id

    def label_of_dependency(self, dependency: Dependency) -> str:
        return (
            str(self.label(dependency.on_job)) if dependency.on_job else self.groups.label_of(dependency.on_group or 0)
        )

    def describe(self, dependency: Dependency) -> str:
        return f"{'job' if dependency.on_job else 'group'} {self.label_of_dependency(dependency)}"

    def known_jobs(self, job_ids: Sequence[int]) -> list[JobRecord]:
        """Return the records in the order given. A removed job's holds only its outcome."""
        by_id = {record.job.id: record for record in (*self.jobs.get_all(job_ids), *self.outcomes.removed(job_ids))}
        return [by_id[job_id] for job_id in job_ids if job_id in by_id]

    def last_job_of(self, user: str) -> int | None:
        """Return the id of the user's last job, which may have been removed. An executor's workers do not count."""
        own = "user = ? AND json_extract(job, '$.request.is_worker') IS NOT 1 ORDER BY id DESC LIMIT 1"
        rows = (
            row
            for table in ("jobs", "removed_jobs")
            for row in self._sql(f"SELECT id FROM {table} WHERE {own}", (user,))
        )
        return max((int(row[0]) for row in rows), default=None)

    def set_value(self, key: str, value: object) -> None:
        self._sql("REPLACE INTO meta VALUES (?, ?)", (key, dump(value)))

    def get_value(self, key: str) -> Any:
        row = self._sql("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def queue_id(self) -> str | None:
        """Return what tells this queue from a later one in the same folder, whose jobs have the same ids."""
        with contextlib.suppress(sqlite3.OperationalError), self.transaction:  # an agent must start on a full disk too
            if not self.get_value("queue id"):
                self.set_value("queue id", os.urandom(8).hex())
        queue_id: str | None = self.get_value("queue id")
        return queue_id

    def knowledge(self) -> Knowledge:
        slowdowns, tree, users = map(self.get_value, ("slowdowns", "tree", "user_runs"))
        return Knowledge(
            self.learned.runs(),
            slowdowns and from_plain(Slowdowns, slowdowns),
            tree and from_plain(RunTimeTree, tree),
            users and from_plain(UserHistory, users),
            self.get_value("unsuspendable") or (),
        )

    def save_renamed(self, knowledge: Knowledge, new_ids: Mapping[str, str]) -> None:
        """Store all that knows kinds by their ids or their directories, apart from their runs."""
        self.set_value("slowdowns", knowledge.slowdowns)
        self.set_value("unsuspendable", sorted(knowledge.unsuspendable))
        if knowledge.tree:
            self.set_value("tree", knowledge.tree)
        if traffic := self.get_value(TRAFFIC):  # the latest are last, and so count
            self.set_value(TRAFFIC, {new_ids.get(kind_id, kind_id): mib_s for kind_id, mib_s in traffic.items()})

    def anchor(self) -> Anchor | None:
        return from_plain(Anchor, anchor) if (anchor := self.get_value("clock")) else None

    def latest_time(self) -> float:
        decided = self._sql("SELECT at FROM decisions ORDER BY id DESC LIMIT 1").fetchone()
        submitted = self._sql("SELECT job FROM jobs ORDER BY id DESC LIMIT 1").fetchone()
        return max(decided[0] if decided else 0.0, load(Job, submitted[0]).submitted_at if submitted else 0.0)
