"""Fills in, for jobs that an earlier version stored, what only Python can work out."""

from __future__ import annotations

import sqlite3

from gpuco.model.profile import Usage
from gpuco.queue.store.jobs import Jobs
from gpuco.queue.store.keys import identity_of, sweep_key_of
from gpuco.queue.store.ledger import Ledger, entries_of

AT_ONCE = 1000


def index_old_jobs(database: sqlite3.Connection) -> None:
    jobs, ledger, last_id = Jobs(database), Ledger(database), 0
    while records := jobs.get_all(jobs.ids_where("id > ?", last_id, most=AT_ONCE)):
        for record in records:
            job, last_id = record.job, record.job.id
            identity = identity_of(job.kind.user, record.command.directory, record.command.argv, {})
            database.execute(
                "UPDATE jobs SET strand = ?, identity = ?, batch_id = id, ready_at = ? WHERE id = ?",
                (sweep_key_of(job), identity, job.submitted_at, job.id),
            )
            for attempt in record.attempts:
                if attempt.outcome:
                    is_last = attempt is record.attempts[-1]
                    usage, failed = (record.usage if is_last else None) or Usage(), is_last and record.state == "failed"
                    ledger.add(entries_of(job, attempt, attempt.outcome.ended_at, usage, failed))
