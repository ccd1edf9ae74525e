"""Estimates what a load's present limit saves and costs, against what the load would do without it.

The energy is the cards' alone. The host also runs for longer, and that is not counted.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from gpuco.learn.heat import IDLE_PCT
from gpuco.learn.thermal import ASSUMED_AMBIENT_C
from gpuco.model.profile import LimitCause
from gpuco.schedule.estimator import Estimator
from gpuco.schedule.power.loads import THROTTLED_CLOCK, Load
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

SAME_LIMIT = 0.98


def estimate(
    node: Node, estimator: Estimator, load: Load, wanted_w: Mapping[str, float], allowed_w: Mapping[str, float]
) -> None:
    """Set each card's `cause`, `speed` and `unlimited_w`, from the limits before the budget and after it."""
    if not (cause := _cause(load, wanted_w, allowed_w)):
        return
    samples, search = [card.sample for card in load.cards if card.sample], load.cards[0].power.search
    power_w = max(1.0, sum(sample.power_w or 0.0 for sample in samples))
    # A reference that heat or the budget held back is not what the job would do with no limit.
    if cause == "energy" and search and search.unlimited_w and not search.held_back_clock_mhz:
        unlimited_w, speed = search.unlimited_w, None
    else:
        is_hot = cause == "heat" or (cause == "energy" and any(card.power.ceiling.limit_w for card in load.cards))
        usual_clock = min(map(throttled_clock, load.cards)) if is_hot else 1.0
        clocks_mhz = (each.sm_clock_mhz for each in samples if (each.utilization_pct or 0.0) >= IDLE_PCT)
        unlimited_w = _cool_power_w(estimator, load) * usual_clock**2
        speed = load.speed_at_mhz(min(filter(None, clocks_mhz), default=None), usual_clock)
    unlimited_w = max(unlimited_w, power_w)
    for card in load.cards:
        card.power.cause, card.power.unlimited_w = cause, load.split(unlimited_w)[card.info.uuid]
        is_for_ceiling = cause == "heat" and node.policy.cooldown.ceiling_c  # whose cost is counted apart
        if not is_for_ceiling and (cause == "energy" or _has_shown_free_clock(load.cards[0])):
            card.power.speed = speed or load.speed_at(power_w / unlimited_w)


def throttled_clock(card: Card) -> float:
    """Estimate the share of its cool clock that a card would keep by itself, which gpuco now holds back for heat."""
    sample, baseline = card.sample, card.heat.baseline
    if not (
        sample and sample.sm_clock_mhz and sample.temperature_c and sample.hard_limit_c and baseline.cool_clock_mhz
    ):
        return THROTTLED_CLOCK
    # It would go no further than its hard limit. Its rise follows its power, which follows the square of the clock.
    resting_c = baseline.resting_c or ASSUMED_AMBIENT_C
    room = max(1.0, (sample.hard_limit_c - resting_c) / max(1.0, sample.temperature_c - resting_c))
    return min(THROTTLED_CLOCK, sample.sm_clock_mhz / baseline.cool_clock_mhz * math.sqrt(room))


def _has_shown_free_clock(card: Card) -> bool:
    """A power limit leaves the clock free while a job sets up. A lock hides it for as long as it lasts."""
    return not card.info.is_limited_by_clock or card.heat.baseline.cool_clock_mhz is not None


def _cause(load: Load, wanted_w: Mapping[str, float], allowed_w: Mapping[str, float]) -> LimitCause | None:
    if not (limited := [card for card in load.cards if card.is_limited]):
        return None
    if any(allowed_w[card.info.uuid] < SAME_LIMIT * wanted_w[card.info.uuid] for card in limited):
        return "budget"
    if any(SAME_LIMIT * (card.power.ceiling.limit_w or math.inf) <= wanted_w[card.info.uuid] for card in limited):
        return "heat"
    search = load.cards[0].power.search
    return "energy" if search and search.limit_w else None


def _cool_power_w(estimator: Estimator, load: Load) -> float:
    """Past the cliff the clock overstates the demand, so a lone job's measured power is the better figure."""
    measured_w = estimator.behaviour(load.attempts[0]).power_w if len(load.attempts) == 1 else None
    return min(load.demand_w, len(load.cards) * (measured_w or math.inf))
