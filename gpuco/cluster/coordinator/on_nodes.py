"""Finds the attempts that were handed to one node, without reading those of the others."""

from __future__ import annotations

from gpuco.cluster.coordinator.results import ABANDONED
from gpuco.queue.store import Store
from gpuco.queue.store.records import AttemptRecord, JobRecord

Attempts = list[tuple[JobRecord, AttemptRecord]]
# Triggers, so that no writer can forget to tell.
_WATCH = """
CREATE TEMP TRIGGER record_edited AFTER UPDATE ON jobs BEGIN SELECT record_changed(new.id); END;
CREATE TEMP TRIGGER record_deleted AFTER DELETE ON jobs BEGIN SELECT record_changed(old.id); END;
CREATE TEMP TRIGGER attempt_saved AFTER INSERT ON attempts BEGIN SELECT record_changed(new.job_id); END;
"""


class AttemptsOnNodes:
    """The attempts that a node may still have: the current ones, and those that --move-after has left there."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._job_ids: dict[str, set[int]] = {}  # by node; some may have left it
        self._latest: dict[str, Attempts] = {}  # by node
        self._changed_ids: set[int] = set()  # since those were read
        store.database.create_function("record_changed", 1, self._changed_ids.add)
        store.database.executescript(_WATCH)
        for record in (*store.jobs.running(), *store.jobs.get_all([job_id for job_id, _ in self.abandoned()])):
            for handover in filter(None, (attempt.handover for attempt in record.attempts)):
                self.add(handover.node, record.job.id)

    def add(self, node: str, job_id: int) -> None:
        self._job_ids.setdefault(node, set()).add(job_id)
        self._latest.pop(node, None)

    def on(self, node: str) -> Attempts:
        """Do not call it in a transaction, which might be rolled back."""
        if self._changed_ids:
            unchanged = (each for each in self._latest if self._changed_ids.isdisjoint(self._job_ids[each]))
            self._latest = {each: self._latest[each] for each in unchanged}
            self._changed_ids.clear()
        if node not in self._latest:
            self._latest[node] = self._read(node)
        return self._latest[node]

    def abandoned(self) -> list[list[int]]:
        """Return the job's id and the number of each attempt that was left on a node."""
        return list(self._store.get_value(ABANDONED) or ())

    def _read(self, node: str) -> Attempts:
        abandoned = self.abandoned()
        found = [
            (record, attempt)
            for record in self._store.jobs.get_all(sorted(self._job_ids.get(node, ())))
            for attempt in record.attempts
            if attempt.handover and attempt.handover.node == node
            if is_current(record, attempt) or [record.job.id, attempt.number] in abandoned
        ]
        self._job_ids[node] = {record.job.id for record, _ in found}
        return found


def is_current(record: JobRecord, attempt: AttemptRecord) -> bool:
    return record.state == "running" and attempt.number == record.attempts[-1].number
