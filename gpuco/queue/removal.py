"""Removes ended jobs, with their logs."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuco.common.units import DAY_S
from gpuco.queue.service import QueueService
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.supervisor.snapshot_files import snapshot_time, written_since


def remove_jobs(queue: QueueService, job_ids: Sequence[int]) -> list[str]:
    """Remove the jobs, and keep their outcomes. Return the folders in which their snapshots were kept.

    The logs go first, since that makes room on a full disk.
    """
    for job_id, number in queue.store.jobs.attempts_of(job_ids):
        Path(queue.home.log_of(job_id, number)).unlink(missing_ok=True)
        Path(queue.home.diff_of(job_id, number)).unlink(missing_ok=True)
    for job_id in job_ids:
        Path(queue.home.notify_log_of(job_id)).unlink(missing_ok=True)
    with queue.changing() as now:
        queue.store.outcomes.keep(job_ids, now)
        batch_ids = list(set(queue.store.jobs.column_of("batch_id", job_ids).values()))
        queue.store.jobs.delete(job_ids)
        snapshots = queue.store.code.drop_unused(batch_ids)
    return [kept for name in snapshots if (kept := _remove_snapshot(Path(queue.home.snapshots, name)))]


def _remove_snapshot(folder: Path) -> str | None:
    """Delete a snapshot. If a job has written into it, move it aside instead, and return where it is."""
    if not written_since(str(folder / "tree"), snapshot_time(str(folder))):
        shutil.rmtree(folder, ignore_errors=True)
        return None
    (kept := folder.parent.with_name("kept-snapshots")).mkdir(exist_ok=True)
    kept.chmod(folder.parent.stat().st_mode & 0o777)
    return str(folder.rename(kept / folder.name) / "tree")


def remove_abandoned_snapshots(queue: QueueService) -> None:
    """Remove those whose submission never came, as after a Ctrl-C."""
    folders = list(Path(queue.home.snapshots).glob("*"))
    used = queue.store.code.snapshots() if folders else set()
    for folder in folders:
        if folder.name not in used and folder.lstat().st_mtime < queue.clock.wall_time() - DAY_S:
            _remove_snapshot(folder)


def unreported(queue: QueueService, job_ids: list[int], user: str) -> set[int]:
    """Return those that came from the user's cluster, which may not have their results yet."""
    asked_at, open_ids = queue.cluster_polls.get(user, (0.0, ()))
    condition = f"id IN {LISTED} AND (+ended_at >= ? OR id IN {LISTED}) AND json_extract(job, '$.origin') IS NOT NULL"
    return set(queue.store.jobs.ids_where(condition, listed(job_ids), asked_at, listed(open_ids)))


def still_needed(store: Store, job_ids: list[int], in_open_groups: bool) -> set[int]:
    """Return those whose retry would bring a dependant back, and those that a notification is to run as."""
    dependency_failed = f"SELECT batch_id FROM jobs WHERE mark = 'stranded' AND id NOT IN {LISTED}"
    needed = (
        f"SELECT {{}} FROM needs WHERE status != 'met' AND (status = 'pending' OR batch_id IN ({dependency_failed}))"
    )
    conditions = [
        f"+state != 'done' AND (id IN ({needed.format('on_job')}) OR +group_id IN ({needed.format('on_group')}))",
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
