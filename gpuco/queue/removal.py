"""Removes ended jobs, with their logs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed

if TYPE_CHECKING:
    from gpuco.queue.service import QueueService


def remove_jobs(queue: QueueService, job_ids: Sequence[int]) -> None:
    """The logs go first, since that is how room is made on a full disk."""
    for job_id, number in queue.store.jobs.attempts_of(job_ids):
        Path(queue.home.log_of(job_id, number)).unlink(missing_ok=True)
    for job_id in job_ids:
        Path(queue.home.notify_log_of(job_id)).unlink(missing_ok=True)
    with queue.changing():
        queue.store.jobs.delete(job_ids)


def unreported(queue: QueueService, job_ids: list[int], user: str) -> set[int]:
    """Those that came from the user's cluster, which may not have their results yet."""
    asked_at, open_ids = queue.cluster_polls.get(user, (0.0, ()))
    condition = f"id IN {LISTED} AND (+ended_at >= ? OR id IN {LISTED}) AND json_extract(job, '$.origin') IS NOT NULL"
    return set(queue.store.jobs.ids_where(condition, listed(job_ids), asked_at, listed(open_ids)))


def still_needed(store: Store, job_ids: list[int], in_open_groups: bool) -> set[int]:
    """Those that a retry would bring others back by, or that a notification is to run as."""
    stranded = f"SELECT batch_id FROM jobs WHERE mark = 'stranded' AND id NOT IN {LISTED}"
    needed = f"SELECT {{}} FROM needs WHERE status != 'met' AND (status = 'pending' OR batch_id IN ({stranded}))"
    conditions = [
        f"+state != 'done' AND (id IN ({needed.format('on_job')}) OR +group_id IN ({needed.format('on_group')}))",
        "id IN (SELECT job_id FROM notices)",
        "id IN (SELECT notify_as FROM groups WHERE ended_at IS NULL)",
        *["+group_id IN (SELECT id FROM groups WHERE ended_at IS NULL)"] * in_open_groups,
    ]
    ids = listed(job_ids)
    return set(store.jobs.ids_where(f"id IN {LISTED} AND ({' OR '.join(conditions)})", ids, ids, ids))
