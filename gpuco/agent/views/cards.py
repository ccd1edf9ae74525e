"""Builds the JSON for cards."""

from __future__ import annotations

from gpuco.devices.owners import describe
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.cards import CardView, readings_of
from gpuco.schedule import explain
from gpuco.schedule.core import Core
from gpuco.schedule.state.gpu import Card


def card_views(core: Core) -> list[CardView]:
    return [_card_view(core, card) for card in sorted(core.node.cards.values(), key=lambda card: card.info.index)]


def _card_view(core: Core, card: Card) -> CardView:
    node = core.node
    state, reason = explain.card_status(node, card, core.reservation_on(card))
    return {
        **readings_of(card.info, None if node.drain.releases_driver else card.sample),  # type: ignore[typeddict-item]  # mypy wants the optional keys too
        "state": state,
        "reason": reason.text,
        "reason_code": reason.code,
        "reason_facts": reason.plain_facts,
        "thermal_model": to_plain(card.model),
        "throttled": None if card.lost else card.heat.throttled,
        "jobs": list(card.job_ids),
        "outside": list(map(describe, card.occupancy.outside)),
        "drained": node.drain.covers(card.info.uuid) or card.info.uuid in node.faults,
        "cooldown_ends_at": card.cooldown.until if card.cooldown else None,
    }
