"""Decides at a lab's head how much of a user's limits a node's own jobs may have."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuco.model.job import Job
from gpuco.model.lab_accounts import FIELD_OF_LIMIT, Allowance, Holding, LimitKey
from gpuco.schedule.rules import allowances, limits
from gpuco.schedule.rules.host_limits import ROUNDING
from gpuco.schedule.snapshot import Snapshot

Room = Mapping[LimitKey, float]  # by limit that the user has
_OF_THE_HOST: tuple[LimitKey, ...] = ("max_ram_mib", "max_cpus")


def held_in_lab(snapshot: Snapshot, user: str) -> Holding:
    """Return all that counts against the user's limits, in a snapshot of the lab's queue."""
    placed = (allowances.host_holding(snapshot, e) for e in snapshot.running.values() if e.job.kind.user == user)
    return sum(placed, snapshot.node.lab.held_by(user) + Holding(gpus=len(limits.cards_held(snapshot, user))))


def room_for(snapshot: Snapshot, user: str, counted: Holding) -> Room:
    """Return what the rest of the lab leaves to a node whose own jobs are now counted at that much."""
    held, most = held_in_lab(snapshot, user), allowances.limits_of(snapshot.node.rules_of(user))
    return {key: limit - held.against(key) + counted.against(key) for key, limit in most.items()}


def allowance(room: Room, in_use: Holding, wanted: Sequence[Holding]) -> Allowance:
    """Grant the first of the wanted holdings that fits, or else what is in use, as far as that does."""
    lacking = [_limit_in_the_way(room, in_use, each) for each in wanted]
    bounded_by = next(filter(None, lacking), None)
    most = wanted[lacking.index(None)] if None in lacking else in_use
    jobs, gpus, ram_mib, cpus = (max(0.0, min(most.against(key), room.get(key, math.inf))) for key in FIELD_OF_LIMIT)
    if any(room.get(key, math.inf) <= ROUNDING for key in _OF_THE_HOST):
        jobs = 0  # or one of unknown size could take the place of one that ends
    return Allowance(Holding(int(jobs), int(gpus), ram_mib, cpus), bounded_by)


def as_offered(snapshot: Snapshot, job: Job) -> Job:
    """Mark the job if its user's max_gpus leaves it no card of its own, so that it can only join one of theirs."""
    user, most = job.kind.user, snapshot.node.rules_of(job.kind.user).max_gpus
    if most is None or not limits.could_share(snapshot, job):
        return job
    counted = len(snapshot.running[job.id].gpus) if job.id in snapshot.running else 0
    held = len(limits.cards_held(snapshot, user)) + snapshot.node.lab.held_by(user).gpus
    return replace(job, shares_users_card=True) if held - counted >= most else job


def _limit_in_the_way(room: Room, in_use: Holding, wanted: Holding) -> LimitKey | None:
    for key, left in room.items():
        takes_more = wanted.against(key) > in_use.against(key)
        if takes_more and wanted.against(key) > left + ROUNDING:
            return key
        # As on one node, a user who is at one of these starts nothing more, whatever its size.
        if key in _OF_THE_HOST and wanted.jobs > in_use.jobs and in_use.against(key) >= left - ROUNDING:
            return key
    return None
