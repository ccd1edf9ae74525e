"""What the jobs of one submission wait for."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.queue.store.documents import LISTED, Table, listed
from gpuco.queue.store.records import HELD_BY_GPUCO, Dependency, DependencyStatus


class Dependencies(Table):
    def add(
        self, batch_id: int, on_job: int | None, on_group: int | None, any_end: bool, until_ready: bool = False
    ) -> None:
        self._sql(
            "INSERT INTO needs (batch_id, on_job, on_group, any_end, until_ready, status)"
            " VALUES (?, ?, ?, ?, ?, 'pending')",
            (batch_id, on_job, on_group, any_end, until_ready),
        )

    def of_batch(self, batch_id: int) -> list[Dependency]:
        return self._read("batch_id = ? ORDER BY id", batch_id)

    def on(self, job_ids: Iterable[int], group_ids: Iterable[int]) -> list[Dependency]:
        return self._read(f"on_job IN {LISTED} OR on_group IN {LISTED}", listed(job_ids), listed(group_ids))

    def unmet(self) -> list[Dependency]:
        return self._read("status != 'met'")

    def batches_without_service(self, job_ids: Iterable[int]) -> list[int]:
        """Return the batches of these jobs that come after a service which is not ready."""
        batches = f"SELECT batch_id FROM jobs WHERE id IN {LISTED}"
        query = f"SELECT DISTINCT batch_id FROM needs WHERE until_ready AND status != 'met' AND batch_id IN ({batches})"
        return self._column(query, listed(job_ids))

    def waiting_batches(self, dependency: Dependency) -> list[tuple[int, int | None]]:
        """Return the batches of the dependency's jobs that have yet to run, each with any job that gpuco holds."""
        return self._sql(
            f"SELECT batch_id, min(CASE WHEN {HELD_BY_GPUCO} THEN id END) FROM jobs"
            f" WHERE {dependency.members} AND (state IN ('queued', 'held') OR +mark = 'stranded') GROUP BY +batch_id"
        ).fetchall()

    def runs_of(self, dependency: Dependency) -> list[tuple[int, float | None, float | None]]:
        """Return the batch, the start and the end of each attempt of the dependency's jobs.

        --after-any only keeps an order, so a config that changes meanwhile is the next experiment's. There an attempt
        has no times if it ran kept code, whose writes are marked. A service's has none either.
        """
        end = "coalesce(json_extract(attempt, '$.outcome.ended_at'), json_extract(attempt, '$.ended_on_node_at'))"
        end = f"CASE WHEN json_extract(attempt, '$.code') IS NULL THEN {end} END" if dependency.any_end else end
        times = f"batch_id, json_extract(attempt, '$.started_at'), {'NULL' if dependency.until_ready else end}"
        return self._sql(
            f"SELECT {times} FROM jobs LEFT JOIN attempts ON job_id = id WHERE {dependency.members}"
            f" UNION ALL SELECT {times} FROM removed_jobs WHERE {dependency.members}"
        ).fetchall()

    def set_status(self, dependency: Dependency, status: DependencyStatus) -> None:
        self._sql("UPDATE needs SET status = ? WHERE id = ?", (status, dependency.id))

    def _read(self, condition: str, *values: object) -> list[Dependency]:
        query = f"SELECT id, batch_id, on_job, on_group, any_end, status, until_ready FROM needs WHERE {condition}"
        return [Dependency(*row) for row in self._sql(query, values)]
