"""Checks what a supervisor reports, and migrates what those of earlier releases write."""

from __future__ import annotations

import contextlib
import itertools
import typing
from dataclasses import dataclass
from typing import Any, Literal

from gpuco.attempt.messages import Facts, LeasePhase, Phase
from gpuco.attempt.state import StandingOrder
from gpuco.common.limits import MAX_METRIC_NAME, MAX_METRICS
from gpuco.learn.pace import Pace
from gpuco.model.curve import MAX_TEXT_LENGTH
from gpuco.model.plain import Count, SchemaError, Seconds, from_plain
from gpuco.queue.store.records import AttemptRecord

_TYPES = typing.get_type_hints(Facts, include_extras=True)


def validate(reported: dict[str, Any]) -> Facts:
    """Return the facts without any that is unknown or of the wrong type."""
    facts = typing.cast(Facts, _checked(reported, _TYPES))
    if curves := facts.get("curves"):
        bounded = itertools.islice(curves.items(), MAX_METRICS)
        facts["curves"] = {name: text for name, text in bounded if len(text) <= MAX_TEXT_LENGTH and text.isascii()}
    if (loss := facts.get("bad_loss")) and len(loss.name) > MAX_METRIC_NAME:
        del facts["bad_loss"]
    return facts


def _checked(reported: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    facts = {}
    for name in reported.keys() & types.keys():
        with contextlib.suppress(SchemaError):
            facts[name] = from_plain(types[name], reported[name])
    return facts


@dataclass(frozen=True)
class OldSuspension:
    number: Count = 0
    phase: Literal["running", "suspending", "suspended", "restoring"] = "running"
    problem: str | None = None
    has_failed: bool = False
    pid: Count | None = None
    total_s: Seconds = 0.0  # of those that are over


_OLD_TYPES = {
    "is_preparing": bool,
    "is_ending": bool,
    "revision": Count,
    "part_phase": LeasePhase,
    "suspension": OldSuspension,
    "held_s": Seconds,
    "suspended_s": Seconds,
}


class JournalMigration:
    """Supervisors up to gpuco 0.2 reported flags in place of a phase, and no clock."""

    def __init__(self) -> None:
        self._old: dict[str, Any] = {}

    def facts_for(
        self, reported: dict[str, Any], attempt: AttemptRecord, order: StandingOrder, now: float, uptime_s: float
    ) -> Facts:
        """Return today's facts for any old ones in this report."""
        self._old |= (changed := _checked(reported, _OLD_TYPES))
        if not changed or "is_preparing" not in self._old:
            return {}
        old, suspension = self._old, self._old.get("suspension", OldSuspension())
        phase: Phase = "saving" if old.get("is_ending") else suspension.phase
        if old["is_preparing"] or old.get("part_phase") == "holding":
            phase = "preparing" if old["is_preparing"] else "holding"
        in_suspension_s = suspension.total_s + (0.0 if suspension.phase == "running" else now - order.since)
        # Its pauses are not known apart from its throttling. Too little work errs on the side of letting it run.
        pace = attempt.meter.pace if attempt.meter else Pace()
        not_worked_s = old.get("held_s", 0.0) + in_suspension_s + pace.lost_otherwise_s + pace.lost_to_ceiling_s
        facts: Facts = {
            "phase": phase,
            "phase_uptime_s": uptime_s,
            "worked_s": max(0.0, now - attempt.started_at - not_worked_s),
            "in_suspension_s": in_suspension_s,
            "suspension_number": suspension.number,
            "suspension_pid": suspension.pid,
            "suspension_mib": order.held_mib,
            "suspension_problem": suspension.problem,
            "suspension_failed": suspension.has_failed,
            "host_sleep_s": old.get("suspended_s", 0.0),
            "cannot_report_pauses": True,
            "has_fixed_limit": "revision" not in old,
        }
        if "part_phase" in old:
            facts["lease_phase"] = old["part_phase"]
        return facts
