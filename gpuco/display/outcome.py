"""Says how a run has fared, where its state alone would mislead."""

from __future__ import annotations

from gpuco.display import ranking
from gpuco.protocol.rows import TROUBLE_NAMES, shown_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from gpuco.protocol.replies.jobs import JobView
    from gpuco.protocol.replies.runs import RunView

STOPPED_EARLY = "stopped_early"
SLOWED: Final = "slowed_by_sharing_pct"
OUTCOMES = ("running", "paused", "queued", "held", "done", "failed", STOPPED_EARLY, "cancelled")


def outcome_of(run: RunView | JobView) -> str:
    """Return the run's state, with `stopped_early` apart from `cancelled`."""
    return STOPPED_EARLY if run["reason_code"] == STOPPED_EARLY and run["state"] == "cancelled" else run["state"]


def note_of(run: RunView | JobView) -> str | None:
    """Return what the run's state does not tell, as a code."""
    if ranking.is_not_finite(run):
        return "not_finite"
    if run["reason_code"] == STOPPED_EARLY:
        return STOPPED_EARLY
    is_stalled = run["ended_at"] is None and any(warning["code"] == "stalled" for warning in run["warnings"])
    return "stalled" if is_stalled or run["reason_code"] == "stalled_ended" else None


def outcome_text(run: RunView | JobView) -> str:
    """Return the outcome with any note, as in "done, NaN" or "done, slowed"."""
    outcome, note = shown_state(run) if run["state"] == "paused" else outcome_of(run), note_of(run)
    codes = (outcome, note != outcome and note, run.get(SLOWED) and "slowed")
    return ", ".join(in_words(code) for code in codes if code)


def marked(settings: str, state: str) -> str:
    """Return the settings of a sweep's best run, behind a mark if it was ended before its own end."""
    return ", ".join(filter(None, ("did not finish" * (state == "cancelled"), settings)))


def in_words(code: str) -> str:
    """Word an outcome or a note."""
    return TROUBLE_NAMES.get(code) or code.replace("_", " ")
