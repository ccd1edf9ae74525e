"""What the jobs of one submission wait for."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.queue.store.documents import LISTED, Table, listed
from gpuco.queue.store.records import Dependency, DependencyStatus


class Dependencies(Table):
    def add(self, batch_id: int, on_job: int | None, on_group: int | None, any_end: bool) -> None:
        self._sql(
            "INSERT INTO needs (batch_id, on_job, on_group, any_end, status) VALUES (?, ?, ?, ?, 'pending')",
            (batch_id, on_job, on_group, any_end),
        )

    def of_batch(self, batch_id: int) -> list[Dependency]:
        return self._read("batch_id = ? ORDER BY id", batch_id)

    def on(self, job_ids: Iterable[int], group_ids: Iterable[int]) -> list[Dependency]:
        return self._read(f"on_job IN {LISTED} OR on_group IN {LISTED}", listed(job_ids), listed(group_ids))

    def unmet(self) -> list[Dependency]:
        return self._read("status != 'met'")

    def waiting_batches(self, dependency: Dependency) -> list[tuple[int, int | None]]:
        """Return the batches of the dependency's jobs that have yet to run, each with any job held for failures."""
        return self._sql(
            "SELECT batch_id, min(CASE WHEN mark = 'tripped' THEN id END) FROM jobs"
            f" WHERE {dependency.members} AND (state IN ('queued', 'held') OR +mark = 'stranded') GROUP BY +batch_id"
        ).fetchall()

    def set_status(self, dependency: Dependency, status: DependencyStatus) -> None:
        self._sql("UPDATE needs SET status = ? WHERE id = ?", (status, dependency.id))

    def _read(self, condition: str, *values: object) -> list[Dependency]:
        query = f"SELECT id, batch_id, on_job, on_group, any_end, status FROM needs WHERE {condition}"
        return [Dependency(*row) for row in self._sql(query, values)]
