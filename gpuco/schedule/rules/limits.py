"""The limits on users and groups: jobs and cards at one time, and run time."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from gpuco.common.units import counted
from gpuco.model.job import Job, Request
from gpuco.model.user_rules import UserRules
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import sharing
from gpuco.schedule.rules.host_limits import HOST_LIMITS
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, Snapshot, per_snapshot
from gpuco.schedule.state.line import shape_of
from gpuco.schedule.state.needs import Candidate
from gpuco.schedule.state.node import NodeSettings


def with_time_rules(rules: UserRules, request: Request) -> Request:
    """Give the request the default limit if it has none, and cut it to the maximum."""
    default_s, max_s = rules.time_limits_s
    if request.time_limit_s is None and default_s:
        return replace(request, time_limit_s=default_s, time_set_by="rule")
    if request.time_set_by != "admin" and (request.time_limit_s or 0.0) > (max_s or math.inf):
        return replace(request, time_limit_s=max_s, time_set_by="rule")
    return request


def user_limits(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    if not snapshot.node.has_users:
        return None
    job, user = candidate.job, candidate.job.kind.user
    limits = snapshot.node.rules_of(user)
    if limits.barred:
        return Objection(because("user_barred", user=user, key=limits.keys["barred"]), to_all=True)
    if limits.max_running is not None:
        running = {_whole(each) for each in _running_or_promised(snapshot, job) if each.kind.user == user}
        if len(running - {_whole(job)}) + snapshot.node.lab.held_by(user).jobs >= limits.max_running:
            reason = because("user_jobs_full", user=user, most=limits.max_running, note=limits.keys["max_running"])
            return Objection(reason, to_all=True)
    if not job.request.gpus or job.request.gpus * job.request.nodes <= _cards_left(snapshot, job):
        return None
    if job.shares_users_card and not snapshot.cards:  # on a lab's head, which leaves that to the bids
        return None
    reason = because("user_gpus_full", user=user, gpus=limits.max_gpus, note=limits.keys["max_gpus"])
    return unless_it_can_join(snapshot, candidate, reason)


def why_too_large(node: NodeSettings, job: Job) -> Reason | None:
    """Return the reason if the job is by itself over a limit, which is then newer than the job."""
    user, gpus = job.kind.user, job.request.gpus * job.request.nodes
    rules = node.rules_of(user)
    if node.has_users and rules.max_gpus is not None and gpus > rules.max_gpus:
        asked, most = counted(gpus, "GPU"), counted(rules.max_gpus, "GPU")
        return because("over_user_limit", asked=asked, user=user, most=most, key=rules.keys["max_gpus"], flag="--gpus")
    return next(filter(None, (limit.why_too_large(job, rules) for limit in HOST_LIMITS)), None)


def could_share(snapshot: Snapshot, job: Job) -> bool:
    """Whether anything but its request and the config would decide if the job may join a card."""
    request = job.request
    return request.gpus == 1 and snapshot.node.config.sharing.enabled and not (request.exclusive or request.is_gang)


def can_join_users_card(snapshot: Snapshot, candidate: Candidate) -> bool:
    return not all(_objections_to_joining(snapshot, candidate))


def unless_it_can_join(snapshot: Snapshot, candidate: Candidate, reason: Reason) -> Objection | None:
    """Object to a job that may take no further card, unless it could join one that its user has."""
    objections = _objections_to_joining(snapshot, candidate)
    if not all(objections):
        return None
    particular = [each.to_needs for each in objections if each and not each.to_all]
    tests = list(filter(None, particular))
    to_needs = (lambda needs: all(test(needs) for test in tests)) if len(tests) == len(particular) else None
    return Objection(reason, to_all=not particular, to_needs=to_needs)


def within_user_cards(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Keep a user who has all the cards that they may have off any other."""
    user = candidate.job.kind.user
    if (
        not snapshot.node.has_users
        or _cards_left(snapshot, candidate.job) > 0
        or view.uuid in cards_held(snapshot, user)
    ):
        return None
    rules = snapshot.node.rules_of(user)
    return Objection(
        because("user_gpus_full", user=user, gpus=rules.max_gpus, note=rules.keys["max_gpus"]), to_all=True
    )


def group_limit(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    if not (most := candidate.job.request.max_running):
        return None
    running = Counter(job.group for job in _running_or_promised(snapshot, candidate.job))

    def is_full(job: Job) -> bool:
        return running.get(job.group, 0) >= (job.request.max_running or math.inf)

    if not is_full(candidate.job):
        return None
    limits = snapshot.line.group_limits.get(shape_of(candidate.job, snapshot.node.has_users), ())
    to_all = candidate.job.id in snapshot.line and all(most and running[group] >= most for group, most in limits)
    return Objection(because("group_full", most=most), to_all=to_all, to_jobs=is_full)


@per_snapshot
def cards_held(snapshot: Snapshot, user: str) -> frozenset[str]:
    """The cards that the user's jobs deny to others: those that they were given, and any that they use unasked."""
    own = {job_id: each for job_id, each in snapshot.running.items() if each.job.kind.user == user}
    strayed = (uuid for uuid, view in snapshot.cards.items() if not own.keys().isdisjoint(view.card.occupancy.strays))
    return frozenset((*strayed, *(uuid for each in own.values() for uuid in each.gpus)))


def _cards_left(snapshot: Snapshot, job: Job) -> float:
    user = job.kind.user
    if (most := snapshot.node.rules_of(user).max_gpus) is None:
        return math.inf
    promised = (held.job for held in snapshot.reservations if held.is_promised and held.job.id != job.id)
    held = len(cards_held(snapshot, user)) + snapshot.node.lab.held_by(user).gpus
    return most - held - sum(each.request.gpus for each in promised if each.kind.user == user)


def _objections_to_joining(snapshot: Snapshot, candidate: Candidate) -> list[Objection | None]:
    job = candidate.job
    own = (snapshot.cards[uuid] for uuid in cards_held(snapshot, job.kind.user) if uuid in snapshot.cards)
    return [sharing.may_join(snapshot, candidate, view) for view in own if view.job_ids and job.request.gpus == 1]


def _whole(job: Job) -> tuple[bool, int]:
    """Return what the parts of a lab's job have in common, since they count as one job."""
    return job.lab_id is not None, job.lab_id or job.id


def _running_or_promised(snapshot: Snapshot, asking: Job) -> list[Job]:
    promised = (held.job for held in snapshot.reservations if held.is_promised and held.job.id != asking.id)
    return [*(each.job for each in snapshot.running.values()), *promised]
