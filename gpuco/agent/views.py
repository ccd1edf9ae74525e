"""The JSON that clients get for jobs, cards and profiles. Keys are only ever added."""

from __future__ import annotations

import functools
import os
from typing import Any

from gpuco.agent.records import AttemptRecord, JobRecord
from gpuco.client.paths import Home
from gpuco.learn import kinds
from gpuco.learn.duration import Duration
from gpuco.learn.knowledge import Knowledge
from gpuco.model.job import Job, Kind
from gpuco.model.plain import to_plain
from gpuco.model.profile import Usage
from gpuco.model.reason import because
from gpuco.schedule import explain, plan
from gpuco.schedule.card import Card
from gpuco.schedule.node import Node


class JobViews:
    """For one reply: jobs that wait for the same reason have it worked out once."""

    def __init__(self, node: Node, home: Home) -> None:
        self._node, self._home = node, home
        self._host = os.uname().nodename
        self._reasons: dict[object, str] = {}

    def of(self, record: JobRecord) -> dict[str, Any]:
        job, request, usage = record.job, record.job.request, self._usage(record)
        attempts = [self._attempt(record, attempt) for attempt in record.attempts]
        last = attempts[-1] if attempts and record.state != "queued" else {}
        cards, running = self._node.cards, self._node.running.get(job.id)
        return {
            "id": job.id,
            "name": job.name,
            "user": job.kind.user,
            "group": None,
            "node": self._host,
            "state": "paused" if running and running.paused else record.state,
            "exit_code": last.get("exit_code"),
            "signal": last.get("signal"),
            "attempts": attempts,
            "class": usage.verdict.job_class,
            "class_confidence": usage.verdict.confidence,
            "class_source": usage.verdict.source,
            "class_evidence": usage.verdict.evidence,
            "gpus": last.get("gpus", []),
            "reason": self._reason(record),
            "submitted_at": job.submitted_at,
            "started_at": last.get("started_at"),
            "ended_at": record.ended_at,
            "wait_s": (last.get("started_at") or record.ended_at or self._node.now) - job.submitted_at,
            "run_s": (record.ended_at or self._node.now) - last["started_at"] if last else None,
            "command": list(record.command.argv),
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
            },
            **self._outlook(record),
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

    def _usage(self, record: JobRecord) -> Usage:
        if attempt := self._node.running.get(record.job.id):
            return self._node.usage(attempt)
        return record.usage or Usage(self._node.expect(record.job).verdict)

    @functools.cached_property
    def _timeline(self) -> dict[int, plan.Slot]:
        return plan.timeline(self._node)

    def _outlook(self, record: JobRecord) -> dict[str, Any]:
        """Times that rest on no evidence are left out."""
        node, attempt = self._node, self._node.running.get(record.job.id)
        is_open = record.ended_at is None
        left = node.left(attempt) if attempt else node.expect(record.job).duration if is_open else None
        slot = self._timeline.get(record.job.id) if is_open else None
        seen = attempt.progress if attempt and attempt.progress.latest else None
        return {
            "progress": seen
            and seen.latest
            and {"done": seen.latest.done, "total": seen.goal, "loss": seen.latest.loss},
            "work_left": left and duration_view(left),
            "expected_start_at": slot.start_at if slot and not attempt and self._has_any_evidence else None,
            "expected_end_at": slot.end_at if slot and left and left.is_evidence and self._has_any_evidence else None,
            "now": node.now if is_open else None,
        }

    @functools.cached_property
    def _has_any_evidence(self) -> bool:
        running = self._node.running.values()
        return not running or any(self._node.left(attempt).is_evidence for attempt in running)

    def _reason(self, record: JobRecord) -> str | None:
        attempt = self._node.running.get(record.job.id)
        if attempt and attempt.paused:
            return because("paused_by_heat" if attempt.paused_by_heat else "paused_for", job=attempt.paused_for).text
        return self._waiting_reason(record.job) if record.state == "queued" else record.reason

    def _waiting_reason(self, job: Job) -> str:
        holds_cards = any(held.job.id == job.id for held in self._node.reserved.values())
        key = (job.request, self._node.expect(job), holds_cards and job.id)
        if key not in self._reasons:
            self._reasons[key] = explain.why_waiting(self._node, job).reason.text
        return self._reasons[key]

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
            "log": self._home.log_of(record.job.id, attempt.number),
        }


def duration_view(duration: Duration) -> dict[str, Any]:
    low_s, high_s = duration.range_s
    return {"seconds": duration.seconds, "low_s": low_s, "high_s": high_s, "source": duration.source}


def card_view(node: Node, card: Card) -> dict[str, Any]:
    state, reason = explain.card_status(node, card)
    readings = (
        "temperature_c",
        "throttle_c",
        "hard_limit_c",
        "power_w",
        "power_limit_w",
        "sm_clock_mhz",
        "utilization_pct",
        "memory_utilization_pct",
        "used_mib",
        "free_mib",
    )
    return {
        "index": card.info.index,
        "uuid": card.info.uuid,
        "name": card.info.name,
        "state": state,
        "reason": reason.text,
        **{name: getattr(card.sample, name, None) for name in readings},
        "capacity_mib": card.info.capacity_mib,
        "thermal_model": to_plain(card.model),
        "throttled": None if card.lost else card.heat.throttled,
        "jobs": list(card.job_ids),
        "outside": [{"pid": process.pid, "used_mib": process.used_mib} for process in card.occupancy.outside],
    }


def profile_view(kind: Kind, knowledge: Knowledge) -> dict[str, Any]:
    history, slowdowns = knowledge.histories[kind], knowledge.slowdowns
    latest = history.runs[-1]
    usual = history.estimate(
        latest.arguments, latest.fingerprint, latest.gpus, slowdowns.contention, knowledge.card_speeds
    )
    pairs = ((other, slowdowns.summed_speed(kind.short_id, other.short_id)) for other in knowledge.histories)
    runs, verdict = history.runs, kinds.vote(history.runs)
    return {
        "id": kind.short_id,
        "name": kind.label,
        "user": kind.user,
        "directory": kind.directory,
        "program": kind.program,
        "script": kind.script,
        "class": verdict.job_class,
        "class_confidence": verdict.confidence,
        "runs": len(runs),
        "power_w": kinds.median(run.power_w for run in runs),
        "peak_memory_mib": max((run.peak_mib for run in runs if run.peak_mib is not None), default=None),
        "run_s": usual.run_s,
        "run_range_s": usual.duration.range_s if usual.run_s else None,
        "utilization": usual.utilization,
        "cpus": usual.cpus,
        "ram_mib": usual.ram_mib,
        "pairs": [
            {"name": other.label, "id": other.short_id, "summed_speed": speed}
            for other, speed in pairs
            if speed is not None
        ],
        "harmless_arguments": sorted(history.harmless_arguments),
    }
