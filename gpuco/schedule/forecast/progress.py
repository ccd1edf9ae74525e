"""A quick model of the node's future, by the learned times, slowdowns and heat. It serves the plan and the search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuco.learn.kinds import Estimate
from gpuco.learn.slowdown import Demand
from gpuco.model.job import Job
from gpuco.schedule import availability as admit
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.rules import sharing as share
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Attempt, Node, demand_of, is_hot

WINDOW = 12  # waiting jobs that each step looks at
SLOWEST_THROTTLED = 0.5


@dataclass(frozen=True, eq=False)
class Task:
    job: Job
    work_s: float
    demand: Demand
    claim_mib: float  # infinite for a job that does not share
    suited: tuple[int, ...]  # cards, by their position
    hot: bool
    paused_for: int | None  # it gets no work done until that job ends


Move = tuple[Task, tuple[int, ...]]


class Model:
    """What does not change from one imagined future to another."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.cards = [card for card in node.cards.values() if card.job_ids or not admit.out_of_reach(node, card)]
        self.positions = {card.info.uuid: position for position, card in enumerate(self.cards)}
        self.speeds = [node.speed_of(card) for card in self.cards]
        self.throttled_speeds = [throttled_speed(card) for card in self.cards]
        self.capacities_mib = [(card.info.capacity_mib or 0) - card.occupancy.resident_mib for card in self.cards]
        self.contention = node.knowledge.slowdowns.contention
        self._suited: dict[object, tuple[int, ...]] = {}
        self._shared_speeds: dict[tuple[Demand, ...], list[float]] = {}

    def waiting(self, job: Job) -> Task:
        estimate = self.node.expect(job)
        need = admit.need_of(self.node, job)
        key = (job.request.on, job.request.gpus, need)
        if key not in self._suited:
            cards = admit.attainable(self.node, job, need)
            self._suited[key] = tuple(
                sorted((self.positions[c.info.uuid] for c in cards), key=lambda at: -self.speeds[at])
            )
        return self._task(job, estimate, estimate.duration.seconds, self._suited[key], None)

    def running(self, attempt: Attempt) -> Move:
        cards = tuple(self.positions[uuid] for uuid in attempt.gpus if uuid in self.positions)
        left_s = self.node.left(attempt).seconds
        if attempt.checkpointing:
            left_s = min(left_s, self.node.config.jobs.checkpoint_s)
        return self._task(attempt.job, self.node.behaviour(attempt), left_s, cards, attempt), cards

    def shared_speeds(self, demands: tuple[Demand, ...]) -> list[float]:
        if demands not in self._shared_speeds:
            self._shared_speeds[demands] = self.node.knowledge.slowdowns.on_one_card(demands)
        return self._shared_speeds[demands]

    def _task(
        self, job: Job, estimate: Estimate, work_s: float, suited: tuple[int, ...], attempt: Attempt | None
    ) -> Task:
        card = self.cards[suited[0]] if suited else None
        claim = share.claim_mib(self.node, job, card, attempt) if card and share.is_allowed(self.node) else None
        hot = bool(card and is_hot(estimate, card))
        claim_mib, paused_for = claim if isinstance(claim, int) else math.inf, attempt.paused_for if attempt else None
        return Task(job, work_s, demand_of(job, estimate), claim_mib, suited, hot, paused_for)


class Future:
    def __init__(self, model: Model, waiting: Sequence[Task]) -> None:
        self.model = model
        self.now_s = 0.0
        self.waiting = list(waiting)
        self.left_s: dict[Task, float] = {}
        self.places: dict[Task, tuple[int, ...]] = {}
        self.starts_s: dict[Task, float] = {}
        self.ends_s: dict[Task, float] = {}
        self.tenants: list[tuple[Task, ...]] = [()] * len(model.cards)
        self.warm = [card.is_warm(model.node.now) for card in model.cards]
        self._own_speeds: dict[Task, float] = {}

    def copy(self) -> Future:
        twin = Future.__new__(Future)
        vars(twin).update(
            {name: value.copy() if isinstance(value, (list, dict)) else value for name, value in vars(self).items()}
        )
        return twin

    def start(self, move: Move) -> None:
        task, cards = move
        if task in self.waiting:
            self.waiting.remove(task)
        self.left_s[task], self.places[task], self.starts_s[task] = task.work_s, cards, self.now_s
        # On a cool card, a hot job runs at full speed for a while.
        heat = [self.model.throttled_speeds[at] ** (1.0 if self.warm[at] else 0.5) if task.hot else 1.0 for at in cards]
        self._own_speeds[task] = min(
            (self.model.speeds[at] * h for at, h in zip(cards, heat, strict=True)), default=1.0
        )
        for at in cards:
            self.tenants[at] += (task,)

    def moves(self) -> Iterator[Move]:
        """What could start now, in the order of the plain rules."""
        node = self.model.node
        if node.policy.order.one_at_a_time and self.left_s:
            return
        free = {at for at, tenants in enumerate(self.tenants) if not tenants}
        rooms = [
            (at, room_mib)
            for at, tenants in enumerate(self.tenants)
            if tenants and (room_mib := self.model.capacities_mib[at] - sum(task.claim_mib for task in tenants)) > 0
        ]
        running = [task.job for task in self.left_s]
        allowed = (task for task in self.waiting if not quota.over_limit(node, task.job, running))
        for position, task in enumerate(itertools.islice(allowed, WINDOW)):
            count = task.job.request.gpus
            cards = [at for at in task.suited if at in free] if free else []
            if len(cards) >= count and (count or sum(not self.places[other] for other in self.left_s) < node.cpu_slots):
                yield task, tuple(cards[:count])
            elif count > 1 and position == 0 and len(task.suited) >= count:
                free -= set(cards)  # reserved
            else:
                gains = [(self._gain(task, at), at) for at, mib in rooms if task.claim_mib <= mib and at in task.suited]
                if gains and max(gains)[0] >= node.policy.share.least_gain:
                    yield task, (max(gains)[1],)

    def advance(self) -> bool:
        """To the next end of a job. False if none runs."""
        if not self.left_s:
            return False
        unfinished = {task.job.id for task in self.left_s}
        speeds = {task: 1.0 for task in self.left_s if task.paused_for not in unfinished}
        model, total = self.model, sum(task.demand.pressure for task in speeds)
        for tenants in filter(None, ([task for task in all_on if task in speeds] for all_on in self.tenants)):
            elsewhere = model.contention * (total - sum(task.demand.pressure for task in tenants))
            shared = model.shared_speeds(tuple(task.demand for task in tenants)) if len(tenants) > 1 else (1.0,)
            for task, speed in zip(tenants, shared, strict=True):
                speeds[task] = speed * self._own_speeds[task] / (1 + task.demand.pressure * elsewhere)
        first = min(speeds, key=lambda task: self.left_s[task] / speeds[task])
        step_s = self.left_s[first] / speeds[first]
        self.now_s += step_s
        self.left_s = {
            task: left_s - step_s * speeds.get(task, 0.0) for task, left_s in self.left_s.items() if task is not first
        }
        self.ends_s[first] = self.now_s
        for at in self.places[first]:
            self.tenants[at], self.warm[at] = tuple(task for task in self.tenants[at] if task is not first), first.hot
        return True

    def run_out(self) -> None:
        while True:
            while move := next(self.moves(), None):
                self.start(move)
            if not self.advance():
                return

    def _gain(self, task: Task, at: int) -> float:
        model, tenants = self.model, self.tenants[at]
        if not quota.may_share(model.node, task.job, tenants[0].job):
            return 0.0
        if task.job.request.fraction and all(other.job.request.fraction for other in tenants):
            return 1.0
        if len(tenants) >= model.node.policy.share.most_jobs:
            return 0.0
        demands = tuple(other.demand for other in tenants)
        return sum(model.shared_speeds((*demands, task.demand))) - sum(model.shared_speeds(demands))


def present(model: Model, waiting: Sequence[Task]) -> Future:
    future = Future(model, waiting)
    for attempt in model.node.running.values():
        future.start(model.running(attempt))
    return future


def throttled_speed(card: Card) -> float:
    baseline = card.heat.baseline
    if baseline.throttled_clock_mhz and baseline.cool_clock_mhz:
        return min(1.0, max(SLOWEST_THROTTLED, baseline.throttled_clock_mhz / baseline.cool_clock_mhz))
    return 1.0
