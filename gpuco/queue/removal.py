"""Removes ended jobs, with their logs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpuco.model.lab import LAB_HEAD
from gpuco.queue.service import QueueService
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import SUCCEEDED


def remove_jobs(queue: QueueService, job_ids: Sequence[int]) -> set[str]:
    """Remove the jobs, and keep their outcomes. Return the packs of code that may now be unused.

    The logs go first, since that makes room on a full disk.
    """
    for job_id, number in queue.store.jobs.attempts_of(job_ids):
        Path(queue.home.log_of(job_id, number)).unlink(missing_ok=True)
        Path(queue.home.diff_of(job_id, number)).unlink(missing_ok=True)
    for job_id in job_ids:
        Path(queue.home.notify_log_of(job_id)).unlink(missing_ok=True)
    with queue.changing() as now:
        queue.note_removal(job_ids)
        queue.store.outcomes.keep(job_ids, now)
        batch_ids = list(set(queue.store.jobs.column_of("batch_id", job_ids).values()))
        queue.store.jobs.delete(job_ids)
        return queue.store.code.drop_unused(batch_ids)


def unreported(queue: QueueService, job_ids: list[int], user: str) -> set[int]:
    """Return those that came from the user's cluster or from the lab, which may not have their results yet."""
    found: set[int] = set()
    for sender, has_lab_id in ((user, "IS NULL"), (LAB_HEAD, "IS NOT NULL")):
        asked_at, open_ids = queue.cluster_polls.get(sender, (0.0, ()))
        is_theirs = f"json_extract(job, '$.origin') IS NOT NULL AND json_extract(job, '$.lab_id') {has_lab_id}"
        condition = f"id IN {LISTED} AND (+ended_at >= ? OR id IN {LISTED}) AND {is_theirs}"
        found.update(queue.store.jobs.ids_where(condition, listed(job_ids), asked_at, listed(open_ids)))
    return found


def still_needed(store: Store, job_ids: list[int], in_open_groups: bool) -> set[int]:
    """Return those whose retry would bring a dependant back, and those that a notification is to run as."""
    dependency_failed = f"SELECT batch_id FROM jobs WHERE mark = 'stranded' AND id NOT IN {LISTED}"
    needed = (
        f"SELECT {{}} FROM needs WHERE status != 'met' AND (status = 'pending' OR batch_id IN ({dependency_failed}))"
    )
    conditions = [
        f"NOT {SUCCEEDED} AND (id IN ({needed.format('on_job')}) OR +group_id IN ({needed.format('on_group')}))",
        f"id IN (SELECT job_id FROM notices WHERE id NOT IN {LISTED})",
        "id IN (SELECT notify_as FROM groups WHERE ended_at IS NULL)",
    ]
    if in_open_groups:
        conditions.append("+group_id IN (SELECT id FROM groups WHERE ended_at IS NULL)")
    ids = listed(job_ids)
    return set(
        store.jobs.ids_where(
            f"id IN {LISTED} AND ({' OR '.join(conditions)})", ids, ids, ids, listed(store.notices.under_way)
        )
    )
