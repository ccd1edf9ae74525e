"""Whether a job may join others on a card. Memory must be known to fit, and more must get done."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.learn.slowdown import Demand, stretch
from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule import availability as admit
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Attempt, Node, demand_of

CONTAINER_PROGRAMS = ("docker", "podman", "nerdctl", "docker-compose")  # their work is outside the job's tree


@dataclass(frozen=True)
class Room:
    """A card that could take one more job."""

    card: Card
    tenants: Sequence[Attempt]
    demands: tuple[Demand, ...]
    free_mib: int  # with every tenant at its peak, and its margin


@dataclass(frozen=True)
class Offer:
    card: Card
    speed: float  # the job's
    gain: float  # in the work that the node gets done, as a share of one card's
    why: Reason


class Crowd:
    """The running jobs' pressure on each other across cards."""

    def __init__(self, node: Node) -> None:
        self.contention = node.knowledge.slowdowns.contention if node.policy.order.separate_memory_jobs else 0.0
        working = [attempt for attempt in node.running.values() if attempt.gpus and not attempt.paused]
        self._jobs = [(attempt.gpus, demand_of(attempt.job, node.behaviour(attempt)).pressure) for attempt in working]
        self._total = sum(pressure for _, pressure in self._jobs)
        self._on: dict[str, float] = {}
        for gpus, pressure in self._jobs:
            for uuid in gpus:
                self._on[uuid] = self._on.get(uuid, 0.0) + pressure
        self._effects: dict[tuple[float, str], tuple[float, float]] = {}

    def elsewhere(self, uuid: str) -> float:
        return self._total - self._on.get(uuid, 0.0)

    def effect(self, pressure: float, uuid: str) -> tuple[float, float]:
        """A new job's speed on this card, and the speed that the jobs on other cards lose in all."""
        key = (pressure, uuid if uuid in self._on else "")
        if key not in self._effects:
            lost = 0.0
            for gpus, theirs in self._jobs if self.contention else ():
                if uuid not in gpus:
                    before = stretch(self.contention, theirs * self.elsewhere(gpus[0]))
                    lost += 1 / before - 1 / (before + self.contention * theirs * pressure)
            self._effects[key] = (1 / stretch(self.contention, pressure * self.elsewhere(uuid)), lost)
        return self._effects[key]


def is_allowed(node: Node) -> bool:
    return node.policy.share.enabled and node.config.sharing.enabled


def claim_mib(node: Node, job: Job, card: Card, attempt: Attempt | None = None) -> int | Reason:
    """The memory to set aside for a job that shares, or why it cannot share."""
    request, settings, estimate = job.request, node.config.sharing, node.expect(job)
    if request.exclusive or request.gpus != 1 or job.kind.program.rpartition("/")[2] in CONTAINER_PROGRAMS:
        return because("alone_by_request", job=job.id)
    run_s = max(estimate.run_s or 0.0, node.worked_s(attempt) + node.left(attempt).seconds if attempt else 0.0)
    is_long = run_s > settings.long_s
    margin = 1 + (max(settings.long_margin, settings.margin) if is_long else settings.margin)
    if request.fraction and not request.vram_mib:  # the user has drawn the line, and four quarters must fit
        claim = request.fraction * (card.info.capacity_mib or 0)
        claim = max(claim, (estimate.peak_mib or 0) * margin if (estimate.peak_mib or 0) > claim else 0)
    elif request.vram_mib:
        claim = max(request.vram_mib, estimate.peak_mib or 0) * margin
    elif estimate.peak_mib is None:
        return because("memory_unknown", job=job.id)
    elif is_long and estimate.agreeing_runs < 2:
        return because("long_and_unproven", job=job.id)
    else:
        claim = estimate.peak_mib * margin
    if attempt and (attempt.meter.peak_mib or 0) > claim:
        return because("outgrown", job=job.id)
    return math.floor(claim)


def room_on(node: Node, card: Card) -> Room | Reason:
    """For a card that has jobs of gpuco's."""
    tenants, info, sample = node.tenants(card), card.info, card.sample
    if reason := admit.obstacle(node, card, beside_jobs=True):
        return reason
    if info.exclusive_process or info.unified_memory or info.capacity_mib is None:
        return because("card_full")
    if sample is None or sample.processes is None or not card.occupancy.is_traced:
        return because("untraced")
    free_mib = info.capacity_mib - card.occupancy.foreign_mib
    for tenant in tenants:
        if tenant.paused_for is not None or tenant.stopping or tenant.checkpointing or not tenant.launched:
            return because("making_way", job=tenant.job.id)
        if isinstance(claim := claim_mib(node, tenant.job, card, tenant), Reason):
            return claim
        free_mib -= claim
    return Room(card, tenants, tuple(demand_of(tenant.job, node.behaviour(tenant)) for tenant in tenants), free_mib)


def offer(node: Node, job: Job, room: Room, crowd: Crowd) -> Offer | Reason:
    if isinstance(claim := claim_mib(node, job, room.card), Reason):
        return claim
    for tenant in room.tenants:
        if not quota.may_share(node, job, tenant.job):
            return because("other_user", job=tenant.job.id)
    job_ids = list(room.card.job_ids)
    if claim > room.free_mib:
        return because("no_room_beside", need_mib=claim, free_mib=max(0, room.free_mib), jobs=job_ids)
    slowdowns, demand = node.knowledge.slowdowns, demand_of(job, node.expect(job))
    fractions = [tenant.job.request.fraction for tenant in room.tenants] + [job.request.fraction]
    asked_for = None not in fractions
    if sum(filter(None, fractions)) > 1 + 1e-9 or (len(job_ids) >= node.policy.share.most_jobs and not asked_for):
        return because("card_full")
    speeds = slowdowns.on_one_card((*room.demands, demand))
    if asked_for:
        return Offer(room.card, speeds[-1], 1.0, because("fraction_fits", jobs=job_ids))
    for tenant, other in zip(room.tenants, room.demands, strict=True):
        if slowdowns.went_badly(demand.kind_id, other.kind_id):
            return because("bad_pair", job=tenant.job.id)
    across, lost_elsewhere = crowd.effect(demand.pressure, room.card.info.uuid)
    gain = (sum(speeds) - sum(slowdowns.on_one_card(room.demands))) * across - lost_elsewhere
    if gain < node.policy.share.least_gain:
        return because("no_gain", gain=gain)
    return Offer(room.card, speeds[-1] * across, gain, because("shares", need_mib=claim, jobs=job_ids, gain=gain))
