"""Keeps a lab's node within its part of each user's limits.

The head counts a job that it places before it hands it over, so that job needs no further word. Every other job
starts only within its user's allowance on the node, which the head counts in the same way.

A lab's job that shares a card with another of its user's gives up the card that was counted for it. Any card that
only such jobs hold comes out of the allowance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpuco.common.units import counted
from gpuco.model.job import Job
from gpuco.model.lab_accounts import FIELD_OF_LIMIT, Allowance, Holding, LimitKey
from gpuco.model.user_rules import UserRules
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import host_limits, limits
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate

_TEXTS: dict[str, Callable[[float], str]] = {
    "max_running": lambda jobs: counted(int(jobs), "running job"),
    "max_gpus": lambda gpus: counted(int(gpus), "GPU"),
    **{limit.key: limit.text for limit in host_limits.HOST_LIMITS},
}


def limits_of(rules: UserRules) -> dict[LimitKey, float]:
    return {key: most for key in FIELD_OF_LIMIT if (most := getattr(rules, key)) is not None}


def has_own_cards(job: Job) -> bool:
    """Whether the head counts cards for this job."""
    return job.lab_id is not None and not job.shares_users_card


def within_allowance(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    job, user = candidate.job, candidate.job.kind.user
    if (allowance := _allowance(snapshot, user)) is None:
        return None
    rules = snapshot.node.rules_of(user)
    wanted = own_holding(snapshot, user) + asked_for(rules, candidate)
    # Without a limit on jobs their number still counts, or one of unknown size would need no word.
    keys: list[LimitKey] = [*limits_of(rules), "max_running"] if job.lab_id is None else []
    for key in (key for key in keys if key != "max_gpus"):
        if wanted.against(key) > allowance.most.against(key) + host_limits.ROUNDING:
            return _for_its_like(Objection(_reason(user, rules, allowance)), candidate)
    if not job.request.gpus or _may_take_cards(snapshot, job, allowance):
        return None
    objection = limits.unless_it_can_join(snapshot, candidate, _reason_for_cards(job, rules, allowance))
    return objection and _for_its_like(objection, candidate)


def within_allowed_cards(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Keep a job that may take no further card to those that its user has."""
    job, user = candidate.job, candidate.job.kind.user
    if (allowance := _allowance(snapshot, user)) is None or view.uuid in limits.cards_held(snapshot, user):
        return None
    if _may_take_cards(snapshot, job, allowance):
        return None
    reason = _reason_for_cards(job, snapshot.node.rules_of(user), allowance)
    return _for_its_like(Objection(reason, to_all=True), candidate)


def waived(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot as it would be if no job needed an allowance."""
    node = replace(snapshot.node, lab=replace(snapshot.node.lab, allowances=None))
    return Snapshot(node, snapshot.line, snapshot.now, snapshot.cards, snapshot.running)


@per_snapshot
def own_holding(snapshot: Snapshot, user: str) -> Holding:
    """Return what counts against the user's allowance."""
    running = [each for each in snapshot.running.values() if each.job.kind.user == user]
    counted_by_head = {uuid for each in running if has_own_cards(each.job) for uuid in each.gpus}
    cards = Holding(gpus=len(limits.cards_held(snapshot, user) - counted_by_head))
    return sum((host_holding(snapshot, each) for each in running if each.job.lab_id is None), cards)


def host_holding(snapshot: Snapshot, running: RunningJob) -> Holding:
    """Return what a running job counts as, without its cards."""
    ram_mib, cpus = (host_limits.size_of(snapshot, running, limit) for limit in host_limits.HOST_LIMITS)
    return Holding(1, 0, ram_mib, cpus)


def expected_holding(rules: UserRules, needs: JobEstimate) -> Holding:
    """Return what a waiting job counts as. Its earlier runs alone never put it over a limit."""
    ram_mib, cpus = (
        min(limit.expected(needs), limit.most(rules) or limit.expected(needs)) for limit in host_limits.HOST_LIMITS
    )
    return Holding(1, needs.request.gpus, ram_mib, cpus)


def asked_for(rules: UserRules, candidate: Candidate) -> Holding:
    """Return what a start would add to `own_holding`, on cards that its user does not have yet."""
    job, needs = candidate
    if job.lab_id is None:
        return expected_holding(rules, needs)
    return Holding(gpus=job.request.gpus if job.shares_users_card else 0)


def _allowance(snapshot: Snapshot, user: str) -> Allowance | None:
    """Return None if the user needs none."""
    allowances = snapshot.node.lab.allowances
    if allowances is None or not limits_of(snapshot.node.rules_of(user)):
        return None
    return allowances.get(user, Allowance())


def _may_take_cards(snapshot: Snapshot, job: Job, allowance: Allowance) -> bool:
    """One with cards of its own waits only while the allowance is overdrawn, as when it has left its card to others."""
    if snapshot.node.rules_of(job.kind.user).max_gpus is None:
        return True
    more = 0 if has_own_cards(job) else job.request.gpus
    return own_holding(snapshot, job.kind.user).gpus + more <= allowance.most.gpus


def _reason(user: str, rules: UserRules, allowance: Allowance) -> Reason:
    most = limits_of(rules)
    if (key := allowance.bounded_by) and key in most:
        return because("lab_limit_full", user=user, most=_TEXTS[key](most[key]), key=rules.keys[key])
    return because("awaits_allowance", keys=", ".join(rules.keys[key] for key in most))


def _reason_for_cards(job: Job, rules: UserRules, allowance: Allowance) -> Reason:
    return _reason(job.kind.user, rules, Allowance(bounded_by="max_gpus") if job.shares_users_card else allowance)


def _for_its_like(objection: Objection, candidate: Candidate) -> Objection:
    """Narrow an objection, since a lab's job and one of the node's own can be in the same sub-queue."""
    job, needs = candidate

    def is_counted_alike(other: Job) -> bool:
        return (other.lab_id is None, other.shares_users_card) == (job.lab_id is None, job.shares_users_card)

    to_needs = None if objection.to_all else objection.to_needs or (lambda other: other is needs)
    return Objection(objection.reason, to_needs=to_needs, to_jobs=is_counted_alike)
