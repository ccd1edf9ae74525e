"""Builds the short views of jobs that `results` and `status` read.

A job that waits, or that has ended after one attempt, is read straight from its row. Any other is cut down from its
full view, which alone knows of followers, checkpoints, parts and what other users may see.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

from gpuco.learn.arguments import digest_if_random
from gpuco.model.job import WAITING_STATES
from gpuco.protocol.job_hours import in_period
from gpuco.protocol.replies.runs import PackedRun
from gpuco.protocol.rows import code_label, cut_down
from gpuco.protocol.troubles import RULE_WARNINGS
from gpuco.queue.store.run_rows import RunRow, RunRows
from gpuco.queue.store.secrets import secrets_of
from gpuco.queue.views.job import JobViews
from gpuco.queue.views.sharing import slowed_pct


class RunViews:
    def __init__(self, views: JobViews, from_clusters_too: bool = True, since_at: float | None = None) -> None:
        """With `since_at`, a run lacks the GPU hours of the attempts that ended before then."""
        self._since_at = since_at
        self._views, self._store, self._from_clusters_too = views, views.store, from_clusters_too
        self._group_label = functools.cache(views.store.groups.label_of)
        self._variables: dict[object, dict[str, str]] = {}  # the jobs of one template share theirs

    def of(self, job_ids: Sequence[int]) -> list[PackedRun]:
        """Return the views in the order given, without those that are gone."""
        rows = RunRows(self._store.database).of(job_ids)
        runs = {
            i: self._from_row(row) for i, row in rows.items() if self._from_clusters_too or not row.submission.origin
        }
        for record in self._store.jobs.get_all([job_id for job_id, run in runs.items() if run is None]):
            view = in_period(self._views.of(record), self._since_at)
            runs[record.job.id] = cut_down(view, record.batch_id, record.state in WAITING_STATES)
        return [self._with_submission(run, rows[job_id]) for job_id in job_ids if (run := runs.get(job_id))]

    def _with_submission(self, run: PackedRun, row: RunRow) -> PackedRun:
        if row.group_id:
            run["group_id"] = row.group_id
        if self._views.may_see(row.user):
            if row.submission.template_start:
                run["has_template"] = True
            if row.submission.own_variables:
                run["variables"] = self._variables_of(row)
        return run

    def _variables_of(self, row: RunRow) -> dict[str, str]:
        """Return those of --env. A value that looks random may be a secret that nothing marks, so it is a digest."""
        # One of gpuco's own, such as the folder of a Hydra multirun, sets nothing of the experiment.
        names = [name for name in row.submission.own_variables or () if not name.startswith("GPUCO_")]
        key = row.batch_id, row.environment_id, None if row.submission.template_start else row.id
        if names and key not in self._variables:
            (record,), environment = self._store.jobs.get_all([row.id]), self._store.jobs.environment(row.id)
            secrets = secrets_of(record.command, environment)
            self._variables[key] = {
                name: digest_if_random(name, secrets.mask_named(name, environment[name]))
                for name in names
                if name in environment
            }
        return self._variables.get(key, {})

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
            "directory": submission.directory,
            "metrics": "{}",
            "warnings": [],
            "stop_early": submission.stop_early,
            "code": code_label(submission.code_version, submission.git_commit),
            "changed_files": [],
            "gpu_hours": 0.0,
            "wasted_gpu_hours": {},
        }
        if not row.attempt:
            return run
        if self._store.id_prefix:
            return _with_report(run, row.attempt[-1], self._since_at)
        return _with_attempt(run, row, self._since_at)


def _with_attempt(run: PackedRun, row: RunRow, since_at: float | None) -> PackedRun | None:
    warnings, gpu_s, wasted_gpu_s, files, code_version, git_commit, changed_files, *rest = row.attempt
    lost_s, started_at, ended_at, suspended_s, _ = rest
    if files is None or not (code_version or files == row.submission.files) or (changed_files and not code_version):
        return None
    if lost_s and (pct := slowed_pct(lost_s, ended_at - started_at - (suspended_s or 0.0))):
        run["slowed_by_sharing_pct"] = pct
    if row.slowed_by_heat:
        run["slowed_by_heat"] = row.slowed_by_heat
    run["metrics"], run["changed_files"] = row.metrics_json or "{}", changed_files or []
    run["warnings"] = [each for each in warnings or () if each["code"] not in RULE_WARNINGS]
    run["code"] = code_label(code_version, git_commit or row.submission.git_commit)
    if not (since_at and ended_at and ended_at < since_at):
        run["gpu_hours"] = (gpu_s or 0.0) / 3600
        run["wasted_gpu_hours"] = {code: each_s / 3600 for code, each_s in (wasted_gpu_s or {}).items()}
    return run


def _with_report(run: PackedRun, handover: dict[str, Any] | None, since_at: float | None) -> PackedRun | None:
    """Add what a node last told its cluster. A report that an earlier release stored lacks some keys."""
    report: Any = json.loads(handover["view"]) if handover and handover.get("view") else {}
    if not handover or "wasted_gpu_hours" not in report:
        return None
    report = in_period(report, since_at)
    run["node"], run["remote_id"] = handover["node"], handover.get("remote_id")
    run["metrics"], run["warnings"] = json.dumps(report["metrics"]), report["warnings"]
    run["code"] = code_label(report["snapshot"], report["git_commit"] or report["submitted_commit"])
    run["gpu_hours"], run["wasted_gpu_hours"] = report["gpu_hours"], report["wasted_gpu_hours"]
    run["changed_files"] = report["changed_files"]
    if by_heat := report.get("slowed_by_heat"):
        run["slowed_by_heat"] = by_heat
    if pct := report.get("slowed_by_sharing_pct"):
        run["slowed_by_sharing_pct"] = pct
    return run
