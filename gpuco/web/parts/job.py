"""One job: its `why`, the end of its log, and what `show` tells."""

from __future__ import annotations

from typing import TypedDict

from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.common.errors import NoSuchJobError
from gpuco.common.paths import Home
from gpuco.display.job import job_facts
from gpuco.display.job_log import log_lines
from gpuco.display.outcome import outcome_text
from gpuco.display.queue_row import known_state
from gpuco.display.story import why_lines
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.rows import job_row, troubles_of
from gpuco.web.parts.source import Source


class JobPart(TypedDict):
    id: str
    name: str
    state: str
    progress: float | None
    sweep: tuple[str, str] | None  # its id and its label
    problems: list[str]
    why: list[str]
    log: list[str]
    facts: list[tuple[str, str]]


def job_part(source: Source, reference: str) -> JobPart:
    home, reference = source.find(reference)
    job = _masked_job(home, reference)
    row = job_row(job, job["gpus"])
    return {
        "id": str(job["id"]),
        "name": row["name"],
        "state": known_state(row) if job.get("out_of_reach") else outcome_text(job),
        "progress": row["progress"] if job["ended_at"] is None else None,
        "sweep": _sweep_of(home, job),
        "problems": list(filter(None, (job["error"], *(each["text"] for each in troubles_of(job))))),
        "why": list(why_lines(call(home, requests.WHY, job=reference_to(job)))),
        "log": log_lines(home, job),
        "facts": [(name, str(value)) for name, value in job_facts(job) if value is not None],
    }


def _masked_job(home: Home, reference: str) -> JobView:
    """Return the job as a listing has it, since `show` unmasks its command, but with the error that `show` finds."""
    shown = call(home, requests.SHOW, job=reference)
    if not (listed := call(home, requests.QUEUE, jobs=[reference_to(shown)], ended_too=True)):
        raise NoSuchJobError(f"Job {shown['id']} has been removed. Choose another in the queue.")
    return listed[0] | {"error": shown["error"]}


def _sweep_of(home: Home, job: JobView) -> tuple[str, str] | None:
    """Name the group by its number, since its label may be another user's, or pass to a later group."""
    runs = call(home, requests.RUNS, jobs=[reference_to(job)]) if job["group"] else []
    if not (job["group"] and runs and "group_id" in runs[0]):
        return None
    queue_prefix = str(job["id"]).rstrip("0123456789")  # as in c12 and ws2:7
    return f"{queue_prefix}g{runs[0]['group_id']}", job["group"]
