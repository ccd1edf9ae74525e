"""Adds up a job's GPU hours from its attempts: from all, or from those of a period."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.protocol.replies.jobs import AttemptView, JobView


def hours_of(attempts: Sequence[AttemptView]) -> tuple[float, dict[str, float]]:
    """Return what they were charged, and the parts of that which were wasted."""
    wasted: dict[str, float] = {}
    for attempt in attempts:
        for code, hours in attempt.get("wasted_gpu_hours", {}).items():
            wasted[code] = wasted.get(code, 0.0) + hours
    return sum((attempt["gpu_hours"] for attempt in attempts), 0.0), wasted


def in_period(job: JobView, since_at: float | None) -> JobView:
    """Return the job without the attempts that ended before that time, and without their hours."""
    attempts = job["attempts"]
    if since_at is None or not attempts:
        return job
    # An attempt on a node that was lost has no end, but it was given up before the next began.
    next_starts = [*(attempt["started_at"] for attempt in attempts[1:]), since_at]
    kept = [each for each, at in zip(attempts, next_starts, strict=True) if (each["ended_at"] or at) >= since_at]
    if not all("gpu_hours" in attempt for attempt in kept):  # as an earlier release told them to its cluster
        return job
    gpu_hours, wasted = hours_of(kept)
    return job | {"attempts": kept, "gpu_hours": gpu_hours, "wasted_gpu_hours": wasted}
