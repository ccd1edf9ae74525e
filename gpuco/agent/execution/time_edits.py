"""Judges a change to the time limit of a running job."""

from __future__ import annotations

import math

from gpuco.attempt.phases import BEING_ENDED
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import duration_text
from gpuco.model.advance_reservation import Window
from gpuco.model.job import Job
from gpuco.queue.supervision.follower import Follower
from gpuco.schedule.core import Core
from gpuco.schedule.rules import advance_reservations, extensions
from gpuco.schedule.state.node import Node


def check_new_limit(core: Core, follower: Follower, job: Job, now: float) -> None:
    """Raise an error if the running job cannot have the limit that `job` has."""
    attempt = core.node.running[job.id]
    if attempt.state.is_stopping or attempt.status.phase in BEING_ENDED:
        raise GpucoError(f"Job {job.known_as} has already been told to end, so its limit cannot change.")
    if follower.facts.get("has_fixed_limit"):
        raise GpucoError(f"Job {job.known_as} was started by an older gpuco, so its limit cannot change.")
    if (job.request.time_limit_s or math.inf) <= (ran_s := attempt.limited_s(now)):
        raise InputError(f"Job {job.known_as} has run for {duration_text(ran_s)}. Give a longer --time, or cancel it.")
    if job.request.time_set_by != "admin":
        _check_extension(core, job)


def reservations_met(node: Node, job: Job) -> str | None:
    """Say which reservation the running job can first run into with its limit, and which one would end it."""
    windows = list(advance_reservations.windows_in_limit(node, job, node.now))
    ending = next((each for each in windows if each.reservation.ends_jobs), None)
    parts = []
    if windows and windows[0] is not ending:
        parts.append(f"may run into {_named(node, windows[0])}, and keeps its cards then")
    if ending:
        parts.append(f"will be ended before its limit, for {_named(node, ending)}")
    return ". It ".join(parts) + ". `gpuco reserve` lists the reservations" if parts else None


def _named(node: Node, window: Window) -> str:
    return f"reservation {window.reservation.id} (for {window.reservation.holder}, {_when(node, window)})"


def _when(node: Node, window: Window) -> str:
    return f"in {duration_text(window.starts_at - node.now)}" if window.starts_at > node.now else "now"


def _check_extension(core: Core, job: Job) -> None:
    node = core.node
    if window := advance_reservations.window_entered(node, job):
        raise InputError(
            f"Job {job.known_as}'s cards are reserved for {window.reservation.holder} {_when(node, window)}. "
            "Give a shorter --time, or ask an administrator."
        )
    if passed := extensions.job_delayed_by(core.cycle.snapshot, job, node.running[job.id].meter):
        remedy = "ask an administrator" if node.has_users else f"hold job {passed.id} first"
        raise InputError(
            f"Job {job.known_as} was started ahead of job {passed.known_as}, and with that limit it would keep "
            f"that job waiting. Give a shorter --time, or {remedy}."
        )
