"""Stores what the head must know of an attempt's end, for the code of later jobs."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.model.job import NEVER_RAN, JobState
from gpuco.protocol.reasons import AnyReason, WordedReason, because
from gpuco.protocol.replies.jobs import CodedText, JobView
from gpuco.protocol.troubles import URGENT_TROUBLES
from gpuco.queue import notices
from gpuco.queue.store.keys import inputs_among
from gpuco.queue.store.records import AttemptRecord, JobRecord

ABANDONED = "abandoned"  # the key of the jobs that were moved while a node may still run them
READ_LIVE = "read live"  # in place of a digest, which only the node knew


def with_run_times(attempt: AttemptRecord, views: Iterable[JobView], now: float) -> AttemptRecord:
    """Date the attempt by when it ran, and not by when it was handed over."""
    runs = [run for view in views for run in view["attempts"]]
    if not runs:
        return attempt
    started_at, ended_at = min(run["started_at"] for run in runs), max(run["ended_at"] or now for run in runs)
    return replace(attempt, started_at=started_at, ended_on_node_at=ended_at)


def runs_before(coordinator: Coordinator, record: JobRecord) -> int:
    """Return how often the job's program has run before its latest hand-over. A node out of reach may have run it."""
    abandoned, count = coordinator.store.get_value(ABANDONED) or (), 0
    for attempt in record.attempts[:-1]:
        if attempt.handover:
            runs = json.loads(attempt.handover.view)["attempts"] if attempt.handover.view else []
            known = sum(run["cause"] not in NEVER_RAN for run in runs)
            count += max(known, [record.job.id, attempt.number] in abandoned)
        elif attempt.gang:
            count += any(part.has_run for part in attempt.gang.parts)
    return count


def note_inputs(coordinator: Coordinator, job_id: int, views: Iterable[JobView]) -> None:
    """Keep --skip-done from taking a job for the same work, if it has read another version of what it names."""
    if changed := {path: READ_LIVE for view in views for path in view["changed_files"]}:
        (record,) = coordinator.store.jobs.get_all([job_id])
        job = record.job
        read = {key: READ_LIVE for key in inputs_among(changed, record.command.directory) if key in job.inputs}
        coordinator.store.jobs.update(replace(job, inputs=job.inputs | read))


def urgent_codes(warnings: Iterable[CodedText]) -> set[str]:
    return {each["code"] for each in warnings if each["code"] in URGENT_TROUBLES}


def tell_of_troubles(coordinator: Coordinator, job_id: int, before: list[CodedText], now: list[CodedText]) -> None:
    """Pass a node's new warnings on to --notify, which stays on the head."""
    for warning in (each for each in now if each["code"] in urgent_codes(now) - urgent_codes(before)):
        notices.of_trouble(coordinator.store, job_id, WordedReason(warning["code"], warning["text"]))


def move_on(coordinator: Coordinator, job_id: int, state: JobState, why: AnyReason, now: float, has_run: bool) -> None:
    """Give a job its state after a hand-over. One that comes back without having run has not stopped waiting."""
    ready_at = coordinator.store.jobs.column_of("ready_at", [job_id])[job_id]
    coordinator.lifecycle.move([job_id], state, why, now)
    if state == "queued" and not has_run:
        coordinator.store.jobs.set_ready_at(job_id, ready_at)


def why_held(coordinator: Coordinator, job_id: int, view: JobView) -> AnyReason:
    return because(
        "code_not_served", detail=f"on {view['node']}, {view['reason']}", job=coordinator.store.label(job_id)
    )


def hold_for_its_code(coordinator: Coordinator, job_id: int, why: AnyReason, now: float) -> None:
    coordinator.lifecycle.move([job_id], "held", why, now, "code")
    notices.of_hold(coordinator.store, job_id)
