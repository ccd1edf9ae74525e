"""Says how much a run lost by sharing its card."""

from __future__ import annotations

from gpuco.model.profile import Usage
from gpuco.queue.store.records import JobRecord

SLOWED_ABOVE_PCT = 3.0  # less is within the noise between runs


def slowed_pct(lost_s: float | None, run_s: float) -> float | None:
    """Return the part of its time that the run lost, if that is enough to change a result."""
    lost_pct = min(100.0, 100 * lost_s / run_s) if lost_s and run_s > 0 else 0.0
    return round(lost_pct, 1) if lost_pct > SLOWED_ABOVE_PCT else None


def loss_to_sharing(record: JobRecord, usage: Usage, now: float) -> tuple[float | None, float | None]:
    """Return the seconds lost, and `slowed_pct`. `usage` is that of the running attempt, if there is one."""
    lost_s = run_s = 0.0
    for attempt in record.attempts_of_this_run:
        counted = attempt if attempt.outcome else usage
        ended_at = attempt.outcome.ended_at if attempt.outcome else now
        lost_s += counted.lost_to_sharing_s or 0.0
        run_s += ended_at - attempt.started_at - (counted.suspended_s or 0.0)
    return lost_s or None, slowed_pct(lost_s, run_s)
