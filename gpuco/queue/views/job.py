"""Builds a job's JSON from its record. The agent and the coordinator each add what only they know."""

from __future__ import annotations

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from gpuco.attempt.verdict import BY_A_RULE
from gpuco.common.paths import Home
from gpuco.learn.duration import Duration
from gpuco.model.job import WAITING_STATES, Command, Job, KeptCode, MaskedCommand, Outcome, Request
from gpuco.model.profile import Usage
from gpuco.protocol.job_hours import hours_of
from gpuco.protocol.reasons import PUBLIC_WORDING, AnyReason, Reason, because
from gpuco.protocol.replies.cards import CardIndex
from gpuco.protocol.replies.jobs import (
    AttemptView,
    CodeView,
    Decision,
    DurationView,
    Explanation,
    JobView,
    RequestView,
)
from gpuco.protocol.replies.keys import hider
from gpuco.protocol.replies.options import options_view
from gpuco.protocol.troubles import TROUBLES
from gpuco.queue.conditions import VERBS
from gpuco.queue.dependencies import blocked_by_held_sweeps
from gpuco.queue.store import Store
from gpuco.queue.store.records import AttemptRecord, Dependency, JobRecord, Until
from gpuco.queue.views import whole_job
from gpuco.queue.views.sharing import loss_to_sharing
from gpuco.queue.views.slurm import slurm_view
from gpuco.schedule.core import Core


class _CommandView(TypedDict):
    command: list[str]
    parameters: dict[str, str]
    output: str | None


class _Needs(NamedTuple):
    after: list[str]  # the names of all that a job comes after
    after_failure: list[str]
    after_start: list[str]
    reason: Reason | None  # if it still waits for any


class JobViews(ABC):
    """The views for one reply. They share what is costly to work out."""

    def __init__(self, home: Home, store: Store, core: Core, viewer: str | None) -> None:
        """A `viewer` sees what other users' jobs take of the node, and nothing that they typed but a name."""
        self.store, self.node, self.viewer = store, core.node, viewer
        self._home, self._core = home, core
        self._labels: dict[int | None, str | None] = {None: None}
        self._dependencies: dict[int, _Needs | None] = {}  # by batch; None if its jobs differ
        self._host = os.uname().nodename

    @abstractmethod
    def in_order(self) -> list[Job]:
        """Return the jobs that run, and then the next to start."""

    @abstractmethod
    def cards_of(self, job_id: int) -> Sequence[CardIndex]: ...

    @abstractmethod
    def planned_span(self, job_id: int) -> tuple[float, float] | None:
        """Return the job's expected start and end, if it is in a plan."""

    @abstractmethod
    def _waiting_reason(self, job: Job) -> AnyReason:
        """Return why a job that is free to start has not."""

    def of(self, record: JobRecord) -> JobView:
        view = self._build(record)
        view["wait_s"] = whole_job.wait_s(record, view, self.node.now)
        return view if self.may_see(record.job.kind.user) else _for_others(view)

    def with_exact_command(self, record: JobRecord, view: JobView) -> JobView:
        """Unmask the command, for one who asks about this job alone and may see it. No listing or export does."""
        return {**view, **self._command(record, record.command)} if self.may_see(record.job.kind.user) else view

    def may_see(self, user: str) -> bool:
        return self.viewer in (None, user)

    def name_of(self, job: Job) -> str:
        return job.name if self.may_see(job.kind.user) else job.public_name or job.name

    def of_decisions(self, decisions: list[Decision]) -> list[Decision]:
        """Give stored decisions the ids that users know, and hide what is private to another user."""
        private = [each["job"] for each in decisions if self.viewer and each["code"] in PUBLIC_WORDING]
        users = self.store.jobs.column_of("user", map(int, filter(None, private))) if private else {}
        for decision in decisions:
            if job_id := int(decision["job"] or 0):
                if job_id in private and users.get(job_id) != self.viewer:
                    decision["text"] = PUBLIC_WORDING.get(decision["code"], decision["text"])
                decision["job"] = self.store.label(job_id)
        return decisions

    def explanation(self, view: JobView, job_id: int) -> Explanation:
        """Return the part of `why` that is the same in every queue."""
        return {
            "id": view["id"],
            "name": view["name"],
            "state": view["state"],
            "class": view["class"],
            "reason": view["reason"],
            "reason_code": view["reason_code"],
            "work_left": view["work_left"],
            "now": view["now"],
            "expected_start_at": view["expected_start_at"],
            "expected_start_low_at": view["expected_start_low_at"],
            "expected_start_high_at": view["expected_start_high_at"],
            "expected_end_at": view["expected_end_at"],
            "power_limit_w": view["power_limit_w"],
            "power_limit_cause": view["power_limit_cause"],
            "lost_to_limit_s": view["lost_to_limit_s"],
            "energy_saved_wh": view["energy_saved_wh"],
            "energy_wh": view["energy_wh"],
            "warnings": view["warnings"],
            "alerts": [],
            "decisions": self.of_decisions(self.store.decisions.on_job(job_id)),
            "jobs_ahead": None,
            "is_overdue": False,
            "blocked": None,
            "gpus": [],
        }

    def _build(self, record: JobRecord) -> JobView:
        job, usage, reason, now = record.job, self._usage(record), self._reason(record), self.node.now
        attempts = [self._attempt(record, attempt, usage) for attempt in record.attempts]
        last = attempts[-1] if attempts and record.state not in WAITING_STATES else None
        outcome = record.attempts[-1].outcome if last else None
        is_open, command, current = record.ended_at is None, record.command, record.attempts[-1] if last else None
        shown = self._command(record, command.masked or command)
        code = current.code if current and current.files is not None else command.code
        this_run = record.attempts_of_this_run
        warnings = {
            each.code: each.text
            for attempt in this_run
            for each in attempt.warnings
            if attempt is current or each.code not in TROUBLES
        }
        gpu_hours, wasted_gpu_hours = hours_of(attempts)
        lost_to_sharing_s, slowed_pct = loss_to_sharing(record, usage, now)
        used = whole_job.consumption_of(record, usage)
        work_left = self._work_left(job) if is_open and not job.request.has_no_end else None
        return {
            "id": self.store.label(job.id),
            "origin": job.origin,
            "name": self.name_of(job),
            "user": job.kind.user,
            "group": self._group_label(job.group),
            "node": self._host,
            "state": record.state,
            "exit_code": outcome.exit_code if outcome else None,
            "signal": outcome.signal if outcome else None,
            "likely_cause": _likely_cause(outcome) if outcome and record.state == "failed" else None,
            "last_lines": None,  # only `show` reads the log
            "error": None,
            "output": shown["output"],
            "snapshot": code.version if code else None,
            "code": _code_view(code) if code else None,
            "submitted_commit": command.git_commit,
            "uncommitted_files": list(current.uncommitted_files) if current else [],
            "diff": self._home.diff_of(job.id, current.number) if current and current.has_diff else None,
            "attempts": attempts,
            "class": usage.verdict.job_class,
            "class_confidence": usage.verdict.confidence,
            "class_source": usage.verdict.source,
            "class_evidence": usage.verdict.evidence,
            "gpus": last["gpus"] if last else [],
            "reason": reason.text,
            "reason_code": reason.code,
            "warnings": [{"code": code, "text": text} for code, text in warnings.items()],
            "metrics": {name: value for each in this_run for name, value in each.metrics.items()},
            "removed": record.is_removed,
            "submitted_at": job.submitted_at,
            "started_at": last["started_at"] if last else None,
            "ended_at": record.ended_at,
            "wait_s": 0.0,  # `of` works it out from the finished view
            "run_s": (last["ended_at"] or record.ended_at or now) - last["started_at"] if last else None,
            "total_run_s": whole_job.total_run_s(record, record.ended_at or now),
            "suspended_s": usage.suspended_s,
            "is_suspended": False,
            "gpu_hours": gpu_hours,
            "wasted_gpu_hours": wasted_gpu_hours,
            "kind": job.kind.short_id,
            "command": shown["command"],
            "parameters": shown["parameters"],
            "slurm": slurm_view(record, self.store.label(record.batch_id)),
            "after": (needs := self._needs_of(record)).after,
            "after_failure": needs.after_failure,
            "after_start": needs.after_start,
            "after_ready": [str(self.store.label(service_id)) for service_id in job.request.uses_services],
            "ports": [],  # only its node knows of a running service
            "is_ready": False if job.request.is_service else None,
            "why_not_ready": None,
            "not_before": record.not_before,
            "directory": record.command.directory,
            "priority": job.request.priority,
            "request": _request_view(job.request, command),
            "progress": None,
            "work_left": duration_view(work_left) if work_left else None,
            "expected_start_at": None,
            "expected_start_low_at": None,
            "expected_start_high_at": None,
            "expected_end_at": None,
            "now": now if is_open else None,
            "shared_s": usage.shared_s,
            "lost_to_sharing_s": lost_to_sharing_s,
            "slowed_by_sharing_pct": slowed_pct,
            "lost_to_ceiling_s": usage.lost_to_ceiling_s,
            "power_limit_w": usage.limited_to_w,
            "power_limit_cause": usage.limited_by,
            "lost_to_limit_s": used.lost_to_limit_s,
            "energy_saved_wh": used.energy_saved_wh,
            "peak_memory_mib": used.peak_mib,
            "utilization_pct": usage.utilization_pct,
            "cpus_used": usage.cpus,
            "peak_ram_mib": usage.ram_mib,
            "card_use": usage.card_use,
            "stacks": None,  # only `show` gives them
            "power_w": usage.power_w,
            "energy_wh": used.energy_wh,
            "throttled_s": used.throttled_s,
            "slowed_by_heat": usage.slowed_by_heat,
            "git_commit": last["git_commit"] if last else None,
            "script_changed": last["script_changed"] if last else None,
            "changed_files": last["changed_files"] if last else [],
            "log": last["log"] if last else None,
        }

    def _command(self, record: JobRecord, command: Command | MaskedCommand) -> _CommandView:
        output = command.output and command.output.replace("{id}", str(self.store.label(record.job.id)))
        return {"command": list(command.argv), "parameters": command.parameters, "output": output}

    def _usage(self, record: JobRecord) -> Usage:
        return record.usage or Usage(self._core.estimator.expect(record.job).verdict)

    def _work_left(self, job: Job) -> Duration:
        return self._core.estimator.expect(job).duration

    def _reason(self, record: JobRecord) -> AnyReason:
        if (ending := record.ending) and ending.why in (*BY_A_RULE, "cancelled"):
            return because("stopping", **ending.facts) if ending.why == "cancelled" else ending.reason
        if record.state != "queued":
            return record.reason or because("held")
        if record.gate == "needs" and (reason := self._needs_of(record).reason):
            return reason
        if record.gate == "time":
            return because("not_yet", left_s=(record.not_before or 0.0) - self.node.now)
        return self._waiting_reason(record.job)

    def _group_label(self, group_id: int | None) -> str | None:
        if group_id and group_id not in self._labels:
            self._labels[group_id] = self.store.groups.label_of(group_id)
        return self._labels[group_id]

    def _needs_of(self, record: JobRecord) -> _Needs:
        batch_id, stored = record.batch_id, self.store.dependencies
        if batch_id not in self._dependencies:
            is_alike = not stored.differ_within(batch_id)
            self._dependencies[batch_id] = self._needs(batch_id, stored.shared_by(batch_id)) if is_alike else None
        return self._dependencies[batch_id] or self._needs(
            batch_id, stored.shared_by(batch_id) + stored.only_for([record.job.id])
        )

    def _needs(self, batch_id: int, dependencies: list[Dependency]) -> _Needs:
        def names(*kinds: Until) -> list[str]:
            return [self.store.label_of_dependency(each) for each in dependencies if each.until in kinds]

        reason = None
        if pending := [dependency for dependency in dependencies if dependency.status == "pending"]:
            what = self.store.describe(pending[0]) + (f" and {len(pending) - 1} more" if pending[1:] else "")
            reason = because("needs", what=what, verb=VERBS[pending[0].until])
            if held := self.store.jobs.get(self._blocked_batches.get(batch_id, 0)):
                code = {"code": "needs_held_job", "budget": "needs_spent_group"}.get(
                    held.mark or "", "needs_held_sweep"
                )
                group, job = self._group_label(held.job.group), self.store.label(held.job.id)
                reason = because(code, waiting=reason, group=group, job=job)
        return _Needs(names(*VERBS), names("failure"), names("start"), reason)

    @functools.cached_property
    def _blocked_batches(self) -> dict[int, int]:
        return blocked_by_held_sweeps(self.store)

    def _attempt(self, record: JobRecord, attempt: AttemptRecord, usage: Usage) -> AttemptView:
        outcome, command, changed = attempt.outcome, record.command, attempt.changed_files(record.command)
        has_log = not (record.job.request.attached or record.is_removed)
        used = attempt if outcome else usage
        return {
            "number": attempt.number,
            "gpus": list(attempt.gpu_indices),
            "gpu_uuids": list(attempt.gpu_uuids),
            "started_at": attempt.started_at,
            "ended_at": outcome.ended_at if outcome else None,
            "cause": outcome.cause if outcome else None,
            "exit_code": outcome.exit_code if outcome else None,
            "signal": outcome.signal if outcome else None,
            "git_commit": attempt.git_commit,
            "script_changed": None if attempt.files is None else (command.script or command.program) in changed,
            "changed_files": changed,
            "log": self._home.log_of(record.job.id, attempt.number) if has_log else None,
            "gpu_hours": (used.gpu_s or 0.0) / 3600,
            "wasted_gpu_hours": {code: each_s / 3600 for code, each_s in used.wasted_gpu_s.items()},
        }


def duration_view(duration: Duration) -> DurationView:
    low_s, high_s = duration.range_s
    return {"seconds": duration.seconds, "low_s": low_s, "high_s": high_s, "source": duration.source}


def _code_view(code: KeptCode) -> CodeView:
    return {
        "version": code.version,
        "packs": list(code.packs),
        "root": code.root,
        "taken_at": code.taken_at,
        "problem": code.problem,
        "is_sent": code.is_sent,
    }


def _request_view(request: Request, command: Command) -> RequestView:
    return {
        "gpus": request.gpus,
        "on": [],  # only a node knows its cards' indices
        "fraction": request.fraction,
        "attached": request.has_terminal,
        **options_view(request, command),
    }


def _for_others(view: JobView) -> JobView:
    hider(JobView)(view)
    view["reason"] = public_reason(view)
    return view


def public_reason(view: JobView) -> str:
    return PUBLIC_WORDING.get(view["reason_code"], view["reason"])


def _likely_cause(outcome: Outcome) -> str | None:
    if outcome.cause != "exited":
        return outcome.cause
    if outcome.out_of_memory:
        return "gpu_memory"
    if outcome.out_of_ram and not outcome.oom_killed:
        return "ram"
    return "oom_killer" if outcome.oom_killed else "signal" if outcome.signal else "exit_code"
