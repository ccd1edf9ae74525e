"""Which waiting job goes next: priority first, then any that is overdue, then the best fit, then the oldest."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuco.learn.kinds import Estimate
from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule import admit
from gpuco.schedule.backlog import Lane
from gpuco.schedule.card import Card, Rest
from gpuco.schedule.cool import rest_before
from gpuco.schedule.node import Node, is_hot
from gpuco.schedule.place import Placement, Surroundings, place

# What speaks for starting a job now. Only the ranking matters: knowledge, then contention, then heat.
TRY_UNKNOWN = 4.0
BESIDE_MEMORY_JOB = -3.0  # for each one that runs
HOT_ON_WARM_CARD = -2.0
MEMORY_JOB_ALONE = 1.5  # or they would pile up at the end, with nothing left to separate them
HOT_ON_COOLED_CARD = 1.0  # or the cool jobs would be used up before they are needed
UNKNOWN_ON_WARM_CARD = -1.0


@dataclass(frozen=True)
class Choice:
    job: Job
    estimate: Estimate
    placement: Placement
    merits: dict[str, float]  # by the code of the reason that a lead in it gives
    why: tuple[Reason, ...] = ()


class Decision:
    """One look at the queue. It finds at most one start, and leaves the reservations and rests behind it."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.rests: dict[str, Rest] = {}  # by UUID: those that keep some job waiting
        self.reserved: dict[str, Job] = {}
        self._free = [card for card in node.cards.values() if not admit.obstacle(node, card)]
        self._cpu_slot_free = sum(not attempt.gpus for attempt in node.running.values()) < node.cpu_slots
        self._held_by_rest: set[int] = set()

    def choose(self) -> Choice | None:
        node, rules = self.node, self.node.policy.order
        if rules.one_at_a_time and node.running:
            return None
        lanes = [lane for lane in node.backlog.lanes.values() if self._has_room_for(lane.head)]
        if not lanes:
            return None
        lanes.sort(key=lambda lane: (-lane.priority, lane.head.id))
        self._around = Surroundings.of(node, [node.expect(job) for lane in lanes[:8] for job in lane.candidates()])
        outranked = [lane for lane in lanes if 0 < lane.priority_overtakes >= rules.max_priority_overtakes]
        if choice := self._first_overdue(outranked):
            return choice
        for _, group in itertools.groupby(lanes, key=lambda lane: lane.priority):
            level = list(group)
            overdue = [lane for lane in level if self._is_overdue(lane)]
            if choice := self._first_overdue(overdue) or self._best_of(level):
                return choice
            if level[-1] is not lanes[-1]:
                for lane in level:
                    self._reserve(lane.head)
        return None

    def _has_room_for(self, job: Job) -> bool:
        return bool(self._free) if job.request.gpus else self._cpu_slot_free

    def _is_overdue(self, lane: Lane) -> bool:
        rules = self.node.policy.order
        if lane.overtakes >= rules.max_overtakes:
            return True
        since = lane.first_overtaken_at
        return since is not None and 0 < rules.patience_s <= self.node.now - since

    def _first_overdue(self, lanes: Sequence[Lane]) -> Choice | None:
        for lane in sorted(lanes, key=lambda lane: lane.head.id):
            if choice := self._consider(lane.head):
                times = lane.overtakes + lane.priority_overtakes
                return replace(choice, why=(because("overdue", times=times) if times else because("oldest"),))
            self._reserve(lane.head)
        return None

    def _best_of(self, level: Sequence[Lane]) -> Choice | None:
        jobs = sorted((job for lane in level for job in lane.candidates()), key=lambda job: job.id)
        choices = [choice for job in jobs if (choice := self._consider(job))]
        if not choices:
            return None
        best = max(choices, key=lambda choice: sum(choice.merits.values()))
        return replace(best, why=(self._why_chosen(best, choices[0], jobs[0]),))

    def _consider(self, job: Job) -> Choice | None:
        node = self.node
        if node.policy.order.one_at_a_time and any(other.id != job.id for other in self.reserved.values()):
            return None
        estimate, need = node.expect(job), admit.need_of(node, job)
        fitting = [
            card
            for card in self._free
            if job.request.gpus
            and self.reserved.get(card.info.uuid, job).id == job.id
            and not admit.unsuited(card, job.request)
            and not admit.short_of_memory(card, need)
        ]
        if len(fitting) < job.request.gpus:
            return None
        rests = {card.info.uuid: rest for card in fitting if (rest := rest_before(node, card, estimate))}
        ready = [card for card in fitting if card.info.uuid not in rests]
        if len(ready) < job.request.gpus:
            self.rests = rests | self.rests
            self._held_by_rest.add(job.id)
            return None
        placement = place(node, job, estimate, ready, self._around)
        return Choice(job, estimate, placement, self._merits(job, estimate, placement.cards))

    def _reserve(self, job: Job) -> None:
        """Keep cards for a job that cannot start yet, unless waiting would not get it enough of them."""
        if any(holder.id == job.id for holder in self.reserved.values()):
            return
        cards = admit.attainable(self.node, job, admit.need_of(self.node, job))
        if len(cards) >= job.request.gpus:
            cards = [card for card in cards if card.info.uuid not in self.reserved]
            cards.sort(key=lambda card: (bool(card.job_ids), card.busy_since))
            self.reserved |= {card.info.uuid: job for card in cards[: job.request.gpus]}

    def _merits(self, job: Job, estimate: Estimate, cards: Sequence[Card]) -> dict[str, float]:
        node, rules = self.node, self.node.policy.order
        merits: dict[str, float] = {}
        if not cards:
            return merits
        if rules.try_unknown_early and estimate.verdict.job_class == "unknown" and self._would_teach(job):
            merits["try_unknown"] = TRY_UNKNOWN
        if rules.separate_memory_jobs and estimate.verdict.job_class == "memory" and len(node.cards) > len(cards):
            if rivals := self._around.memory_intensive:
                merits["avoids_contention"] = BESIDE_MEMORY_JOB * len(rivals)
            else:
                merits["memory_turn"] = MEMORY_JOB_ALONE
        if rules.interleave:
            hot = is_hot(estimate, cards[0])
            if any(card.is_warm(node.now) for card in cards):
                merits["cool_after_hot"] = {True: HOT_ON_WARM_CARD, None: UNKNOWN_ON_WARM_CARD, False: 0.0}[hot]
            elif hot and any(card.throttles for card in cards):
                merits["hot_after_cool"] = HOT_ON_COOLED_CARD
        return merits

    def _would_teach(self, job: Job) -> bool:
        node = self.node
        tried = node.knowledge.runs_of(job.kind) or any(a.job.kind == job.kind for a in node.running.values())
        return not tried and self._siblings(job) > 0

    def _siblings(self, job: Job) -> int:
        return len(self.node.backlog.lane_of(job).by_kind[job.kind]) - 1

    def _why_chosen(self, best: Choice, oldest_ready: Choice, oldest: Job) -> Reason:
        if best is not oldest_ready:
            leads = {
                code: best.merits.get(code, 0.0) - oldest_ready.merits.get(code, 0.0)
                for code in best.merits | oldest_ready.merits
            }
            match code := max(leads, key=leads.__getitem__):
                case "try_unknown":
                    return because(code, others=self._siblings(best.job))
                case "avoids_contention":
                    rivals = [attempt.job.id for attempt in self._around.memory_intensive]
                    return because(code, job=oldest_ready.job.id, rivals=rivals)
            return because(code)
        if oldest.id != best.job.id and best.placement.cards:
            return because("instead_of_idling" if oldest.id in self._held_by_rest else "others_blocked", job=oldest.id)
        priority = best.job.request.priority
        if any(lane.priority < priority and lane.head.id < best.job.id for lane in self.node.backlog.lanes.values()):
            return because("priority", priority=priority)
        return because("oldest")


def count_overtakes(node: Node, started: Job, cards: Sequence[Card]) -> None:
    """A start overtakes each older head of a lane that could have used what it takes."""
    for lane in node.backlog.lanes.values():
        head = lane.head
        same_cards = head.request.gpus and any(not admit.unsuited(card, head.request) for card in cards)
        same_slots = not head.request.gpus and not cards
        if head.id < started.id and (same_cards or same_slots or node.policy.order.one_at_a_time):
            lane.overtake(started, node.now)
