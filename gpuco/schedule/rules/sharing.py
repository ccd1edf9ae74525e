"""Decides whether a job may start on a card that is in use, and which such card it takes.

`room.py` adds up the claims of `state/claims.py`, which rest on `learn/footprint.py` and `learn/past_memory.py`.
`gain.py` decides whether sharing pays, and `same_result.py` whether a job may be slowed. Before a job joins a card, the
cycle reserves cards for the jobs that it has passed, against sharers only.
"""

from __future__ import annotations

import math

from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import room, same_result
from gpuco.schedule.rules.filters import VRAM_MIB
from gpuco.schedule.rules.gain import all_are_fractions, at_work, offer, pays
from gpuco.schedule.rules.types import Objection, PlacementContext
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above
from gpuco.schedule.state.node import NodeSettings

PACK_ABOVE_GAIN = 0.6


def is_allowed(node: NodeSettings) -> bool:
    return node.policy.share.enabled and node.config.sharing.enabled


def may_join(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Check whether the job may start on a card that already has jobs, or idle outside processes."""
    if not view.is_in_use:
        return None
    job, tenants = candidate.job, snapshot.tenants(view)
    if any(tenant.state.is_suspended for tenant in tenants):
        return _may_borrow(candidate, view, tenants)
    if tenants and tenants[0].state.paused_for == job.id:
        objection = _other_user(snapshot, candidate, view) or room.fits_beside_paused(snapshot, candidate, view)
    elif job.request.gpus == 1 and is_allowed(snapshot.node):
        objection = next(filter(None, (check(snapshot, candidate, view) for check in _CONDITIONS)), None)
    else:
        return Objection(view.unavailable or because("running", jobs=list(view.job_ids)), to_all=True)
    if objection is None or objection.reason.code in ("no_room_beside", "outside_large"):
        return objection
    if not tenants:
        return objection._replace(reason=because("unshared_outside", use=view.unavailable, why=objection.reason))
    return objection._replace(reason=because("unshared", jobs=list(view.job_ids), why=objection.reason))


def alone_or_shared(context: PlacementContext) -> Reason | None:
    """Prefer a free card, unless the job is to be packed. Of the cards to share, take the one that gains most."""
    snapshot, (job, needs) = context.snapshot, context.candidate
    occupied = [group[0] for group in context.groups if group and group[0].is_in_use]
    if not occupied:
        return None
    is_packed = snapshot.node.policy.place.strategy == "pack" or job.request.fraction is not None
    if is_packed or not context.free:
        view = max(occupied, key=lambda view: offer(snapshot, needs, view).gain)
        if offer(snapshot, needs, view).gain >= PACK_ABOVE_GAIN or not context.free:
            context.groups = [(view,)]
            return _why_beside(snapshot, context.candidate, view)
    context.groups = [(view,) for view in context.free]
    return None


def _why_beside(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Reason:
    (job, needs), tenants, job_ids = candidate, snapshot.tenants(view), list(view.job_ids)
    if tenants and tenants[0].state.paused_for == job.id:
        return because("beside_paused", job=job_ids[0])
    if tenants and tenants[0].state.is_suspended:
        return because("borrows", jobs=job_ids)
    if tenants and all_are_fractions(needs, tenants):
        return because("fraction_fits", jobs=job_ids)
    if not at_work(snapshot, view):
        return because("beside_idle", others=view.others)
    gain = offer(snapshot, needs, view).gain
    if gain >= snapshot.node.policy.share.least_gain:
        return because("shares", others=view.others, gain=gain)
    return because("shares_briefly", others=view.others, run_s=needs.estimate.duration.median_s)


def _other_user(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    user = candidate.job.kind.user
    for outsider in view.outsiders:
        if outsider.user != user:
            return Objection(because("outside_large", pid=outsider.pid, used_mib=outsider.used_mib), to_all=True)
    for tenant in snapshot.tenants(view) if snapshot.node.keeps_users_apart else ():
        if tenant.job.kind.user != user:
            return Objection(because("other_user", job=tenant.job.id), to_all=True)
    return None


def _takes_one_more(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    if view.card.info.exclusive_process and not candidate.needs.request.mps:  # only clients of MPS count as one process
        return Objection(because("card_full"), to_needs=lambda needs: not needs.request.mps)
    tenants = snapshot.tenants(view)
    fraction_left = 1 + 1e-9 - sum(tenant.job.request.fraction or 0.0 for tenant in tenants)
    is_crowded = len(at_work(snapshot, view)) >= snapshot.node.policy.share.most_jobs

    def is_one_too_many(needs: JobEstimate) -> bool:
        return (needs.request.fraction or 0.0) > fraction_left or (is_crowded and not all_are_fractions(needs, tenants))

    return Objection(because("card_full"), to_needs=is_one_too_many) if is_one_too_many(candidate.needs) else None


def _may_borrow(candidate: Candidate, view: CardView, tenants: list[RunningJob]) -> Objection | None:
    """Check a card that has suspended jobs. Only the job that it is lent to may start there."""
    is_vacated = all(tenant.state.move == "suspended" for tenant in tenants)
    if not (is_vacated and any(tenant.state.order.for_job == candidate.job.id for tenant in tenants)):
        suspended = [tenant.job.id for tenant in tenants if tenant.state.is_suspended]
        working = [job_id for job_id in view.job_ids if job_id not in suspended]
        return Objection(because("lent", jobs=working, suspended=suspended), to_all=True)
    if obstacle := view.busy or (view.blocked_when_vacant if view.outsiders else None):
        return Objection(obstacle, to_all=True)
    need_mib, free_mib = candidate.needs.vram_mib, (view.card.info.capacity_mib or math.inf) - view.foreign_mib
    if need_mib <= free_mib:
        return None
    reason = because("short_of_memory", need_mib=need_mib, free_mib=free_mib)
    return Objection(reason, to_needs=Above({VRAM_MIB: free_mib}))


_CONDITIONS = (_other_user, room.fits_beside, _takes_one_more, same_result.may_be_slowed, pays)
