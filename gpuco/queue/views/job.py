"""The JSON that clients get for a job. Keys are only ever added."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

from gpuco.learn.duration import Duration
from gpuco.model.job import WAITING_STATES, Job, Outcome
from gpuco.model.profile import Usage
from gpuco.protocol.reasons import because
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.schedule import explain
from gpuco.schedule.forecast.plan import Plan, Slot

_DETAIL = re.compile(r"(?:(?<=could not start)|(?<=command failed)): .*", re.DOTALL)  # it names paths


class JobViews:
    """The views for one reply, which all rest on one plan."""

    def __init__(self, queue: QueueService, viewer: str | None) -> None:
        """A `viewer` sees what other users' jobs take of the node, and nothing that they typed but a name."""
        self.viewer = viewer
        self._queue, self._node, self._home = queue, queue.node, queue.home
        self._estimator = queue.estimator
        self._labels: dict[int | None, str | None] = {None: None}
        self._needs: dict[int, tuple[list[str], str]] = {}
        self._host = os.uname().nodename

    def of(self, record: JobRecord) -> dict[str, Any]:
        job, request, usage = record.job, record.job.request, self.usage(record)
        attempts = [self._attempt(record, attempt) for attempt in record.attempts]
        last = attempts[-1] if attempts and record.state not in WAITING_STATES else {}
        outcome = record.attempts[-1].outcome if last else None
        cards, running = self._node.cards, self._node.running.get(job.id)
        view = {
            "id": self._queue.store.label(job.id),
            "origin": job.origin,
            "name": self.name_of(job),
            "user": job.kind.user,
            "group": self.group_label(job.group),
            "node": self._host,
            "state": "paused" if running and running.paused else record.state,
            "exit_code": last.get("exit_code"),
            "signal": last.get("signal"),
            "likely_cause": _likely_cause(outcome) if outcome and record.state == "failed" else None,
            "last_lines": None,  # only `show` reads them
            "attempts": attempts,
            "class": usage.verdict.job_class,
            "class_confidence": usage.verdict.confidence,
            "class_source": usage.verdict.source,
            "class_evidence": usage.verdict.evidence,
            "gpus": last.get("gpus", []),
            "reason": self.reason(record),
            "submitted_at": job.submitted_at,
            "started_at": last.get("started_at"),
            "ended_at": record.ended_at,
            "wait_s": (last.get("started_at") or record.ended_at or self._node.now) - job.submitted_at,
            "run_s": (record.ended_at or self._node.now) - last["started_at"] if last else None,
            "gpu_hours": sum(len(a["gpus"]) * ((a["ended_at"] or self._node.now) - a["started_at"]) for a in attempts)
            * (request.fraction or 1)
            / 3600,
            "kind": job.kind.short_id,
            "command": list(record.command.argv),
            "parameters": record.command.parameters,
            "after": self._needs_of(record)[0],
            "not_before": record.not_before,
            "directory": record.command.directory,
            "priority": request.priority,
            "request": {
                "gpus": request.gpus,
                "on": [cards[uuid].info.index for uuid in request.on if uuid in cards],
                "vram_mib": request.vram_mib,
                "class": request.declared_class,
                "exclusive": request.exclusive,
                "time_limit_s": request.time_limit_s,
                "fraction": request.fraction,
                "cpus": request.cpus,
                "ram_mib": request.ram_mib,
                "preemptible": request.preemptible,
                "estimate_s": request.estimate_s,
                "retries": request.retries,
                "max_running": request.max_running,
                "attached": request.attached,
                "node": request.node,
            },
            **self.outlook(record),
            "shared_s": usage.shared_s,
            "lost_to_ceiling_s": usage.lost_to_ceiling_s,
            "peak_memory_mib": usage.peak_mib,
            "power_w": usage.power_w,
            "energy_wh": usage.energy_wh,
            "throttled_s": usage.throttled_s,
            "git_commit": last.get("git_commit"),
            "script_changed": last.get("script_changed"),
            "changed_files": last.get("changed_files", []),
            "log": last.get("log"),
        }
        return view if self.may_see(job.kind.user) else _for_others(view)

    def may_see(self, user: str) -> bool:
        return self.viewer in (None, user)

    def told(self, decisions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        private = [each for each in decisions if self.viewer and _DETAIL.search(each["text"])]
        users = self._queue.store.jobs.column_of("user", [each["job"] for each in private]) if private else {}
        for decision in (each for each in private if users.get(each["job"]) != self.viewer):
            decision["text"] = _DETAIL.sub("", decision["text"])
        return [each | {"job": each["job"] and self._queue.store.label(each["job"])} for each in decisions]

    def in_order(self) -> list[Job]:
        """Those that run, and the next to start."""
        node = self._node
        planned = (node.backlog.jobs[job_id] for job_id in self.timeline if job_id in node.backlog.jobs)
        return [*(attempt.job for _, attempt in sorted(node.running.items())), *planned]

    def cards_of(self, job_id: int) -> list[Any]:
        attempt = self._node.running.get(job_id)
        return [card.info.index for card in self._node.cards_of(attempt)] if attempt else []

    def name_of(self, job: Job) -> str:
        return job.name if self.may_see(job.kind.user) else job.public_name or job.name

    def group_label(self, group_id: int | None) -> str | None:
        if group_id not in self._labels:
            group = self._queue.store.groups.get(group_id or 0)
            self._labels[group_id] = group.label if group else None
        return self._labels[group_id]

    def usage(self, record: JobRecord) -> Usage:
        if attempt := self._node.running.get(record.job.id):
            return self._estimator.usage(attempt)
        return record.usage or Usage(self._estimator.expect(record.job).verdict)

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._queue.core.plan

    @functools.cached_property
    def timeline(self) -> dict[int, Slot]:
        return self._plan.slots

    def outlook(self, record: JobRecord) -> dict[str, Any]:
        """Times that rest on no evidence are left out."""
        node, attempt = self._node, self._node.running.get(record.job.id)
        is_open = record.ended_at is None
        left = (
            self._estimator.left(attempt)
            if attempt
            else self._estimator.expect(record.job).duration
            if is_open
            else None
        )
        slot = self.timeline.get(record.job.id) if is_open else None
        seen = attempt.progress if attempt and attempt.progress.latest else None
        has_start = slot is not None and record.state == "queued" and self._has_any_evidence
        low_at, high_at = self._start_ranges.get(record.job.id, (None, None)) if has_start else (None, None)
        return {
            "progress": seen
            and seen.latest
            and {"done": seen.latest.done, "total": seen.goal, "loss": seen.latest.loss},
            "work_left": left and duration_view(left),
            "expected_start_at": slot.start_at if slot and has_start else None,
            "expected_start_low_at": low_at,
            "expected_start_high_at": high_at,
            "expected_end_at": slot.end_at if slot and left and left.is_evidence and self._has_any_evidence else None,
            "now": node.now if is_open else None,
        }

    @functools.cached_property
    def _start_ranges(self) -> dict[int, tuple[float, float]]:
        return self._plan.start_ranges

    @functools.cached_property
    def _has_any_evidence(self) -> bool:
        lefts = [self._estimator.left(attempt) for attempt in self._node.running.values()]
        return not lefts or any(left.is_evidence or left.source == "user" for left in lefts)

    def reason(self, record: JobRecord) -> str | None:
        attempt = self._node.running.get(record.job.id)
        if attempt and attempt.paused:
            return because("paused_by_heat" if attempt.paused_by_heat else "paused_for", job=attempt.paused_for).text
        if attempt and attempt.checkpointing and not attempt.stopping:
            return because(
                "checkpointing", signal=record.job.request.checkpoint_signal, job=attempt.checkpoints_for
            ).text
        if record.state != "queued":
            return record.reason or because("held").text
        if record.gate == "needs":
            return self._needs_of(record)[1]
        if record.gate == "time":
            return because("not_yet", left_s=(record.not_before or 0.0) - self._node.now).text
        return self._waiting_reason(record.job)

    def _needs_of(self, record: JobRecord) -> tuple[list[str], str]:
        """All that it comes after, and the reason if it still waits for any."""
        if record.batch_id not in self._needs:
            needs, reason = self._queue.store.needs.of_batch(record.batch_id), ""
            if pending := [need for need in needs if need.status == "pending"]:
                what = self._queue.lifecycle.name_of(pending[0]) + f" and {len(pending) - 1} more" * (len(pending) > 1)
                reason = because("needs", what=what, verb="end" if pending[0].any_end else "succeed").text
            names = [self._queue.lifecycle.name_of(need).partition(" ")[2] for need in needs]
            self._needs[record.batch_id] = (names, reason)
        return self._needs[record.batch_id]

    def _waiting_reason(self, job: Job) -> str:
        return explain.why_waiting(self._queue.core.cycle, job).reason.text

    def _attempt(self, record: JobRecord, attempt: AttemptRecord) -> dict[str, Any]:
        outcome, command = attempt.outcome, record.command
        before, after = command.files, command.files if attempt.files is None else attempt.files
        changed = [path for path in before | after if before.get(path) != after.get(path)]
        return {
            "number": attempt.number,
            "gpus": list(attempt.gpu_indices),
            "gpu_uuids": list(attempt.gpu_uuids),
            "started_at": attempt.started_at,
            "ended_at": outcome and outcome.ended_at,
            "cause": outcome and outcome.cause,
            "exit_code": outcome and outcome.exit_code,
            "signal": outcome and outcome.signal,
            "git_commit": attempt.git_commit,
            "script_changed": None if attempt.files is None else (command.script or command.program) in changed,
            "changed_files": changed,
            "log": None if record.job.request.attached else self._home.log_of(record.job.id, attempt.number),
        }


def _for_others(view: dict[str, Any]) -> dict[str, Any]:
    hidden: dict[str, Any] = {"git_commit": None, "changed_files": [], "log": None}
    attempts = [attempt | hidden for attempt in view["attempts"]]
    hidden |= {"command": [], "parameters": {}, "directory": None, "kind": None, "attempts": attempts}
    return view | hidden | {"reason": _DETAIL.sub("", view["reason"])}


def duration_view(duration: Duration) -> dict[str, Any]:
    low_s, high_s = duration.range_s
    return {"seconds": duration.seconds, "low_s": low_s, "high_s": high_s, "source": duration.source}


def _likely_cause(outcome: Outcome) -> str | None:
    if outcome.cause != "exited":
        return outcome.cause
    if outcome.out_of_memory:
        return "gpu_memory"
    return "oom_killer" if outcome.oom_killed else "signal" if outcome.signal else "exit_code"
