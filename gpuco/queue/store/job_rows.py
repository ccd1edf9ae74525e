"""The queries that the stored jobs and the known outcomes have in common."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from gpuco.model.job import Job, JobState
from gpuco.model.plain import from_plain
from gpuco.protocol.reasons import WordedReason
from gpuco.queue.store.documents import LISTED, Table, listed

SUCCEEDED = "(+state = 'done' OR reason_code IS 'stopped_early')"  # a run that was stopped early is no failure
STATE_OR_SUCCESS = f"CASE WHEN {SUCCEEDED} THEN 'done' ELSE state END"


def in_states(states: Iterable[str]) -> str:
    return f"state IN ({', '.join(map(repr, states))})"


class JobRows(Table):
    """In a condition, a + before a column keeps SQLite from choosing that column's index."""

    TABLE: str

    def ids_where(self, condition: str, *values: object, order: str = "id", most: int = -1) -> list[int]:
        return self._column(f"SELECT id FROM {self.TABLE} WHERE {condition} ORDER BY {order} LIMIT {most:d}", *values)

    def any_where(self, condition: str, *values: object) -> bool:
        return bool(self._value(f"SELECT 1 FROM {self.TABLE} WHERE {condition} LIMIT 1", *values))

    def count_where(self, condition: str, *values: object) -> int:
        return int(self._value(f"SELECT count(*) FROM {self.TABLE} WHERE {condition}", *values))

    def column_of(self, column: str, job_ids: Iterable[int]) -> dict[int, Any]:
        query = f"SELECT id, {column} FROM {self.TABLE} WHERE id IN {LISTED} ORDER BY id"
        return dict(self._sql(query, (listed(job_ids),)))

    def state_of(self, job_id: int) -> JobState | None:
        state: JobState | None = self._value(f"SELECT state FROM {self.TABLE} WHERE id = ?", job_id)
        return state

    def with_identities(self, identities: Iterable[int]) -> list[tuple[int, int, JobState, int | None]]:
        """Return the identity, id, state and group of each job that has one of these identities.

        One that was stopped early counts as done.
        """
        query = f"SELECT identity, id, {STATE_OR_SUCCESS}, group_id FROM {self.TABLE} WHERE identity IN {LISTED}"
        return self._sql(query, (listed(identities),)).fetchall()


def load_job(job_id: int, document: str, group_id: int | None) -> Job:
    return from_plain(Job, json.loads(document) | {"id": job_id, "group": group_id})


def load_reason(code: str | None, text: str | None) -> WordedReason | None:
    return WordedReason(code or "unknown", json.loads(text)) if text else None
