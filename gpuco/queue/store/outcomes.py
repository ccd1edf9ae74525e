"""Every job whose outcome is known: those that are stored, and a short record of each that has been removed.

Waiters, dependants and notifications read this, so that what they are told does not depend on `gpuco clean`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from gpuco.model.job import NEXT_STATES, Command, Job, JobState
from gpuco.queue.store.documents import LISTED, listed, load
from gpuco.queue.store.job_rows import JobRows, load_job, load_reason
from gpuco.queue.store.records import AttemptRecord, JobRecord

_WITHOUT_COMMAND = "json_set(json_remove(job, '$.arguments'), '$.kind.program', '', '$.kind.script', '')"


class Outcomes(JobRows):
    TABLE = "outcomes"

    def keep(self, job_ids: Sequence[int], now: float) -> None:
        """Keep the outcomes of ended jobs that are about to be removed, but not their commands or arguments."""
        last_attempt = "SELECT attempt FROM attempts WHERE job_id = jobs.id ORDER BY number DESC"
        # Given two paths, json_extract returns JSON, which alone can hold a directory that is not UTF-8.
        self._sql(
            "INSERT INTO removed_jobs SELECT id, user, state, group_id, batch_id, stands_for, identity, ?,"
            " (SELECT name FROM groups WHERE groups.id = group_id), ended_at, reason, reason_code,"
            f" {_WITHOUT_COMMAND}, json_extract(command, '$.directory', '$.umask'),"
            f" json_remove(({last_attempt}), '$.files', '$.warnings', '$.stacks', '$.handover.view')"
            f" FROM jobs WHERE id IN {LISTED}",
            (now, listed(job_ids)),
        )

    def removed(self, job_ids: Iterable[int]) -> list[JobRecord]:
        columns = "id, state, group_id, batch_id, ended_at, reason, reason_code, job, directory, attempt"
        rows = self._sql(f"SELECT {columns} FROM removed_jobs WHERE id IN {LISTED}", (listed(job_ids),))
        return [
            JobRecord(
                load_job(job_id, job, group_id),
                state,
                Command((), json.loads(directory)[0], 0, {}, (), 0, "", "", {}),
                (load(AttemptRecord, attempt),) if attempt else (),
                batch_id,
                load_reason(code, reason),
                ended_at,
                is_removed=True,
            )
            for job_id, state, group_id, batch_id, ended_at, reason, code, job, directory, attempt in rows
        ]

    def jobs(self, job_ids: Iterable[int]) -> dict[int, Job]:
        ids = listed(job_ids)
        queries = (f"SELECT id, job, group_id FROM {table} WHERE id IN {LISTED}" for table in ("jobs", "removed_jobs"))
        return {row[0]: load_job(*row) for query in queries for row in self._sql(query, (ids,))}

    def counts(self, group_id: int) -> dict[JobState, int]:
        rows = self._sql("SELECT state, count(*) FROM outcomes WHERE group_id = ? GROUP BY state", (group_id,))
        return dict.fromkeys(NEXT_STATES, 0) | dict(rows)

    def tally(self, group_id: int) -> dict[str, int]:
        """Return `counts`, with `stopped_early` apart from `cancelled`."""
        counts = {str(state): count for state, count in self.counts(group_id).items()}
        stopped = counts["cancelled"] and self.count_where(
            "group_id = ? AND +state = 'cancelled' AND +reason_code = 'stopped_early'", group_id
        )
        return counts | {"cancelled": counts["cancelled"] - stopped, "stopped_early": stopped}

    def former_groups(self, user: str, name: str) -> list[tuple[int, float]]:
        """Return the groups of that name that have lost jobs, oldest first, each with the time of its last removal."""
        query = "SELECT group_id, max(removed_at) FROM removed_jobs WHERE user = ? AND group_name = ? GROUP BY 1"
        return sorted(self._sql(query, (user, name)))

    def former_group_names(self, user: str, prefix: str) -> list[str]:
        query = "SELECT DISTINCT group_name FROM removed_jobs WHERE user = ? AND substr(group_name, 1, ?) = ?"
        return self._column(query, user, len(prefix), prefix)

    def forget(self, successes_before: float, failures_before: float, most: int) -> int:
        """Drop old outcomes that no group needs and that @ cannot mean. A group's failures go last. Return how many."""
        old = """
            SELECT id FROM removed_jobs AS gone
            WHERE removed_at < ?1 AND (state = 'done' OR removed_at < ?2)
            AND NOT EXISTS (SELECT 1 FROM groups WHERE id = group_id AND (groups.ended_at IS NULL OR state != 'done'))
            AND NOT EXISTS (SELECT 1 FROM needs WHERE on_group = group_id)
            AND NOT EXISTS (
                SELECT 1 FROM removed_jobs WHERE group_id = gone.group_id AND state = 'done' AND gone.state != 'done'
            )
            AND (
                batch_id < (SELECT batch_id FROM jobs WHERE user = gone.user ORDER BY id DESC)
                OR batch_id < (SELECT batch_id FROM removed_jobs WHERE user = gone.user ORDER BY id DESC)
            )
            LIMIT ?3
        """
        query = f"DELETE FROM removed_jobs WHERE id IN ({old})"
        return self._sql(query, (successes_before, failures_before, most)).rowcount
