"""Notices a database that is older than the logs beside it, as after a restore from a backup, or its deletion."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from gpuco.common.paths import Home
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.salvage import hold_what_may_have_run, skip_ids

RESTORED_AT = "restore noticed at"
OPEN = "state IN ('queued', 'held', 'running')"


def catch_up_with_logs(store: Store, home: Home, now: float, highest_id: int, is_known_old: bool) -> bool:
    """Hold the waiting jobs, which may have run, and give no new job the id, and so the log, of a forgotten one.

    `highest_id` is known to have been given. Return whether the database misses anything.
    """
    next_id = store.jobs.next_id()
    first_id = min(store.jobs.ids_where(OPEN, most=1), default=next_id)
    last_attempts = dict[int, int]()
    for job_id, number in _logged_attempts(home):
        highest_id = max(highest_id, job_id)
        if first_id <= job_id < next_id:
            last_attempts[job_id] = max(number, last_attempts.get(job_id, 0))
    logged = store.jobs.ids_where(f"id IN {LISTED} AND +{OPEN}", listed(last_attempts))
    forgotten = [
        home.log_of(job_id, number)
        for job_id in logged
        for number in range(_starts(store, job_id) + 1, last_attempts[job_id] + 1)
    ]
    if not (forgotten or is_known_old) and highest_id < next_id:
        return False
    with store.transaction:
        hold_what_may_have_run(store, now)
        store.set_value(RESTORED_AT, now)
        skip_ids(store, "jobs", f"SELECT {highest_id} AS id")
    for path in forgotten:  # or a new attempt would append to it
        with contextlib.suppress(OSError):
            os.rename(path, f"{path}.before-restore")
    return True


def _logged_attempts(home: Home) -> Iterator[tuple[int, int]]:
    with contextlib.suppress(OSError), os.scandir(home.logs) as entries:
        for entry in entries:
            job_id, _, number = entry.name.removesuffix(".log").partition(".")
            if job_id.isdecimal() and number.isdecimal() and len(job_id) < 16 and len(number) < 7:
                yield int(job_id), int(number)


def _starts(store: Store, job_id: int) -> int:
    """Count the job's starts. One that was taken back leaves no attempt, but it may leave an empty log."""
    decided = sum(decision["code"] == "started" for decision in store.decisions.on_job(job_id))
    return max(decided, len(store.jobs.attempts_of([job_id])))
