"""Raises an alert, once, when a card's cooling fails or has become worse, and withdraws it when that is over.

NVML reports the speed that a fan is told to have. So a fan that is blocked shows as heat, and not as a stopped fan.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import replace

from gpuco.common.units import DAY_S
from gpuco.learn import heat_drift
from gpuco.learn.cross_heating import BLOCK_S, Block
from gpuco.learn.heat import LOADED_PCT
from gpuco.learn.heat_drift import Conditions, Excess
from gpuco.model.gpu import FAN_NEEDED_WITHIN_C
from gpuco.protocol.reasons import COOLING_ALERTS, Reason, because
from gpuco.schedule.actions import Action, Note
from gpuco.schedule.monitor.alerts import raise_alert, withdraw_alert
from gpuco.schedule.state.cooling import CoolingEvidence
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

HARD_THROTTLE_CLOCK = 0.75  # of the cool clock; healthy cards lose about a tenth
HARD_LIMITED_CLOCK = 0.45  # gpuco holds a card cooler than it would hold itself, which costs more clock
FAILING_FOR_S, RECOVERED_FOR_S = 60.0, 600.0
RECOVERED_POWER = 1.25  # times what it could sustain
LOADED_POWER, IDLE_POWER = 0.35, 0.2  # of the power limit
DEGRADED_C, WARM_ROOM_C = 6.0, 5.0  # each is over once it has halved
SAME_LOAD = 0.9
SUSPECT_C = 4.0
IDLE_EVIDENCE_LASTS_S = 3 * DAY_S


def after_sample(node: Node, card: Card, elapsed_s: float) -> Iterator[Action]:
    """Look for the failures that show within a minute."""
    sample, evidence, alerts = card.sample, card.cooling, card.heat.baseline.alerts
    if not sample or sample.temperature_c is None or (sample.utilization_pct or 0.0) < LOADED_PCT:
        return
    facts = {"temperature_c": sample.temperature_c, "power_w": sample.power_w or 0.0}
    is_stopped = sample.fan_pct == 0 and sample.temperature_c >= card.throttle_c - FAN_NEEDED_WITHIN_C
    if evidence.has_lasted("fan stopped", is_stopped, elapsed_s, FAILING_FOR_S):
        yield from raise_alert(card, Reason("fan_stopped", facts))
    elif evidence.has_lasted("fan turns", bool(sample.fan_pct), elapsed_s, FAILING_FOR_S) and sample.fan_pct:
        yield from _withdraw(card, "fan_stopped")
    cool_mhz, is_held_back = card.heat.baseline.cool_clock_mhz or card.power.top_clock_mhz, _is_held_back(node, card)
    clock = sample.sm_clock_mhz / cool_mhz if sample.sm_clock_mhz and cool_mhz else 1.0
    is_slow = is_held_back and clock < (HARD_LIMITED_CLOCK if card.is_limited else HARD_THROTTLE_CLOCK)
    if evidence.has_lasted("slow", is_slow, elapsed_s, FAILING_FOR_S):
        yield from raise_alert(card, Reason("throttles_hard", facts | {"clock": clock}))
    elif failed := alerts.get("throttles_hard"):
        is_well = facts["power_w"] >= RECOVERED_POWER * failed["power_w"] and clock >= HARD_THROTTLE_CLOCK
        if evidence.has_lasted("well", is_well, elapsed_s, RECOVERED_FOR_S):
            yield from _withdraw(card, "throttles_hard")


def after_block(node: Node, cards: list[Card], block: Block) -> Iterator[Action]:
    """Compare each card with its past. What the other cards have risen by too is the room's doing."""
    powers_w = {card.info.uuid: block.felt_w(position) for position, card in enumerate(cards)}
    conditions = [
        Conditions(
            card.info.uuid, node.now, celsius, powers_w, card.power.usual_w or 1.0, card.heat.baseline.c_per_w_of
        )
        for card, celsius in zip(cards, block.temperatures_c, strict=True)
    ]
    excesses = [
        heat_drift.excess_over_usual(card.heat.baseline.usual_temperatures, now, _is_held_back(node, card))
        for card, now in zip(cards, conditions, strict=True)
    ]
    for position, (card, now) in enumerate(zip(cards, conditions, strict=True)):
        others_c = [each.celsius for each in (*excesses[:position], *excesses[position + 1 :]) if each]
        room_c = statistics.median_low(others_c) if others_c else None
        if (excess := excesses[position]) and (room_c is not None or len(cards) == 1):
            yield from _judge(card, now, excess, room_c)
        is_suspect = card.cooling.under_load.value >= DEGRADED_C / 2 or (
            excess is not None and excess.celsius - (room_c or 0.0) >= SUSPECT_C
        )
        if not (card.has_cooling_alert or is_suspect):  # or a fault would become the usual
            in_usual_room = now._replace(temperature_c=now.temperature_c - (room_c or 0.0))
            usual = heat_drift.with_observation(card.heat.baseline.usual_temperatures, in_usual_room, BLOCK_S)
            card.heat.baseline = replace(card.heat.baseline, usual_temperatures=usual)
    yield from _watch_room(node, [each.celsius for each in excesses if each])


def accept(card: Card) -> Iterator[Action]:
    """Take the card's cooling as it is now for its normal state."""
    others = {code: facts for code, facts in card.heat.baseline.alerts.items() if code not in COOLING_ALERTS}
    card.heat.baseline = replace(card.heat.baseline, alerts=others, usual_temperatures=())
    card.cooling = CoolingEvidence()
    yield Note(because("cooling_accepted"), gpu=card.info.uuid)


def _judge(card: Card, now: Conditions, excess: Excess, room_c: float | None) -> Iterator[Action]:
    """`room_c` is None for a node's only card, which shows the room only while it idles."""
    evidence, power_w = card.cooling, now.powers_w[now.uuid]
    if power_w < IDLE_POWER * now.limit_w:
        evidence.when_idle.add(excess.celsius, BLOCK_S, now.now)
    if power_w < LOADED_POWER * now.limit_w:
        return
    code = "runs_hotter_alone" if room_c is None else "runs_hotter"
    if room_c is None:
        was_idle = now.now - evidence.when_idle.updated_at < IDLE_EVIDENCE_LASTS_S
        room_c = max(0.0, evidence.when_idle.value) if was_idle else 0.0
    evidence.under_load.add(excess.celsius - room_c, BLOCK_S, now.now)
    if not evidence.under_load.is_established:
        return
    if evidence.under_load.value >= DEGRADED_C:
        days = (now.now - excess.since) / DAY_S
        yield from raise_alert(card, because(code, excess_c=excess.celsius - room_c, power_w=power_w, days=days))
    elif evidence.under_load.value < DEGRADED_C / 2 and excess.celsius - room_c < DEGRADED_C / 2:
        for raised in ("runs_hotter", "runs_hotter_alone"):
            facts = card.heat.baseline.alerts.get(raised)
            if facts and power_w >= SAME_LOAD * facts["power_w"]:  # lighter work hides the fault
                yield from _withdraw(card, raised)


def _watch_room(node: Node, excesses_c: list[float]) -> Iterator[Action]:
    if len(excesses_c) > 1:
        node.room_rise.add(min(excesses_c), BLOCK_S, node.now)
    was_warm, rise = node.is_room_warm, node.room_rise
    node.is_room_warm = rise.is_established and rise.value >= (WARM_ROOM_C / 2 if was_warm else WARM_ROOM_C)
    if node.is_room_warm and not was_warm:
        yield Note(because("warm_room", excess_c=rise.value))


def _is_held_back(node: Node, card: Card) -> bool:
    """Whether heat slows the card, or would without gpuco's limit. A policy's ceiling is a choice, and no fault."""
    heat_limit_w, limit_w = card.power.ceiling.limit_w, card.power.limit_w
    is_guarded = bool(heat_limit_w and limit_w and heat_limit_w <= 1.05 * limit_w and card.is_limited)
    return bool(card.heat.throttled) or (is_guarded and not node.policy.cooldown.ceiling_c)


def _withdraw(card: Card, code: str) -> Iterator[Action]:
    if code in card.heat.baseline.alerts:
        card.cooling.lasted_s.clear()
    return withdraw_alert(card, code, "fan_turns" if code == "fan_stopped" else "cooling_recovered")
