"""Whether a preemptible job should make way for one that is more urgent, or much shorter."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.model.job import Job
from gpuco.model.reason import Reason
from gpuco.schedule import availability as admit
from gpuco.schedule.cycle import ranked_candidates
from gpuco.schedule.host import Host
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.rules import order as rank
from gpuco.schedule.rules import sharing as share
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Attempt, Node

MUCH_SHORTER = 3.0
PAUSE_COST_S = 2.0
LEAST_RESTART_S = 30.0  # to save, and again to load
JOBS_CONSIDERED = 4


@dataclass(frozen=True)
class Preemption:
    victim: Attempt
    job: Job
    card: Card
    saved_s: float


def find(node: Node) -> Preemption | None:
    """Call it when nothing else can start."""
    running = node.running.values()
    if not node.policy.order.preempt or not node.backlog.jobs or any(attempt.checkpointing for attempt in running):
        return None
    victims = [(attempt, card) for attempt in running if (card := _yieldable_card(node, attempt))]
    lanes = [lane for lane in node.backlog.lanes.values() if lane.head.request.gpus == 1] if victims else []
    lanes = [lane for lane in lanes if not quota.over_limit(node, lane.head)]
    jobs = sorted(ranked_candidates(node, lanes), key=lambda job: -job.request.priority)
    for job in jobs[:JOBS_CONSIDERED]:
        options = [option for victim, card in victims if (option := _weigh(node, job, victim, card))]
        if options:
            return max(options, key=lambda option: (-option.victim.job.request.priority, option.saved_s))
    return None


def can_pause(attempt: Attempt, card: Card) -> bool:
    """A multi-GPU job's collectives would time out, and work that cannot be traced would not stop.

    A shell in a terminal would take the pause for Ctrl-Z.
    """
    is_seen = attempt.meter.seen and card.occupancy.is_traced
    return len(attempt.gpus) == 1 and is_seen and not (attempt.stopping or attempt.job.request.attached)


def _yieldable_card(node: Node, attempt: Attempt) -> Card | None:
    cards = node.cards_of(attempt) if attempt.job.request.preemptible and attempt.launched else []
    if (
        len(cards) != 1
        or len(attempt.gpus) != 1
        or cards[0].job_ids != [attempt.job.id]
        or attempt.paused
        or attempt.stopping
    ):
        return None
    return None if admit.obstacle(node, cards[0], beside_jobs=True) else cards[0]


def _weigh(node: Node, job: Job, victim: Attempt, card: Card) -> Preemption | None:
    need = admit.need_of(node, job)
    cards = admit.attainable(node, job, need)
    if not any(card is other for other in cards) or not _can_make_room(node, job, victim, card):
        return None
    wait_s = min(max((node.left(tenant).seconds for tenant in node.tenants(other)), default=0.0) for other in cards)
    duration, left = node.expect(job).duration, node.left(victim)
    restart_s = 2 * max(LEAST_RESTART_S, node.behaviour(victim).setup_s or 0.0)
    cost_s = restart_s if victim.job.request.checkpoint_signal else PAUSE_COST_S
    if job.request.priority != victim.job.request.priority:
        worthwhile = job.request.priority > victim.job.request.priority and wait_s > cost_s
        return Preemption(victim, job, card, wait_s) if worthwhile else None
    saved_s = wait_s - duration.mean_s - cost_s
    much_shorter = duration.is_evidence and MUCH_SHORTER * duration.mean_s <= left.seconds
    # The victim ages too, so a stream of short jobs cannot keep it waiting for ever.
    if saved_s > 0 and much_shorter and rank.rank(node, job) < rank.rank(node, victim.job, left.seconds):
        return Preemption(victim, job, card, saved_s)
    return None


def _can_make_room(node: Node, job: Job, victim: Attempt, card: Card) -> bool:
    if victim.job.request.checkpoint_signal:
        return not Host(node, without=victim).shortage(job)
    if not can_pause(victim, card) or card.info.exclusive_process or Host(node).shortage(job):
        return False
    if not quota.may_share(node, job, victim.job):
        return False
    # A paused job keeps its memory, and runs again if the agent dies.
    held, claim = share.claim_mib(node, victim.job, card, victim), share.claim_mib(node, job, card)
    held_mib = (
        (victim.meter.peak_mib or 0) * (1 + node.config.sharing.long_margin) if isinstance(held, Reason) else held
    )
    if isinstance(claim, Reason) or not held_mib or victim.job.request.exclusive:
        return False
    return claim + held_mib + card.occupancy.foreign_mib <= (card.info.capacity_mib or 0)
