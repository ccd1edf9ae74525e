"""Decides whether sharing a card pays: more work must get done, or the newcomer must be likely to end soon."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from gpuco.learn.slowdown import CardSharing, Demand
from gpuco.protocol.reasons import because
from gpuco.schedule.rules.contention import effect_of_start
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above, Figure

BOUND_BY_CPU_BELOW = 0.7  # utilisation; a job that keeps its card busier only spins a core while it waits for it
_UTILIZATION, _TRAFFIC, _WORK_SHARE, _PRESSURE = (
    operator.attrgetter(f"demand.{name}") for name in ("utilization", "memory_utilization", "work_share", "pressure")
)
_MEDIAN_RUN_S = operator.attrgetter("estimate.duration.median_s")


class Offer(NamedTuple):
    """The expected effect of a job joining the others on a card."""

    speed: float  # the job's
    gain: float  # in the work that the node gets done, as a share of one card's
    lost_by_tenants: float  # speed
    speed_on_card: float  # the job's, apart from the contention across cards


def offer(snapshot: Snapshot, needs: JobEstimate, view: CardView) -> Offer:
    tenants = at_work(snapshot, view)
    if not tenants:
        return Offer(1.0, 1.0, 0.0, 1.0)
    found = _offer(snapshot, needs.demand, view.uuid)
    return found._replace(gain=1.0) if all_are_fractions(needs, tenants) else found


def at_work(snapshot: Snapshot, view: CardView) -> list[RunningJob]:
    """Return the jobs that a newcomer would slow, and be slowed by."""
    tenants = snapshot.tenants(view)
    return [each for each in tenants if each.state.paused_for is None and not (each.state.is_suspended or each.rests)]


def all_are_fractions(needs: JobEstimate, tenants: list[RunningJob]) -> bool:
    return needs.request.fraction is not None and all(tenant.job.request.fraction for tenant in tenants)


def pays(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Object if sharing would gain too little. Jobs that all ask for fractions share even without a gain."""
    needs, tenants = candidate.needs, at_work(snapshot, view)
    if not tenants or all_are_fractions(needs, tenants):
        return None
    demand, model = needs.demand, _model(snapshot, view)
    for tenant in tenants:
        if model.is_bad_pair(demand.kind_id, tenant.needs.demand.kind_id):
            return Objection(
                because("bad_pair", job=tenant.job.id),
                to_needs=lambda other: other.demand.kind_id == demand.kind_id and not other.request.fraction,
            )
    if objection := _lacks_cores(snapshot, needs):
        return objection
    found = _offer(snapshot, demand, view.uuid)
    quick_s = _quick_enough_s(snapshot, found)
    if found.gain >= snapshot.node.policy.share.least_gain or _MEDIAN_RUN_S(needs) <= quick_s:
        return None
    reason, measured = because("no_gain", gain=found.gain), _measured_beside(snapshot, view.uuid)
    is_long = Above({_MEDIAN_RUN_S: quick_s, _is_whole_card: 0.0})
    if demand.kind_id in measured:
        return Objection(reason, to_needs=lambda other: other.demand == demand and is_long(other))
    # A job that loads the card at least as much gains no more. The learned effect of memory traffic has either sign.
    least = {_UTILIZATION: demand.utilization, _WORK_SHARE: demand.work_share, _PRESSURE: demand.pressure}
    limits: dict[Figure, float] = {figure: value - 1e-9 for figure, value in least.items()}
    if min(model.traffic_weights) < 0:
        limits[_TRAFFIC] = demand.memory_utilization - 1e-9
    if max(model.traffic_weights) > 0:
        limits[_minus_traffic] = -demand.memory_utilization - 1e-9
    return Objection(reason, to_needs=Above({**limits, **is_long.limits}, measured))


def _quick_enough_s(snapshot: Snapshot, found: Offer) -> float:
    """Return the run time below which a newcomer is spared more waiting than it and the others are slowed by."""
    return _first_free_s(snapshot) * found.speed / max(1e-6, 1 - found.gain)


@per_snapshot
def _first_free_s(snapshot: Snapshot) -> float:
    """Return how long a job would wait for a card of its own, or 0 if nobody knows."""
    cooled_by = snapshot.now - snapshot.node.policy.cooldown.max_s
    vacant = (view for view in snapshot.cards.values() if not (view.is_in_use or view.unavailable))
    if any(view.busy or view.last_use.ended_at >= cooled_by for view in vacant):
        return 0.0  # one is only freeing its memory, or cooling
    lefts_s = (
        max((each.left.median_s for each in at_work(snapshot, view)), default=0.0)
        for view in snapshot.cards.values()
        if view.job_ids and at_work(snapshot, view) and not view.unavailable
    )
    return min(lefts_s, default=0.0)


def _lacks_cores(snapshot: Snapshot, needs: JobEstimate) -> Objection | None:
    """Object if the cores are taken by jobs that wait for them, so that one more would only take its share."""
    cores, (bound, spinning) = snapshot.node.config.jobs.cpus or math.inf, _cores_in_use(snapshot)
    free = cores - bound - spinning
    if not (bound or _bound_cpus(needs)) or _likely_cpus(needs) / 2 <= free:
        return None
    reason = because("cores_full", busy=min(cores, bound + spinning), cores=cores)
    limits: dict[Figure, float] = {_likely_cpus: 2 * free, _is_whole_card: 0.0}
    return Objection(reason, to_needs=Above(limits if bound else limits | {_bound_cpus: 0.0}))


@per_snapshot
def _cores_in_use(snapshot: Snapshot) -> tuple[float, float]:
    """Return the cores of the jobs that are bound by them, and those of the others."""
    working = [each.needs for each in snapshot.running.values() if not (each.state.is_paused or each.rests)]
    bound = sum(map(_bound_cpus, working))
    return bound, sum(_known_cpus(needs) or 0.0 for needs in working) - bound


def _known_cpus(needs: JobEstimate) -> float | None:
    return needs.estimate.cpus if needs.estimate.busy_cpus is None else needs.estimate.busy_cpus


def _likely_cpus(needs: JobEstimate) -> float:
    return 1.0 if (cpus := _known_cpus(needs)) is None else cpus


def _bound_cpus(needs: JobEstimate) -> float:
    is_bound = not needs.request.gpus or needs.demand.utilization < BOUND_BY_CPU_BELOW
    return cpus if is_bound and (cpus := _known_cpus(needs) or 0.0) >= 0.5 else 0.0


@per_snapshot
def _offer(snapshot: Snapshot, demand: Demand, uuid: str) -> Offer:
    demands, present_speed = _present_work(snapshot, uuid)
    *theirs, own = _model(snapshot, snapshot.cards[uuid]).on_one_card([*demands, demand])
    lost = present_speed - sum(theirs)
    across, lost_elsewhere = effect_of_start(snapshot, demand.pressure, uuid)
    return Offer(own * across, (own - lost) * across - lost_elsewhere, lost, own)


@per_snapshot
def _present_work(snapshot: Snapshot, uuid: str) -> tuple[list[Demand], float]:
    """Return the demands of the jobs at work on the card, and the sum of their speeds."""
    view = snapshot.cards[uuid]
    demands = [tenant.needs.demand for tenant in at_work(snapshot, view)]
    return demands, sum(_model(snapshot, view).on_one_card(demands))


def _model(snapshot: Snapshot, view: CardView) -> CardSharing:
    return snapshot.node.knowledge.slowdowns.on_card(view.card.has_mps_server)


def _is_whole_card(needs: JobEstimate) -> bool:
    return not needs.request.fraction


def _minus_traffic(needs: JobEstimate) -> float:
    return -needs.demand.memory_utilization


@per_snapshot
def _measured_beside(snapshot: Snapshot, uuid: str) -> frozenset[str]:
    view = snapshot.cards[uuid]
    return _model(snapshot, view).measured_beside(tenant.needs.demand.kind_id for tenant in at_work(snapshot, view))
