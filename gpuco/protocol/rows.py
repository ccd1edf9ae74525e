"""Shortens a job's view to a row of the queue. The agent and the `queue` command both do that."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.protocol.replies.cards import CardIndex
    from gpuco.protocol.replies.jobs import JobView
    from gpuco.protocol.replies.live import Row

LONGEST_NAME = 200


def name_with_parameters(job: JobView) -> str:
    return " ".join((job["name"], *(f"{name}={value}" for name, value in job["parameters"].items())))


def job_row(job: JobView, gpus: Sequence[CardIndex]) -> Row:
    progress = job["progress"]
    return {
        "key": str(job["id"]),
        "id": job["id"],
        "group": job["group"],
        "user": job["user"],
        "name": name_with_parameters(job)[:LONGEST_NAME],
        "state": job["state"],
        "class": job["class"],
        "reason": job["reason"],
        "reason_code": job.get("reason_code", "unknown"),
        "origin": job["origin"] is not None,
        "gpus": gpus,
        "progress": min(1.0, progress["done"] / progress["total"]) if progress and progress["total"] else None,
        "run_s": job["run_s"],
        "wait_s": job["wait_s"],
        "start_at": job["expected_start_at"],
        "start_low_at": job.get("expected_start_low_at"),
        "start_high_at": job.get("expected_start_high_at"),
        "end_at": job["expected_end_at"],
    }
