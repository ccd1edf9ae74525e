"""Where a given job could start at this moment, and at what cost."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.learn.kinds import Estimate
from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule import availability as admit
from gpuco.schedule.host import Host
from gpuco.schedule.rules import order as rank
from gpuco.schedule.rules import sharing as share
from gpuco.schedule.rules.cooldown import rest_before
from gpuco.schedule.rules.scores import Placement, Surroundings, place
from gpuco.schedule.state.gpu import Card, Rest
from gpuco.schedule.state.node import Node, Reservation, demand_of, is_hot

# How much longer a job counts as, for the heat of the card that it would get
HOT_ON_WARM_CARD, UNKNOWN_ON_WARM_CARD = 1.4, 1.2
HOT_ON_COOLED_CARD = 0.8  # or the cool jobs would be used up before they are needed
PACK_ABOVE_GAIN = 0.6


@dataclass(frozen=True)
class Choice:
    job: Job
    estimate: Estimate
    placement: Placement
    cost: float  # its rank, with the factors
    factors: dict[str, float]  # by the code of the reason that an advantage in one gives
    why: tuple[Reason, ...] = ()


class Options:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.waiting: Sequence[Job] = ()  # those in the running for this start
        self.rests: dict[str, Rest] = {}  # by UUID: those that keep some job waiting
        self.held_by_rest: set[int] = set()
        self.reserved: dict[str, Reservation] = {}
        self._host_kept_for: Job | None = None

    @functools.cached_property
    def _free(self) -> list[Card]:
        return [card for card in self.node.cards.values() if not card.job_ids and not admit.obstacle(self.node, card)]

    @functools.cached_property
    def _rooms(self) -> list[share.Room]:
        node = self.node
        rooms = (share.room_on(node, card) for card in node.cards.values() if card.job_ids and share.is_allowed(node))
        return [room for room in rooms if isinstance(room, share.Room) and room.free_mib > 0]

    @functools.cached_property
    def _crowd(self) -> share.Crowd:
        return share.Crowd(self.node)

    @functools.cached_property
    def _host(self) -> Host:
        return Host(self.node)

    @functools.cached_property
    def _around(self) -> Surroundings:
        return Surroundings(self.node, self.waiting)

    def has_room_for(self, job: Job) -> bool:
        if job.request.gpus:
            return bool(self._free or self._rooms)
        return sum(not attempt.gpus for attempt in self.node.running.values()) < self.node.cpu_slots

    def consider(self, job: Job) -> Choice | None:
        node = self.node
        if node.policy.order.one_at_a_time and any(other.job.id != job.id for other in self.reserved.values()):
            return None
        if self._host.shortage(job) or (self._host_kept_for not in (None, job) and any(self._host.need(job))):
            return None
        estimate, offer = node.expect(job), None
        if job.request.gpus == 1 and (not self._free or self._prefers_company(job)):
            offer = self._best_offer(job)
        if not (offer and (not self._free or offer.gain >= PACK_ABOVE_GAIN)):
            if placement := self._on_free_cards(job, estimate):
                return self._choice(job, placement, self._factors(job, estimate, placement.cards))
            offer = offer or (self._best_offer(job) if job.request.gpus == 1 and self._free else None)
        if offer is None:
            return None
        return self._choice(job, Placement((offer.card,), (offer.why,)), {"shares_best": 1 / min(1.0, offer.gain)})

    def reserve(self, job: Job, firmly: bool) -> None:
        """Keep cards for a job that cannot start yet, unless waiting would not get it enough of them."""
        node = self.node
        if firmly and self._host.shortage(job):
            self._host_kept_for = self._host_kept_for or job
        cards = admit.attainable(node, job, admit.need_of(node, job))
        if len(cards) < job.request.gpus or any(held.job.id == job.id for held in self.reserved.values()):
            return
        waits_s = {
            card.info.uuid: max((node.left(tenant).seconds for tenant in node.tenants(card)), default=0.0)
            for card in cards
            if card.info.uuid not in self.reserved
        }
        soonest = sorted(waits_s, key=waits_s.__getitem__)[: job.request.gpus]
        # Estimates can be wrong time after time, so backfilling must end somewhere.
        exhausted = node.backlog.lane_of(job).overtakes >= node.max_overtakes
        ready_at = None if exhausted else node.now + max((waits_s[uuid] for uuid in soonest), default=0.0)
        self.reserved |= dict.fromkeys(soonest, Reservation(job, ready_at))

    def _prefers_company(self, job: Job) -> bool:
        """Fractions of a card are packed whatever the strategy: that is what they are for."""
        return self.node.policy.place.strategy == "pack" or job.request.fraction is not None

    def _may_take(self, job: Job, card: Card, speed: float = 1.0) -> bool:
        held = self.reserved.get(card.info.uuid)
        if held is None or held.job.id == job.id:
            return True
        duration = self.node.expect(job).duration
        longest_s = duration.range_s[1] / (speed * self.node.speed_of(card))
        return held.ready_at is not None and duration.is_evidence and self.node.now + longest_s <= held.ready_at

    def _on_free_cards(self, job: Job, estimate: Estimate) -> Placement | None:
        node, count = self.node, job.request.gpus
        if len(self._free) < count:
            return None
        need = admit.need_of(node, job)
        fitting = [
            card
            for card in (self._free if count else ())
            if not admit.unsuited(card, job.request)
            and not admit.short_of_memory(card, need)
            and self._may_take(job, card)
        ]
        if len(fitting) < count:
            return None
        rests = {card.info.uuid: rest for card in fitting if (rest := rest_before(node, card, estimate))}
        ready = [card for card in fitting if card.info.uuid not in rests]
        if len(ready) < count:
            self.rests = rests | self.rests
            self.held_by_rest.add(job.id)
            return None
        return place(node, job, estimate, ready, self._around)

    def _best_offer(self, job: Job) -> share.Offer | None:
        rooms = (room for room in self._rooms if not admit.unsuited(room.card, job.request))
        offers = (share.offer(self.node, job, room, self._crowd) for room in rooms)
        usable = (
            offer for offer in offers if isinstance(offer, share.Offer) and self._may_take(job, offer.card, offer.speed)
        )
        return max(usable, key=lambda offer: offer.gain, default=None)

    def _choice(self, job: Job, placement: Placement, factors: dict[str, float]) -> Choice:
        node = self.node
        size_s = 0.0 if rank.would_teach(node, job) else rank.size_s(node, job)
        for factor in factors.values():
            size_s *= factor
        holders = (self.reserved[card.info.uuid].job for card in placement.cards if card.info.uuid in self.reserved)
        why = tuple(because("backfill", job=holder.id) for holder in holders if holder.id != job.id)[:1]
        return Choice(job, node.expect(job), placement, rank.rank(node, job, size_s), factors, why)

    def _factors(self, job: Job, estimate: Estimate, cards: Sequence[Card]) -> dict[str, float]:
        node, factors = self.node, {}
        if cards and self._crowd.contention:
            speed, lost_elsewhere = self._crowd.effect(demand_of(job, estimate).pressure, cards[0].info.uuid)
            factors["avoids_contention"] = (1 + lost_elsewhere) / speed
        if cards and node.policy.order.interleave:
            hot = is_hot(estimate, cards[0])
            if any(card.is_warm(node.now) for card in cards):
                factors["cool_after_hot"] = {True: HOT_ON_WARM_CARD, None: UNKNOWN_ON_WARM_CARD, False: 1.0}[hot]
            elif hot and any(card.throttles for card in cards):
                factors["hot_after_cool"] = HOT_ON_COOLED_CARD
        return factors
