"""The log of what was decided, and why."""

from __future__ import annotations

import json
from collections.abc import Iterable

from gpuco.protocol.replies.jobs import Decision
from gpuco.queue.store.documents import Table, dump
from gpuco.queue.store.records import DecisionRecord


class Decisions(Table):
    def add(self, at: float, job_ids: Iterable[int | None], decision: DecisionRecord) -> None:
        text = dump(decision)
        rows = ((at, job_id, text) for job_id in job_ids)
        self._sql_many("INSERT INTO decisions (at, job_id, decision) VALUES (?, ?, ?)", rows)

    def forget_jobless_before(self, at: float) -> None:
        oldest = "SELECT id FROM decisions WHERE job_id IS NULL ORDER BY id LIMIT 1000"
        self._sql(f"DELETE FROM decisions WHERE id IN ({oldest}) AND at < ?", (at,))

    def on_job(self, job_id: int) -> list[Decision]:
        return self._read("job_id = ? ORDER BY id", job_id)

    def on_cards(self, since: float) -> list[Decision]:
        return self._read("job_id IS NULL AND at >= ? ORDER BY id", since)

    def latest(self, after_id: int, most: int) -> list[Decision]:
        return self._read("id > ? ORDER BY id DESC LIMIT ?", after_id, most)[::-1]

    def following(self, after_id: int, most: int) -> list[Decision]:
        return self._read("id > ? ORDER BY id LIMIT ?", after_id, most)

    def last_id(self) -> int:
        return self._value("SELECT max(id) FROM decisions") or 0

    def _read(self, condition: str, *values: float) -> list[Decision]:
        rows = self._sql(f"SELECT id, at, job_id, decision FROM decisions WHERE {condition}", values)
        return [
            {"id": id_, "at": at, "job": job_id, "gpu": None, "state": None, **json.loads(text)}  # type: ignore[typeddict-item]
            for id_, at, job_id, text in rows
        ]
