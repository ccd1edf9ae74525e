"""Groups of jobs: every sweep, and whatever was submitted under one name."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable

from gpuco.model.job import NEXT_STATES, JobState
from gpuco.queue.store.documents import LISTED, Table, dump, listed
from gpuco.queue.store.records import GroupRecord


class Groups(Table):
    def __init__(self, database: sqlite3.Connection, id_prefix: str) -> None:
        super().__init__(database)
        self._id_prefix = id_prefix

    def add(self, user: str, name: str | None, title: str) -> int:
        added = self._sql("INSERT INTO groups (user, name, title) VALUES (?, ?, ?)", (user, name, dump(title)))
        return added.lastrowid or 0

    def get(self, group_id: int) -> GroupRecord | None:
        return next(iter(self._read("id = ?", group_id)), None)

    def named(self, user: str, name: str) -> GroupRecord | None:
        return next(iter(self._read("user = ? AND name = ?", user, name)), None)

    def named_like(self, user: str, prefix: str) -> list[GroupRecord]:
        return self._read("user = ? AND substr(name, 1, ?) = ?", user, len(prefix), prefix)

    def unended(self, most: int) -> list[GroupRecord]:
        return self._read("ended_at IS NULL ORDER BY id LIMIT ?", most)

    def latest_of(self, user: str, most: int) -> list[GroupRecord]:
        return self._read("user = ? ORDER BY id DESC LIMIT ?", user, most)

    def counts(self, group_id: int) -> dict[JobState, int]:
        rows = self._sql("SELECT state, count(*) FROM jobs WHERE group_id = ? GROUP BY state", (group_id,))
        return dict.fromkeys(NEXT_STATES, 0) | dict(rows)

    def max_running(self, group_id: int) -> int | None:
        """The group's limit. Each job carries it, and the latest job has the latest."""
        latest = "SELECT max(id) FROM jobs WHERE group_id = ?"
        most: int | None = self._value(
            f"SELECT json_extract(job, '$.request.max_running') FROM jobs WHERE id = ({latest})", group_id
        )
        return most

    def set_ended(self, group_id: int, at: float | None) -> None:
        self._sql("UPDATE groups SET ended_at = ? WHERE id = ?", (at, group_id))

    def set_quick_failures(self, group_id: int, count: int | None) -> None:
        self._sql("UPDATE groups SET quick_failures = ? WHERE id = ?", (count, group_id))

    def set_notify(self, group_id: int, line: str, job_id: int) -> None:
        self._sql("UPDATE groups SET notify = ?, notify_as = ? WHERE id = ?", (dump(line), job_id, group_id))

    def expel(self, job_ids: Iterable[int]) -> None:
        self._sql(f"UPDATE jobs SET group_id = NULL WHERE id IN {LISTED}", (listed(job_ids),))

    def _read(self, condition: str, *values: object) -> list[GroupRecord]:
        columns = "title, notify, id, user, name, notify_as, quick_failures, ended_at"
        return [
            GroupRecord(f"{self._id_prefix}g{rest[0]}", json.loads(title), notify and json.loads(notify), *rest)
            for title, notify, *rest in self._sql(f"SELECT {columns} FROM groups WHERE {condition}", values)
        ]
