"""What one more job would cost on this node, by the models that order its own queue."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass

from gpuco.model.job import Job
from gpuco.schedule import availability as admit
from gpuco.schedule import explain, host
from gpuco.schedule.forecast.progress import throttled_speed
from gpuco.schedule.options import Options
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.rules import sharing as share
from gpuco.schedule.rules.scores import Surroundings, room_c
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Attempt, Node, demand_of, is_hot

WAITING_JOBS_COUNTED = 200


@dataclass(frozen=True)
class Bid:
    refusal: str | None = None  # why it could never run there
    lacks_files: bool = False
    obstacle: str | None = None  # why it could not start now
    free_in_s: tuple[float, ...] = ()  # each card that it could have
    is_wait_known: bool = False
    work_s: float = 0.0
    is_work_known: bool = False
    slowness: float = 1.0  # from the card's speed and heat, and from sharing it
    imposed_share: float = 0.0  # of its run, lost to jobs on a card that it would share
    rivals: tuple[tuple[float, ...], ...] = ()  # for each job on another card: their stretch, and its time left
    memory_rivals: int = 0
    headroom_c: float | None = None
    busy_share: float = 0.0
    has_own_queue: bool = False

    @property
    def starts_now(self) -> bool:
        return not (self.refusal or self.obstacle)


def bid(node: Node, job: Job) -> Bid:
    """The job's id must be none of the node's."""
    if refusal := admit.refusal(node, job.request) or host.refusal(node, job.request):
        return Bid(refusal)
    options, estimate = Options(node), node.expect(job)
    options.reserved = dict(node.reserved)
    is_stopped = quota.over_limit(node, job) or (node.policy.order.one_at_a_time and node.running)
    choice = options.consider(job) if options.has_room_for(job) and not is_stopped else None
    usable = [] if is_stopped or not job.request.gpus else admit.attainable(node, job, admit.need_of(node, job))
    cards = (
        list(choice.placement.cards)
        if choice
        else sorted(usable, key=lambda c: _free_in_s(node, c))[: job.request.gpus]
    )
    tenants = [tenant for card in cards for tenant in node.tenants(card)] if choice else []
    others = [
        a for a in node.running.values() if a.gpus and not a.paused and not any(a in node.tenants(c) for c in cards)
    ]
    pressure = node.knowledge.slowdowns.contention * demand_of(job, estimate).pressure
    speed, imposed_share = _beside(node, job, tenants)
    return Bid(
        obstacle=None if choice else explain.why_waiting(node, job).reason.text,
        free_in_s=_after_its_own_queue(node, usable),
        is_wait_known=all(node.left(a).is_evidence for card in usable for a in node.tenants(card))
        and not node.backlog.jobs,
        work_s=estimate.duration.seconds,
        is_work_known=estimate.duration.is_evidence,
        slowness=1 / (speed * min((_speed_on(node, job, card) for card in cards), default=1.0)),
        imposed_share=imposed_share,
        rivals=tuple((pressure * demand_of(a.job, node.behaviour(a)).pressure, node.left(a).seconds) for a in others),
        memory_rivals=len(node.memory_intensive()),
        headroom_c=_headroom_c(node, job, cards),
        busy_share=len(node.running) / max(1, len(node.cards)),
        has_own_queue=bool(node.backlog.jobs),
    )


def _speed_on(node: Node, job: Job, card: Card) -> float:
    """A card that has yet to throttle is no better for it, so only a warm one counts as slower."""
    is_throttled = is_hot(node.expect(job), card) and card.is_warm(node.now)
    return node.speed_of(card) * (throttled_speed(card) if is_throttled else 1.0)


def _headroom_c(node: Node, job: Job, cards: list[Card]) -> float | None:
    """None where it does not matter."""
    around = Surroundings(node, ())
    telling = (card for card in cards if card.headroom_c is not None and is_hot(node.expect(job), card) is not False)
    return min((room_c(card, around) for card in telling), default=None)


def _beside(node: Node, job: Job, tenants: list[Attempt]) -> tuple[float, float]:
    """Its speed, and the speed that they lose."""
    if not tenants or not share.is_allowed(node):
        return 1.0, 0.0
    demands, on_one_card = [demand_of(a.job, node.behaviour(a)) for a in tenants], node.knowledge.slowdowns.on_one_card
    *theirs, own = on_one_card([*demands, demand_of(job, node.expect(job))])
    return own, sum(on_one_card(demands)) - sum(theirs)


def _free_in_s(node: Node, card: Card) -> float:
    return max((node.left(tenant).seconds for tenant in node.tenants(card)), default=0.0)


def _after_its_own_queue(node: Node, cards: list[Card]) -> tuple[float, ...]:
    times_s = sorted(_free_in_s(node, card) for card in cards)
    for job in itertools.islice(node.backlog.jobs.values(), WAITING_JOBS_COUNTED if cards else 0):
        for _ in range(job.request.gpus):
            heapq.heapreplace(times_s, times_s[0] + node.expect(job).duration.seconds)
    return tuple(sorted(times_s))
