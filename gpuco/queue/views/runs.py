"""Builds the short views of jobs that `results` and `status` read.

A job that waits, or that has ended after one attempt, is read straight from its row. Any other is cut down from its
full view, which alone knows of followers, checkpoints, parts and what other users may see.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

from gpuco.model.job import WAITING_STATES
from gpuco.protocol.reasons import RULE_WARNINGS
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.runs import PackedRun
from gpuco.queue.store.run_rows import RunRow, RunRows
from gpuco.queue.views.job import JobViews


class RunViews:
    def __init__(self, views: JobViews, from_clusters_too: bool = True) -> None:
        self._views, self._store, self._from_clusters_too = views, views.store, from_clusters_too
        self._group_label = functools.cache(views.store.groups.label_of)

    def of(self, job_ids: Sequence[int]) -> list[PackedRun]:
        """Return the views in the order given, without those that are gone."""
        rows = RunRows(self._store.database).of(job_ids)
        runs = {
            i: self._from_row(row) for i, row in rows.items() if self._from_clusters_too or not row.submission.origin
        }
        for record in self._store.jobs.get_all([job_id for job_id, run in runs.items() if run is None]):
            runs[record.job.id] = cut_down(self._views.of(record), record.batch_id, record.state in WAITING_STATES)
        return [run for job_id in job_ids if (run := runs.get(job_id))]

    def _from_row(self, row: RunRow) -> PackedRun | None:
        """Return the view, if the row tells all of it."""
        submission, has_ended = row.submission, row.ended_at is not None
        if (
            not self._views.may_see(row.user)
            or row.state == "running"
            or row.attempts > (has_ended and bool(row.attempt))
        ):
            return None
        run: PackedRun = {
            "id": self._store.label(row.id),
            "batch": row.batch_id,
            "name": submission.name,
            "group": self._group_label(row.group_id) if row.group_id else None,
            "state": row.state,
            "reason": row.reason if has_ended else None,
            "reason_code": row.reason_code or "unknown" if has_ended else None,
            "ended_at": row.ended_at,
            "command": submission.argv,
            "parameters": submission.parameters,
            "metrics": "{}",
            "warnings": [],
            "stop_early": submission.stop_early,
            "code": _code(submission.code_version, submission.git_commit),
            "changed_files": [],
            "gpu_hours": 0.0,
            "wasted_gpu_hours": {},
        }
        if not row.attempt:
            return run
        return _with_report(run, row.attempt[-1]) if self._store.id_prefix else _with_attempt(run, row)


def _with_attempt(run: PackedRun, row: RunRow) -> PackedRun | None:
    warnings, gpu_s, wasted_gpu_s, files, code_version, git_commit, changed_files, _ = row.attempt
    if files is None or not (code_version or files == row.submission.files) or (changed_files and not code_version):
        return None
    run["metrics"], run["changed_files"] = row.metrics_json or "{}", changed_files or []
    run["warnings"] = [each for each in warnings or () if each["code"] not in RULE_WARNINGS]
    run["code"] = _code(code_version, git_commit or row.submission.git_commit)
    run["gpu_hours"] = (gpu_s or 0.0) / 3600
    run["wasted_gpu_hours"] = {code: each_s / 3600 for code, each_s in (wasted_gpu_s or {}).items()}
    return run


def _with_report(run: PackedRun, handover: dict[str, Any] | None) -> PackedRun | None:
    """Add what a node last told its cluster. A report that an earlier release stored lacks some keys."""
    report = json.loads(handover["view"]) if handover and handover.get("view") else {}
    if not handover or "wasted_gpu_hours" not in report:
        return None
    run["node"], run["remote_id"] = handover["node"], handover.get("remote_id")
    run["metrics"], run["warnings"] = json.dumps(report["metrics"]), report["warnings"]
    run["code"] = _code(report["snapshot"], report["git_commit"] or report["submitted_commit"])
    run["gpu_hours"], run["wasted_gpu_hours"] = report["gpu_hours"], report["wasted_gpu_hours"]
    run["changed_files"] = report["changed_files"]
    return run


def cut_down(job: JobView, batch_id: int, is_waiting: bool) -> PackedRun:
    run: PackedRun = {
        "id": job["id"],
        "batch": batch_id,
        "name": job["name"],
        "group": job["group"],
        "state": job["state"],
        "reason": None if is_waiting else job["reason"],
        "reason_code": None if is_waiting else job["reason_code"],
        "ended_at": job["ended_at"],
        "command": job["command"],
        "parameters": job["parameters"],
        "metrics": json.dumps(job["metrics"]),
        "warnings": job["warnings"],
        "stop_early": job["request"]["stop_early"],
        "code": _code(job["snapshot"], job["git_commit"] or job["submitted_commit"]) if job["command"] else None,
        "changed_files": job["changed_files"],
        "gpu_hours": job["gpu_hours"],
        "wasted_gpu_hours": job["wasted_gpu_hours"],
    }
    if job.get("remote_id"):
        run["node"], run["remote_id"] = job["node"], job["remote_id"]
    if job["ended_at"] is None and not is_waiting:
        progress = job["progress"]
        run["progress"] = min(1.0, progress["done"] / progress["total"]) if progress and progress["total"] else None
        run["expected_end_at"] = job["expected_end_at"]
    return run


def _code(version: str | None, commit: str | None) -> str:
    return version or (f"live {commit[:8]}" if commit else "live")
