"""Records the uncommitted changes of each submission that has to wait. It runs after `submit` has returned."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3

from gpuco.model.job import WAITING_STATES
from gpuco.model.plain import to_plain
from gpuco.queue.service import QueueService
from gpuco.queue.store.job_rows import in_states
from gpuco.queue.store.records import JobRecord

AT_ONCE = 1000
PAUSE_S = 0.2  # real time, in which a loop of submissions gathers to share one record


async def record_changes(queue: QueueService) -> None:
    while True:
        seen = queue.changed.count
        with contextlib.suppress(sqlite3.OperationalError):  # a full disk is reported elsewhere
            if batch_ids := queue.store.code.unrecorded(AT_ONCE):
                await _record(queue, batch_ids)
                await asyncio.sleep(PAUSE_S)
                continue
        await queue.changed.after(seen)


async def _record(queue: QueueService, batch_ids: list[int]) -> None:
    store, alike = queue.store, dict[object, list[JobRecord]]()
    first_waiting = (
        store.jobs.ids_where(f"batch_id = ? AND +{in_states(WAITING_STATES)}", i, most=1) for i in batch_ids
    )
    for record in store.jobs.get_all([job_id for job_ids in first_waiting for job_id in job_ids]):
        alike.setdefault((record.job.kind.user, record.command.directory, record.command.git_commit), []).append(record)
    with store.unflushed_transaction():
        store.code.set_changes(batch_ids, None)
    for records in alike.values():
        job_id = records[0].job.id
        if store.jobs.state_of(job_id):  # it may have been removed meanwhile
            spec = {"only_records_changes": True, "environment": store.jobs.environment(job_id)}
            _, facts = await queue.supervisors.run_once(
                records[0], f"code-{job_id}", spec, queue.home.notify_log_of(job_id)
            )
            with store.unflushed_transaction():
                store.code.set_changes((each.batch_id for each in records), to_plain(facts.get("changes")))
