"""Which of the free cards a job gets. Each rule narrows the choice that the one before it left."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuco.learn.kinds import Estimate
from gpuco.model import gpu
from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Attempt, Node, is_hot, power_on

HOT_NEIGHBOUR_C = 5.0  # the headroom that a hot card in the next slot is taken to cost
EQUAL_WITHIN_C = 3.0
EQUAL_WITHIN_SPEED = 0.1
LEAST_CONTENTION = 0.1

Group = tuple[Card, ...]


@dataclass(frozen=True)
class Placement:
    cards: Group
    why: tuple[Reason, ...]


class Surroundings:
    """What runs and waits, worked out at most once for each decision."""

    def __init__(self, node: Node, waiting: Sequence[Job]) -> None:
        self._node, self._waiting = node, waiting

    @functools.cached_property
    def memory_intensive(self) -> Sequence[Attempt]:
        """None on a node that has shown that its cards do not slow each other."""
        node = self._node
        return node.memory_intensive() if node.knowledge.slowdowns.contention >= LEAST_CONTENTION else ()

    @functools.cached_property
    def hot_indices(self) -> frozenset[int]:
        node = self._node
        hot = {card.info.index for card in node.cards.values() if card.heat.throttled}
        for attempt in node.running.values():
            # A job not yet measured may well be hot, and keeping away from it costs nothing.
            behaviour = node.behaviour(attempt)
            hot |= {card.info.index for card in node.cards_of(attempt) if is_hot(behaviour, card) is not False}
        return frozenset(hot)

    @functools.cached_property
    def hot_job_waits(self) -> bool:
        return any(is_hot(self._node.expect(job), card) for job in self._waiting for card in self._node.cards.values())

    def hot_neighbours(self, card: Card) -> int:
        return len(self.hot_indices & {card.info.index - 1, card.info.index + 1})


def place(node: Node, job: Job, estimate: Estimate, free: Sequence[Card], around: Surroundings) -> Placement:
    """`free` holds at least as many cards as the job needs, in the order that equal ones are taken."""
    count, rules = job.request.gpus, node.policy.place
    if count == 0:
        return Placement((), (because("no_gpu"),))
    if len(free) == count:
        return Placement(tuple(free), (because("asked_for" if len(job.request.on) == count else "only_choice"),))
    choice = _Choice(_groups(free, count, around) if rules.by_topology or rules.by_heat else [tuple(free[:count])])
    why = []
    if rules.by_speed and choice.keep_best(lambda group: min(map(node.speed_of, group)), EQUAL_WITHIN_SPEED):
        why.append(because("fastest"))
    if rules.strategy == "pack" and choice.keep_best(lambda group: -_openness(group, free)):
        why.append(because("packed"))
    if rules.by_topology and count > 1 and choice.keep_best(lambda group: -_spread(group)):
        why.append(because("closest_cards"))
    if rules.by_topology and estimate.verdict.job_class == "memory":
        rivals = [card for attempt in around.memory_intensive for card in node.cards_of(attempt)]
        if rivals and choice.keep_best(lambda group: min(distance(a, b) for a in group for b in rivals)):
            why.append(because("away_from_memory", rivals=[attempt.job.id for attempt in around.memory_intensive]))
    if rules.by_heat:
        why += _narrow_by_heat(choice, estimate, around)
    return Placement(choice.groups[0], tuple(why) or (because("first_of_equals"),))


def distance(one: Card, other: Card) -> int:
    if one.info.mig_parent and one.info.mig_parent == other.info.mig_parent:
        return gpu.SAME_BOARD
    if other.info.uuid in one.info.distances:
        return one.info.distances[other.info.uuid]
    same_node = one.info.numa_node is not None and one.info.numa_node == other.info.numa_node
    return gpu.NUMA_NODE if same_node else gpu.WHOLE_SYSTEM


class _Choice:
    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups

    def keep_best(self, merit: Callable[[Group], float], within: float = 0.0) -> bool:
        """True if that ruled any group out."""
        merits = [merit(group) for group in self.groups]
        least = max(merits) - within
        self.groups = [group for group, value in zip(self.groups, merits, strict=True) if value >= least]
        return len(self.groups) < len(merits)


def _narrow_by_heat(choice: _Choice, estimate: Estimate, around: Surroundings) -> list[Reason]:
    cards = [card for group in choice.groups for card in group]
    hot = any(is_hot(estimate, card) is not False for card in cards)
    headrooms_c = {
        card.info.uuid: card.throttle_c - forecast_c
        for card in cards
        if (forecast_c := card.forecast_c(power_on(estimate, card), estimate.run_s)) is not None
    }
    # A forecast cannot be compared with another card's present headroom.
    by_forecast = hot and all(card.info.uuid in headrooms_c for card in cards)

    def least_room_c(group: Group) -> float:
        return min(room_c(card, around, headrooms_c[card.info.uuid] if by_forecast else None) for card in group)

    if hot and choice.keep_best(least_room_c, EQUAL_WITHIN_C):
        tightest = min(choice.groups[0], key=lambda card: least_room_c((card,)))
        if by_forecast:
            return [because("best_forecast", headroom_c=headrooms_c[tightest.info.uuid])]
        return [because("most_headroom", headroom_c=tightest.headroom_c, hot=around.hot_neighbours(tightest))]
    if not hot and around.hot_job_waits and choice.keep_best(lambda group: -least_room_c(group), EQUAL_WITHIN_C):
        return [because("spares_cool_card")]
    return []


def room_c(card: Card, around: Surroundings, forecast_c: float | None = None) -> float:
    own_c = (card.headroom_c or 0.0) if forecast_c is None else forecast_c
    return own_c - HOT_NEIGHBOUR_C * around.hot_neighbours(card)


def _groups(free: Sequence[Card], count: int, around: Surroundings) -> list[Group]:
    """Each free card with its nearest companions, the cooler of equally near ones first."""
    if count == 1:
        return [(card,) for card in free]
    groups = []
    for seed in free:
        others = [card for card in free if card is not seed]
        others.sort(key=lambda card: (distance(seed, card), -(room_c(card, around) // EQUAL_WITHIN_C)))
        groups.append((seed, *others[: count - 1]))
    return groups


def _openness(group: Group, free: Sequence[Card]) -> float:
    """How much the choice breaks into what bigger jobs will need: large cards, and free cards close together."""
    near = sum(distance(card, other) < gpu.NUMA_NODE for card in group for other in free if other is not card)
    return near + sum(card.info.capacity_mib or 0 for card in group) / 1024


def _spread(group: Group) -> int:
    return sum(distance(one, other) for one, other in itertools.combinations(group, 2))
