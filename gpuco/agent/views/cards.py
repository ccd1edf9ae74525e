"""The JSON that clients get for cards and profiles. Keys are only ever added."""

from __future__ import annotations

from typing import Any

from gpuco.devices.owners import describe
from gpuco.learn import kinds
from gpuco.learn.knowledge import Knowledge
from gpuco.model.gpu import card_readings
from gpuco.model.job import Kind
from gpuco.model.plain import to_plain
from gpuco.schedule import explain
from gpuco.schedule.core import Core
from gpuco.schedule.state.gpu import Card


def card_views(core: Core) -> list[dict[str, Any]]:
    return [_card_view(core, card) for card in sorted(core.node.cards.values(), key=lambda card: card.info.index)]


def _card_view(core: Core, card: Card) -> dict[str, Any]:
    node = core.node
    state, reason = explain.card_status(node, card, core.reservation_on(card))
    return {
        **card_readings(card.info, card.sample),
        "state": state,
        "reason": reason.text,
        "thermal_model": to_plain(card.model),
        "throttled": None if card.lost else card.heat.throttled,
        "jobs": list(card.job_ids),
        "outside": list(map(describe, card.occupancy.outside)),
        "drained": node.drain.covers(card.info.uuid) or card.info.uuid in node.faults,
        "cooldown_ends_at": card.cooldown and card.cooldown.until,
    }


def profile_view(kind: Kind, knowledge: Knowledge) -> dict[str, Any]:
    history, slowdowns = knowledge.histories[kind], knowledge.slowdowns
    latest = history.runs[-1]
    usual = history.estimate(
        latest.arguments, latest.fingerprint, latest.gpus, slowdowns.contention, knowledge.card_speeds
    )
    own = (other for other in knowledge.histories if other.user == kind.user)
    pairs = ((other, slowdowns.summed_speed(kind.short_id, other.short_id)) for other in own)
    runs, verdict = history.runs, kinds.vote(history.runs)
    return {
        "id": kind.short_id,
        "name": kind.label,
        "user": kind.user,
        "directory": kind.directory,
        "program": kind.program,
        "script": kind.script,
        "class": verdict.job_class,
        "class_confidence": verdict.confidence,
        "runs": len(runs),
        "power_w": kinds.median(run.power_w for run in runs),
        "peak_memory_mib": max((run.peak_mib for run in runs if run.peak_mib is not None), default=None),
        "run_s": usual.run_s,
        "run_range_s": usual.duration.range_s if usual.run_s else None,
        "utilization": usual.utilization,
        "cpus": usual.cpus,
        "ram_mib": usual.ram_mib,
        "pairs": [
            {"name": other.label, "id": other.short_id, "summed_speed": speed}
            for other, speed in pairs
            if speed is not None
        ],
        "harmless_arguments": sorted(history.harmless_arguments),
    }
