"""Keeps sharing from changing a job's result: by less training in the same time, or by its time limit."""

from __future__ import annotations

from gpuco.learn.duration import Duration
from gpuco.learn.slowdown import fair_speed
from gpuco.protocol.reasons import because
from gpuco.schedule.rules.gain import all_are_fractions, at_work
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, Snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above


def may_be_slowed(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Check the newcomer, and each job that it would slow. One that asks for a fraction has asked to be slowed."""
    (job, needs), tenants = candidate, at_work(snapshot, view)
    if not tenants or all_are_fractions(needs, tenants):
        return None
    speed = fair_speed(len(tenants) + 1)
    for tenant in tenants:
        if tenant.needs.stops_by_clock:
            return Objection(because("stops_by_clock", job=tenant.job.id), to_all=True)
        if _share_of_limit(tenant.needs, tenant.left) > speed:
            return Objection(because("near_time_limit", job=tenant.job.id), to_all=True)
    if needs.stops_by_clock:
        return Objection(because("stops_by_clock", job=job.id), to_needs=Above({_is_clocked: 0.0}))
    if _share_of_own_limit(needs) > speed:
        return Objection(because("near_time_limit", job=job.id), to_needs=Above({_share_of_own_limit: speed}))
    return None


def _share_of_limit(needs: JobEstimate, left: Duration) -> float:
    """Return how much of its own --time a job may need. A rule's limit says nothing of its length."""
    request = needs.request
    if not request.time_limit_s or request.time_set_by == "rule" or request.fraction or request.is_service:
        return 0.0
    return left.range_s[1] / max(1e-6, min(left.limit_s, request.time_limit_s))


def _share_of_own_limit(needs: JobEstimate) -> float:
    return _share_of_limit(needs, needs.estimate.duration)


def _is_clocked(needs: JobEstimate) -> bool:
    return needs.stops_by_clock
