"""Decides whether a job may share a card: its memory must be known to fit, and more work must get done."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from gpuco.learn.slowdown import Demand
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.contention import effect_of_start
from gpuco.schedule.rules.filters import VRAM_MIB
from gpuco.schedule.rules.types import Group, Objection, PlacementContext
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above, Figure
from gpuco.schedule.state.node import NodeSettings

PACK_ABOVE_GAIN = 0.6
_UTILIZATION, _TRAFFIC, _WORK_SHARE, _PRESSURE = (
    operator.attrgetter(f"demand.{name}") for name in ("utilization", "memory_utilization", "work_share", "pressure")
)


class Offer(NamedTuple):
    """The expected effect of a job joining the others on a card."""

    speed: float  # the job's
    gain: float  # in the work that the node gets done, as a share of one card's
    lost_by_tenants: float  # speed
    speed_on_card: float  # the job's, apart from the contention across cards


def is_allowed(node: NodeSettings) -> bool:
    return node.policy.share.enabled and node.config.sharing.enabled


def may_join(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Check whether the job may start on a card that already has jobs."""
    if not view.job_ids:
        return None
    tenants = snapshot.tenants(view)
    if any(tenant.state.is_suspended for tenant in tenants):
        return _may_borrow(candidate, view, tenants)
    if tenants[0].state.paused_for == candidate.job.id:
        objection = _fits_beside_paused(snapshot, candidate, view, tenants[0])
    elif candidate.job.request.gpus == 1 and is_allowed(snapshot.node):
        objection = _fits_beside(snapshot, candidate, view, tenants) or _gains(snapshot, candidate, view, tenants)
    else:
        return Objection(because("running", jobs=list(view.job_ids)), to_all=True)
    if objection is None or objection.reason.code == "no_room_beside":
        return objection
    return objection._replace(reason=because("unshared", jobs=list(view.job_ids), why=objection.reason))


def alone_or_shared(context: PlacementContext) -> Reason | None:
    """Prefer a free card, unless the job is to be packed. Of the cards to share, take the one that gains most."""
    snapshot, (job, needs) = context.snapshot, context.candidate
    occupied = [group[0] for group in context.groups if group and group[0].job_ids]
    if not occupied:
        return None
    is_packed = snapshot.node.policy.place.strategy == "pack" or job.request.fraction is not None
    if is_packed or not context.free:
        view = max(occupied, key=lambda view: offer(snapshot, needs, view).gain)
        gain, job_ids = offer(snapshot, needs, view).gain, list(view.job_ids)
        if gain >= PACK_ABOVE_GAIN or not context.free:
            context.groups = [(view,)]
            if snapshot.running[job_ids[0]].state.paused_for == job.id:
                return because("beside_paused", job=job_ids[0])
            if snapshot.running[job_ids[0]].state.is_suspended:
                return because("borrows", jobs=job_ids)
            if _all_are_fractions(needs, snapshot.tenants(view)):
                return because("fraction_fits", jobs=job_ids)
            return because(
                "shares", need_mib=needs.claim_mib(view.card.info.capacity_mib or 0), jobs=job_ids, gain=gain
            )
    context.groups = [(view,) for view in context.free]
    return None


def sharing_cost(snapshot: Snapshot, candidate: Candidate, cards: Group) -> float:
    return 1 / min(1.0, max(0.01, offer(snapshot, candidate.needs, cards[0]).gain)) if cards[0].job_ids else 1.0


def offer(snapshot: Snapshot, needs: JobEstimate, view: CardView) -> Offer:
    tenants = [
        tenant for tenant in snapshot.tenants(view) if tenant.state.paused_for is None and not tenant.state.is_suspended
    ]
    if not tenants:
        return Offer(1.0, 1.0, 0.0, 1.0)
    found = _offer(snapshot, needs.demand, view.uuid)
    return found._replace(gain=1.0) if _all_are_fractions(needs, tenants) else found


@per_snapshot
def _offer(snapshot: Snapshot, demand: Demand, uuid: str) -> Offer:
    on_one_card = snapshot.node.knowledge.slowdowns.on_one_card
    demands = [tenant.needs.demand for tenant in snapshot.tenants(snapshot.cards[uuid])]
    *theirs, own = on_one_card([*demands, demand])
    lost = sum(on_one_card(demands)) - sum(theirs)
    across, lost_elsewhere = effect_of_start(snapshot, demand.pressure, uuid)
    return Offer(own * across, (own - lost) * across - lost_elsewhere, lost, own)


@per_snapshot
def _room_mib(snapshot: Snapshot, uuid: str) -> float | Reason:
    """Return the memory left with every job on the card at its peak plus margin, or why the card takes no more."""
    view = snapshot.cards[uuid]
    info = view.card.info
    if view.busy:
        return view.busy
    if (info.exclusive_process and not view.card.has_mps_server) or info.unified_memory or info.capacity_mib is None:
        return because("card_full")
    if not view.is_traced:
        return because("untraced")
    free_mib = float(info.capacity_mib - view.foreign_mib)
    for tenant in snapshot.tenants(view):
        if tenant.state.paused_for is not None or tenant.state.is_ending or not tenant.state.is_launched:
            return because("making_way", job=tenant.job.id)
        if code := tenant.needs.why_alone:
            return because(code, job=tenant.job.id)
        if tenant.peak_mib > (claim_mib := tenant.needs.claim_mib(info.capacity_mib)):
            return because("outgrown", job=tenant.job.id)
        free_mib -= claim_mib
    return free_mib


def _fits_beside(
    snapshot: Snapshot, candidate: Candidate, view: CardView, tenants: list[RunningJob]
) -> Objection | None:
    room_mib = _room_mib(snapshot, view.uuid)
    if isinstance(room_mib, Reason):
        return Objection(room_mib, to_all=True)
    if objection := _other_user(snapshot, candidate, tenants) or _too_large(candidate, view, room_mib):
        return objection
    if view.card.info.exclusive_process and not candidate.needs.request.mps:  # only clients of MPS count as one process
        return Objection(because("card_full"), to_needs=lambda needs: not needs.request.mps)
    fraction_left = 1 + 1e-9 - sum(tenant.job.request.fraction or 0.0 for tenant in tenants)
    is_crowded = len(tenants) >= snapshot.node.policy.share.most_jobs

    def is_one_too_many(needs: JobEstimate) -> bool:
        return (needs.request.fraction or 0.0) > fraction_left or (
            is_crowded and not _all_are_fractions(needs, tenants)
        )

    return Objection(because("card_full"), to_needs=is_one_too_many) if is_one_too_many(candidate.needs) else None


def _may_borrow(candidate: Candidate, view: CardView, tenants: list[RunningJob]) -> Objection | None:
    """Check a card that has suspended jobs. Only the job that it is lent to may start there."""
    is_vacated = all(tenant.state.move == "suspended" for tenant in tenants)
    if not (is_vacated and any(tenant.state.order.for_job == candidate.job.id for tenant in tenants)):
        suspended = [tenant.job.id for tenant in tenants if tenant.state.is_suspended]
        working = [job_id for job_id in view.job_ids if job_id not in suspended]
        return Objection(because("lent", jobs=working, suspended=suspended), to_all=True)
    if view.busy:
        return Objection(view.busy, to_all=True)
    need_mib, free_mib = candidate.needs.vram_mib, (view.card.info.capacity_mib or math.inf) - view.foreign_mib
    if need_mib <= free_mib:
        return None
    reason = because("short_of_memory", need_mib=need_mib, free_mib=free_mib)
    return Objection(reason, to_needs=Above({VRAM_MIB: free_mib}))


def _fits_beside_paused(
    snapshot: Snapshot, candidate: Candidate, view: CardView, paused: RunningJob
) -> Objection | None:
    """Check that both jobs' peaks fit, since a paused job keeps its memory and resumes if the agent dies."""
    info = view.card.info
    held_mib = likely_peak_mib(snapshot, paused, view)
    if view.busy or info.exclusive_process or not held_mib or paused.job.request.exclusive:
        return Objection(view.busy or because("card_full"), to_all=True)
    room_mib = (info.capacity_mib or 0) - view.foreign_mib - held_mib
    return _other_user(snapshot, candidate, [paused]) or _too_large(candidate, view, room_mib)


def likely_peak_mib(snapshot: Snapshot, running: RunningJob, view: CardView) -> float:
    """Return the job's known memory, or else its peak so far with the wide margin. That is 0 if none was seen."""
    claim_mib = running.needs.claim_mib(view.card.info.capacity_mib or 0)
    if claim_mib == math.inf or running.peak_mib > claim_mib:
        return running.peak_mib * (1 + snapshot.node.config.sharing.long_margin)
    return claim_mib


def _other_user(snapshot: Snapshot, candidate: Candidate, tenants: list[RunningJob]) -> Objection | None:
    if snapshot.node.keeps_users_apart:
        for tenant in tenants:
            if tenant.job.kind.user != candidate.job.kind.user:
                return Objection(because("other_user", job=tenant.job.id), to_all=True)
    return None


def _too_large(candidate: Candidate, view: CardView, room_mib: float) -> Objection | None:
    (job, needs), capacity_mib = candidate, view.card.info.capacity_mib or 0
    if (claim_mib := needs.claim_mib(capacity_mib)) <= room_mib:
        return None
    reason = (
        because(needs.why_alone, job=job.id)
        if needs.why_alone
        else because("no_room_beside", need_mib=claim_mib, free_mib=max(0, room_mib), jobs=list(view.job_ids))
    )
    return Objection(reason, to_all=room_mib < 0, to_needs=Above({_claim_on(capacity_mib): room_mib}))


@functools.cache
def _claim_on(capacity_mib: int) -> Figure:
    return lambda needs: needs.claim_mib(capacity_mib)


def _gains(snapshot: Snapshot, candidate: Candidate, view: CardView, tenants: list[RunningJob]) -> Objection | None:
    """Object if sharing would gain too little. Jobs that all ask for fractions share even without a gain."""
    needs, slowdowns = candidate.needs, snapshot.node.knowledge.slowdowns
    if _all_are_fractions(needs, tenants):
        return None
    demand = needs.demand
    for tenant in tenants:
        if slowdowns.is_bad_pair(demand.kind_id, tenant.needs.demand.kind_id):
            return Objection(
                because("bad_pair", job=tenant.job.id),
                to_needs=lambda other: other.demand.kind_id == demand.kind_id and not other.request.fraction,
            )
    gain = _offer(snapshot, demand, view.uuid).gain
    if gain >= snapshot.node.policy.share.least_gain:
        return None
    reason, measured = because("no_gain", gain=gain), _measured_beside(snapshot, view.uuid)
    if demand.kind_id in measured:
        return Objection(reason, to_needs=lambda other: other.demand == demand and not other.request.fraction)
    # A job that loads the card at least as much gains no more. The learned effect of memory traffic has either sign.
    least: dict[Figure, float] = {
        _UTILIZATION: demand.utilization,
        _WORK_SHARE: demand.work_share,
        _PRESSURE: demand.pressure,
        _is_whole_card: True,
    }
    if min(slowdowns.traffic_weights) < 0:
        least[_TRAFFIC] = demand.memory_utilization
    if max(slowdowns.traffic_weights) > 0:
        least[_minus_traffic] = -demand.memory_utilization
    return Objection(reason, to_needs=Above({figure: value - 1e-9 for figure, value in least.items()}, measured))


def _is_whole_card(needs: JobEstimate) -> bool:
    return not needs.request.fraction


def _minus_traffic(needs: JobEstimate) -> float:
    return -needs.demand.memory_utilization


@per_snapshot
def _measured_beside(snapshot: Snapshot, uuid: str) -> frozenset[str]:
    kind_ids = (tenant.needs.demand.kind_id for tenant in snapshot.tenants(snapshot.cards[uuid]))
    return snapshot.node.knowledge.slowdowns.measured_beside(kind_ids)


def _all_are_fractions(needs: JobEstimate, tenants: list[RunningJob]) -> bool:
    return needs.request.fraction is not None and all(tenant.job.request.fraction for tenant in tenants)
