"""Judges a change to the time limit of a running job."""

from __future__ import annotations

import math

from gpuco.attempt.phases import BEING_ENDED
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import duration_text
from gpuco.model.job import Job
from gpuco.queue.supervision.follower import Follower
from gpuco.schedule.core import Core
from gpuco.schedule.rules import advance_reservations, extensions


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


def _check_extension(core: Core, job: Job) -> None:
    node = core.node
    if window := advance_reservations.window_entered(node, job):
        left_s = window.starts_at - node.now
        raise InputError(
            f"Job {job.known_as}'s cards are reserved for {window.reservation.holder} "
            f"{f'in {duration_text(left_s)}' if left_s > 0 else 'now'}. "
            "Give a shorter --time, or ask an administrator."
        )
    if passed := extensions.job_delayed_by(core.cycle.snapshot, job, node.running[job.id].meter):
        remedy = "ask an administrator" if node.has_users else f"hold job {passed.id} first"
        raise InputError(
            f"Job {job.known_as} was started ahead of job {passed.known_as}, and with that limit it would keep "
            f"that job waiting. Give a shorter --time, or {remedy}."
        )
