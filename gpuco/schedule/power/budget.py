"""Divides the node's power budget among its cards, by what each load gains from a watt.

A limit holds a card's mean over a fraction of a second, so the budget stops no shorter spike. It does not count CPUs.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence

from gpuco.protocol.reasons import because
from gpuco.schedule.actions import Action, Note
from gpuco.schedule.estimator import Estimator
from gpuco.schedule.power import floors
from gpuco.schedule.power.loads import Load, least_limit_w
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

PORTION = 0.02  # of a load's demand, handed out at a time
DEMAND_MARGIN = 1.05
TOLERANCE, EXCESS_AFTER_S, EXCESS_ENDS_AFTER_S = 1.02, 10.0, 60.0
WORTH_CHANGING = 0.03  # of a card's limit


def within_budget(
    node: Node, estimator: Estimator, loads: Sequence[Load], wanted_w: Mapping[str, float]
) -> dict[str, float]:
    """Return a limit for each card of the loads, at most the wanted one, so that the node keeps to its budget."""
    least_w = {card.info.uuid: floors.least_draw_w(node, card) or 0.0 for load in loads for card in load.cards}
    most_w = {uuid: max(watts, wanted_w[uuid]) for uuid, watts in least_w.items()}
    limits_w = _shares_w(node, estimator, loads, least_w, most_w)
    for uuid in (uuid for uuid, watts in least_w.items() if limits_w[uuid] <= watts):
        # It draws that under any lower limit. At the lowest, it shows when it no longer does.
        limits_w[uuid] = (
            wanted_w[uuid] if wanted_w[uuid] <= least_w[uuid] else least_limit_w(node, node.cards[uuid]) or 0.0
        )
    return limits_w


def _shares_w(
    node: Node, estimator: Estimator, loads: Sequence[Load], least_w: Mapping[str, float], wanted_w: Mapping[str, float]
) -> dict[str, float]:
    """Return what each card may draw, from the least that it does to what is wanted."""
    awake = [load for load in loads if any(map(_is_awake, load.cards))]
    counted = [card for load in awake for card in load.cards]
    limits_w = dict(least_w)
    asleep = [node.cards[uuid] for uuid in limits_w.keys() - {card.info.uuid for card in counted}]
    fixed = (card for uuid, card in node.cards.items() if uuid not in limits_w)
    room_w = (node.config.power.budget_w or 0.0) - sum(map(floors.idle_w, asleep))
    room_w -= floors.total_w((card, _uncontrolled_draw_w(node, estimator, card)) for card in fixed)
    # Someone may start work on an idle card by hand, and gpuco sees that only at its next sample.
    room_w -= max((limits_w[card.info.uuid] - floors.idle_w(card) for card in asleep), default=0.0)
    spare_w = room_w - sum(limits_w[card.info.uuid] for card in counted)
    spare_w = _give_by_gain(awake, limits_w, wanted_w, spare_w)
    _give_evenly(counted, limits_w, wanted_w, spare_w)
    return limits_w | _steadied(counted, limits_w, least_w, wanted_w, room_w)


def watch(node: Node) -> Iterator[Action]:
    """Say so when the cards do draw more than the budget, as after it was lowered under running jobs."""
    budget_w = node.config.power.budget_w or math.inf
    draw_w = floors.total_w((card, (card.sample and card.sample.power_w) or 0.0) for card in node.cards.values())
    if draw_w <= (1.0 if node.budget_excess else TOLERANCE) * budget_w:
        node.under_budget_at = node.now
        if node.budget_excess and node.now - node.over_budget_at >= EXCESS_ENDS_AFTER_S:
            node.budget_excess = None
            yield Note(because("within_budget"))
        return
    node.over_budget_at, node.under_budget_at = node.now, min(node.now, node.under_budget_at)
    if not node.budget_excess and node.now - node.under_budget_at >= EXCESS_AFTER_S:
        node.budget_excess = because("budget_exceeded", draw_w=draw_w, budget_w=budget_w)
        yield Note(node.budget_excess)


def _is_awake(card: Card) -> bool:
    """Whether the card must count at its limit. One that draws more than when idle does, whatever the cause."""
    power_w = (card.sample and card.sample.power_w) or 0.0
    return bool(card.job_ids) or floors.has_outsider(card) or power_w > floors.idle_w(card)


def _uncontrolled_draw_w(node: Node, estimator: Estimator, card: Card) -> float:
    estimates = [estimator.behaviour(tenant) for tenant in node.tenants(card)]
    # Its demand is what it would draw with its own limit, which it does not get back while it is lost or refuses.
    demand_w = min(card.power.demand_w, floors.kept_limit_w(card) or math.inf)
    shown_w = card.sample.power_w if card.sample and not card.lost else None
    return max(demand_w, shown_w or 0.0, floors.floor_w(node, card, estimates))


def _give_by_gain(
    loads: Sequence[Load], limits_w: dict[str, float], wanted_w: Mapping[str, float], spare_w: float
) -> float:
    """Raise the limits, each time for the load whose jobs gain most speed from a watt. Return the watts left."""

    def next_portion(position: int, share: float) -> tuple[float, int, float, dict[str, float]] | None:
        load = loads[position]
        while share < DEMAND_MARGIN:
            share += PORTION
            raised_w = {
                uuid: min(limit_w, wanted_w[uuid])
                for uuid, limit_w in load.split(share * load.demand_w).items()
                if min(limit_w, wanted_w[uuid]) > limits_w[uuid]
            }
            if raised_w:
                gain = max(1, len(load.attempts)) * (load.speed_at(share) - load.speed_at(share - PORTION))
                return -gain / (PORTION * load.demand_w), position, share, raised_w
        return None

    queue = [portion for position in range(len(loads)) if (portion := next_portion(position, 0.0))]
    heapq.heapify(queue)
    while queue:
        _, position, share, raised_w = heapq.heappop(queue)
        if (cost_w := sum(limit_w - limits_w[uuid] for uuid, limit_w in raised_w.items())) <= spare_w:
            limits_w |= raised_w
            spare_w -= cost_w
            if portion := next_portion(position, share):
                heapq.heappush(queue, portion)
    return spare_w


def _give_evenly(
    cards: Sequence[Card], limits_w: dict[str, float], wanted_w: Mapping[str, float], spare_w: float
) -> None:
    """Hand out what nobody needs now, so that a job's power can grow without waiting for the next sample."""
    uuids = sorted((card.info.uuid for card in cards), key=lambda uuid: wanted_w[uuid] - limits_w[uuid])
    for position, uuid in enumerate(uuids):
        extra_w = max(0.0, min(wanted_w[uuid] - limits_w[uuid], spare_w / (len(uuids) - position)))
        limits_w[uuid] += extra_w
        spare_w -= extra_w


def _steadied(
    cards: Sequence[Card],
    limits_w: Mapping[str, float],
    least_w: Mapping[str, float],
    wanted_w: Mapping[str, float],
    room_w: float,
) -> dict[str, float]:
    """Keep the present limits if they are near enough. Raise one only by watts that no card's limit still allows."""
    present_w = {
        card.info.uuid: max(least_w[card.info.uuid], card.power.limit_w or card.power.usual_w or 0.0) for card in cards
    }
    is_near = all(
        abs(limits_w[uuid] - limit_w) <= WORTH_CHANGING * limit_w and limit_w <= wanted_w[uuid]
        for uuid, limit_w in present_w.items()
    )
    if is_near and sum(present_w.values()) <= room_w:
        return present_w
    free_w = room_w - sum(max(present_w[card.info.uuid], _allowed_w(card)) for card in cards)
    steadied_w = {}
    for uuid, limit_w in present_w.items():
        steadied_w[uuid] = min(limits_w[uuid], limit_w + max(0.0, free_w))
        free_w -= max(0.0, steadied_w[uuid] - limit_w)
    return steadied_w


def _allowed_w(card: Card) -> float:
    """A locked clock takes a few samples to bring the draw down to its limit."""
    draw_w = card.sample.power_w if card.sample and card.info.is_limited_by_clock else None
    return max(card.power.reported_w or 0.0, draw_w or 0.0)
