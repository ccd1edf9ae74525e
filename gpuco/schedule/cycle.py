"""Which waiting job goes next: priority first, then any that is overdue, then the shortest for its age."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.model.units import ESTIMATE_SOURCES
from gpuco.schedule import availability as admit
from gpuco.schedule.forecast import plan
from gpuco.schedule.options import Choice, Options
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.rules import order as rank
from gpuco.schedule.state.backlog import Lane
from gpuco.schedule.state.fair_share import OWED
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node


class Decision:
    """One look at the queue. It finds at most one start, and leaves the reservations and rests behind it."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.options = Options(node)

    def choose(self) -> Choice | None:
        node = self.node
        if node.policy.order.one_at_a_time and node.running:
            return None
        lanes = [
            lane
            for lane in node.backlog.lanes.values()
            if self.options.has_room_for(lane.head) and not quota.over_limit(node, lane.head)
        ]
        lanes.sort(key=lambda lane: (rank.level(node, lane.head), lane.head.id))
        if choice := self._first_overdue([lane for lane in lanes if 0 < lane.overtakes >= node.max_overtakes]):
            return choice
        for _, group in itertools.groupby(lanes, key=lambda lane: rank.level(node, lane.head)):
            level = list(group)
            overdue = [lane for lane in level if self._is_overdue(lane)]
            if choice := self._first_overdue(overdue) or self._best_of(level):
                return choice
            if level[-1] is not lanes[-1]:
                for lane in level:
                    self.options.reserve(lane.head, firmly=True)
        return None

    def _is_overdue(self, lane: Lane) -> bool:
        """A job of several cards would seldom find them free by chance. But a long one can wait its own length."""
        node, head, rules = self.node, lane.head, self.node.policy.order
        if head.request.gpus > 1 and lane.overtakes >= rules.max_multi_gpu_overtakes:
            return node.now - head.submitted_at >= (node.expect(head).run_s or 0.0) * head.request.gpus
        return lane.overtakes >= node.max_overtakes

    def _first_overdue(self, lanes: Sequence[Lane]) -> Choice | None:
        for lane in sorted(lanes, key=lambda lane: lane.head.id):
            if choice := self.options.consider(lane.head):
                why = because("overdue", times=lane.overtakes) if lane.overtakes else because("oldest")
                return replace(choice, why=(why, *choice.why))
            self.options.reserve(lane.head, firmly=True)
        return None

    def _best_of(self, level: Sequence[Lane]) -> Choice | None:
        node, options = self.node, self.options
        jobs = ranked_candidates(node, level)
        options.waiting = jobs
        first = options.consider(jobs[0])
        if node.policy.order.reserve and not first and jobs[0].id not in options.held_by_rest:
            options.reserve(jobs[0], firmly=False)
        choices = [choice for choice in (first, *map(options.consider, jobs[1:])) if choice]
        if not choices:
            return None
        by_cost = sorted(choices, key=lambda choice: (choice.cost, choice.job.id))
        best, why = by_cost[0], None
        rivals = by_cost[: plan.BRANCHES]
        if (
            len(rivals) > 1
            and not best.job.request.rank_s
            and all(choice.estimate.run_s and choice.placement.cards for choice in rivals)
        ):
            moves = [(choice.job, [card.info.uuid for card in choice.placement.cards]) for choice in rivals]
            number, saved_s = plan.look_ahead(node, moves)
            if number:
                best, why = rivals[number], because("looked_ahead", saved_s=saved_s, job=best.job.id)
        return replace(best, why=(why or self._why_chosen(best, choices, jobs), *best.why))

    def _why_its_user(self, job: Job) -> Reason | None:
        node, standing = self.node, self.node.standing(job.kind.user)
        heads = (lane.head for lane in node.backlog.lanes.values() if lane.priority == job.request.priority)
        if not any(head.id < job.id and node.standing(head.kind.user) > standing for head in heads):
            return because("users_turn", times=node.shares.passed_over[job.kind.user]) if standing == OWED else None
        return because("fair_share")

    def _why_chosen(self, best: Choice, choices: Sequence[Choice], jobs: Sequence[Job]) -> Reason:
        node, job = self.node, best.job
        if node.has_users and (turn := self._why_its_user(job)):
            return turn
        if job.request.fronted_at:
            return because("fronted")
        if rank.would_teach(node, job) and any(other.id < job.id for other in jobs):
            return because("try_unknown", others=rank.siblings(node, job))
        if best is not (first := choices[0]):
            code = max(
                first.factors | best.factors, key=lambda c: first.factors.get(c, 1) / best.factors.get(c, 1), default=""
            )
            if code == "avoids_contention":
                rivals = [attempt.job.id for attempt in node.memory_intensive() or node.running.values()]
                return because(code, job=first.job.id, rivals=rivals)
            return because(code or "oldest", job=first.job.id)
        if jobs[0].id != job.id and best.placement.cards:
            return because(
                "instead_of_idling" if jobs[0].id in self.options.held_by_rest else "others_blocked", job=jobs[0].id
            )
        if job.request.rank_s and len(jobs) > 1:
            return because("critical_path")
        if any(other.id < job.id for other in jobs):
            if node.policy.order.rank_by == "queue_length":
                return because("longest_queue")
            duration = best.estimate.duration
            return because("shortest", run_s=duration.seconds, source=ESTIMATE_SOURCES[duration.source])
        if any(lane.priority < job.request.priority and lane.head.id < job.id for lane in node.backlog.lanes.values()):
            return because("priority", priority=job.request.priority)
        return because("oldest")


def ranked_candidates(node: Node, lanes: Sequence[Lane]) -> list[Job]:
    front_rank = functools.partial(rank.front_rank, node)
    return sorted(
        (job for lane in lanes for job in lane.candidates(front_rank)), key=lambda job: (front_rank(job)[0], job.id)
    )


def count_overtakes(node: Node, started: Job, cards: Sequence[Card]) -> None:
    """A start overtakes each older head of a lane that could have used what it takes."""
    passed_over = set()
    for lane in node.backlog.lanes.values():
        head = lane.head
        same_cards = head.request.gpus and any(not admit.unsuited(card, head.request) for card in cards)
        same_slots = not head.request.gpus and not cards
        same_host = head.request.cpus or head.request.ram_mib
        competes = same_cards or same_slots or same_host or node.policy.order.one_at_a_time
        if competes and (node.has_users or head.id < started.id) and not quota.over_limit(node, head):
            lane.overtakes += head.id < started.id
            passed_over.add(head.kind.user)
    node.shares.passed_over.update(passed_over)
    del node.shares.passed_over[started.kind.user]
