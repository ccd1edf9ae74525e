"""Judges whether a running service can take clients, by its supervisor's facts and by what it has been told."""

from __future__ import annotations

from gpuco.queue.supervision.follower import Follower
from gpuco.schedule.state.attempt import Attempt

LONGEST_TEXT = 200


def why_not_ready(attempt: Attempt, follower: Follower) -> str | None:
    """Return why a running service cannot take clients, or None if it can."""
    facts, status = follower.facts, follower.status
    if attempt.state.is_ending or "cause" in facts or not follower.same_boot:
        return "it is ending"
    if status.is_halted and status.why != "heat":  # that is over in moments
        return "it is paused"
    why_not = facts.get("why_not_ready", "it has not been seen to listen")
    if why_not and status.phase == "unsupervised":
        return "its supervisor has been killed, so nothing watches its ports"
    return why_not and why_not[:LONGEST_TEXT]
