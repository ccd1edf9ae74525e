"""Builds the JSON for cards."""

from __future__ import annotations

from gpuco.agent.views.reservations import reservation_views
from gpuco.devices.owners import describe
from gpuco.model.plain import to_plain
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.cards import CardView, readings_of
from gpuco.protocol.replies.jobs import Alert
from gpuco.schedule import explain
from gpuco.schedule.core import Core
from gpuco.schedule.power import controller, floors
from gpuco.schedule.power.loads import least_limit_w
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node


def card_views(core: Core) -> list[CardView]:
    return [_card_view(core, card) for card in sorted(core.node.cards.values(), key=lambda card: card.info.index)]


def alerts_of(node: Node, card: Card) -> list[Alert]:
    """Return what is wrong with the card, or with setting its power limit where that is wanted."""
    reasons = card.alerts
    if (node.policy.power.save_energy or floors.is_tight(node, node.cards.values())) and card.sample and not card.lost:
        can_be_held = card.info.least_power_limit_w is not None or (card.info.max_clock_mhz and card.power.usual_w)
        fixed = None if can_be_held else "this card has none that can be changed"
        reasons += [controller.refusal_reason(node, problem) for problem in filter(None, [card.power.refusal or fixed])]
    if card.info.is_persistent is False and least_limit_w(node, card) and floors.is_tight(node, node.cards.values()):
        reasons.append(because("not_persistent"))
    return [{"gpu": card.info.index, "code": reason.code, "text": reason.text} for reason in reasons]


def _card_view(core: Core, card: Card) -> CardView:
    node = core.node
    state, reason = explain.card_status(node, card, core.reservation_on(card))
    return {
        **readings_of(card.info, None if node.drain.releases_driver else card.sample),  # type: ignore[typeddict-item]  # mypy wants the optional keys too
        "state": state,
        "reason": reason.with_ids(node.known_as).text,
        "reason_code": reason.code,
        "reason_facts": reason.plain_facts,
        "thermal_model": to_plain(card.model),
        "throttled": None if card.lost else card.heat.throttled,
        "alerts": alerts_of(node, card),
        "reservation": next(iter(reservation_views(node, card.info.uuid)), None),
        "lowered_limit_w": card.power.limit_w,
        "is_limited_by_clock": card.info.is_limited_by_clock,
        "c_per_w_of": {
            str(node.cards[uuid].info.index): c_per_w
            for uuid, c_per_w in card.heat.baseline.c_per_w_of.items()
            if uuid in node.cards
        },
        "jobs": list(card.job_ids),
        "outside": list(map(describe, card.occupancy.outside)),
        "drained": node.drain.covers(card.info.uuid) or card.info.uuid in node.faults,
        "cooldown_ends_at": card.cooldown.until if card.cooldown else None,
    }
