"""Judges whether what a dependency waits for has happened, may still happen, or cannot."""

from __future__ import annotations

from collections.abc import Container

from gpuco.model.job import OPEN_STATES, JobState
from gpuco.queue.store import Store
from gpuco.queue.store.job_rows import SUCCEEDED, in_states
from gpuco.queue.store.records import Dependency, DependencyStatus, Until

VERBS: dict[Until, str] = {"success": "succeed", "end": "end", "failure": "fail", "start": "start", "ready": "be ready"}
ENDINGS: dict[JobState | None, str] = {"failed": "failed", "done": "has ended"}  # only a service must not be done
_UNSUCCESSFUL = f"{in_states(('failed', 'cancelled'))} AND NOT {SUCCEEDED}"
# A cluster's attempt begins when the job is handed over, which may be long before it starts.
_UNSTARTED = """NOT EXISTS (
    SELECT 1 FROM attempts WHERE job_id = outcomes.id AND (
        coalesce(json_extract(attempt, '$.handover'), json_extract(attempt, '$.gang')) IS NULL
        OR json_extract(json_extract(attempt, '$.handover.view'), '$.started_at') IS NOT NULL
        OR EXISTS (SELECT 1 FROM json_each(attempt, '$.gang.parts') WHERE json_extract(value, '$.has_run'))
    )
)"""
# Such a job has neither started nor failed. Otherwise, in a chain of jobs that each run if the last one failed, every
# second one would run after a success.
_STRANDED = "reason_code IS 'stranded'"


def status_of(store: Store, dependency: Dependency, ready_services: Container[int]) -> DependencyStatus:
    def any_job(condition: str) -> bool:
        return store.outcomes.any_where(f"{dependency.members} AND {condition}")

    until = dependency.until
    if until == "ready" and dependency.on_job in ready_services and any_job("state = 'running'"):
        return "met"
    if any_job(f"{in_states(OPEN_STATES)} AND {_UNSTARTED}" if until == "start" else in_states(OPEN_STATES)):
        return "pending"
    if until == "ready":
        return "broken"
    if until != "success" and dependency.status != "pending":  # only a retry changes what happened
        return dependency.status
    if until == "start":
        return "broken" if any_job(f"state = 'cancelled' AND {_STRANDED} AND {_UNSTARTED}") else "met"
    if until == "failure":
        return "met" if any_job(f"{_UNSUCCESSFUL} AND NOT {_STRANDED}") else "broken"
    if until == "end":
        return "met"
    if any_job(_UNSUCCESSFUL):
        return "broken"
    if any_job(in_states(("done", "cancelled"))):
        return "met"
    if dependency.status == "pending":  # an empty group, or a job that a damaged database has lost
        return "met" if dependency.on_group else "broken"
    return dependency.status  # the outcomes have been forgotten


def why_broken(store: Store, dependency: Dependency) -> str:
    """Return the words that follow the name of the dependency's job or group."""
    if dependency.until == "start":
        return "has a job that will not start" if dependency.on_group else "will not start"
    if dependency.until == "failure":
        return "has no job that failed" if dependency.on_group else "did not fail"
    if dependency.on_group:
        return "has a job that did not succeed"
    return ENDINGS.get(store.outcomes.state_of(dependency.on_job or 0), "was cancelled")
