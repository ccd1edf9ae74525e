"""Formats an analysis as JSON and as table rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from gpuco.common.units import counted, duration_text, offset_text
from gpuco.recordings.analysis import QUANTITIES, BusyPeriod, CardAnalysis, Saving
from gpuco.recordings.heat_at_cap import HeatAtCap
from gpuco.recordings.report.advice import advise
from gpuco.recordings.report.analysis_json import AnalysedCard, Analysis, ExpectedSaving, HeatAtPowerLimit
from gpuco.recordings.report.outcomes import Outcomes

PERIOD_HEADERS = ("start", "duration", "class", "power", "throttled")


def as_json(cards: Sequence[CardAnalysis], outcomes: Outcomes | None = None) -> Analysis:
    recordings = list({id(card.recording): card.recording for card in cards}.values())
    gpus = [_card_json(card, outcomes) for card in cards]
    if len(recordings) > 1:
        gpus = [{"log": card.recording.name, **each} for card, each in zip(cards, gpus, strict=True)]
    analysis: Analysis = {
        "gpus": _rounded(gpus),
        "skipped_rows": sum(recording.skipped_rows for recording in recordings),
        "warnings": warnings_of(cards),
    }
    return {"outcomes": outcomes.as_json, **analysis} if outcomes else analysis


def warnings_of(cards: Sequence[CardAnalysis]) -> list[str]:
    recordings = {id(card.recording): card.recording for card in cards}.values()
    return [f"{r.name}: {warning}" if len(recordings) > 1 else warning for r in recordings for warning in r.warnings]


def fact_rows(card: CardAnalysis) -> dict[str, str | None]:
    rows = {
        "samples": str(len(card.trace)),
        "duration": _duration(card.duration_s),
        "busy": _duration(card.busy_s),
    }
    for quantity, (label, unit) in QUANTITIES.items():
        digits = {"W": 2, "°C": 1}.get(unit, 0)
        figures = card.figures(quantity)
        rows[f"{label}, peak / mean"] = (
            f"{round(figures.max, digits):g} / {figures.mean:.{digits}f} {unit}" if figures else None
        )
    return rows | {
        "class": card.verdict.job_class,
        "throttled by heat": _duration(card.throttled_s),
        "at the power limit": _duration(card.seconds(card.throttling.power_cap)),
        "speed lost to heat": None if card.speed_lost is None else f"{card.speed_lost:.1%}",
        "energy": None
        if card.energy_wh is None
        else f"{card.energy_wh:.4g} Wh"
        if card.energy_wh < 1000
        else f"{card.energy_wh / 1000:.2f} kWh",
    }


def period_row(card: CardAnalysis, period: BusyPeriod) -> tuple[str | None, ...]:
    timed = card.recording.timed
    return (
        offset_text(period.start_s) if timed else f"row {period.rows.start + 1}",
        duration_text(period.duration_s) if timed else counted(period.rows.stop - period.rows.start, "row"),
        period.verdict.job_class,
        None if period.power_w is None else f"{period.power_w:.0f} W",
        _duration(period.throttled_s),
    )


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else duration_text(seconds)


def _card_json(card: CardAnalysis, outcomes: Outcomes | None) -> AnalysedCard:
    throttling, timed, saving = card.throttling, card.recording.timed, card.saving
    return {
        "index": card.trace.index,
        "name": card.trace.name,
        "uuid": card.trace.uuid,
        "samples": len(card.trace),
        "duration_s": card.duration_s,
        "busy_s": card.busy_s,
        "class": card.verdict.job_class,
        "class_confidence": card.verdict.confidence,
        "class_evidence": card.verdict.evidence,
        "temperature_c": card.figures("temperature_c"),
        "power_w": card.figures("power_w"),
        "sm_clock_mhz": card.figures("sm_clock_mhz"),
        "utilization_pct": card.figures("utilization_pct"),
        "power_limit_w": card.power_limit_w,
        "throttled_s": card.throttled_s,
        "throttling_inferred": throttling.inferred,
        "slowed_s": {
            "heat": card.throttled_s,
            "power_cap": card.seconds(throttling.power_cap),
            "hardware": card.seconds(throttling.hardware),
        },
        "cool_clock_mhz": throttling.cool_clock_mhz,
        "speed_lost_pct": None if card.speed_lost is None else 100 * card.speed_lost,
        "heat_at_cap": _heat_at_cap_json(card.heat_at_cap) if card.heat_at_cap else None,
        "energy_wh": card.energy_wh,
        "efficient": _saving_json(saving) if saving else None,
        "spells": [
            {
                "start_s": period.start_s if timed else None,
                "duration_s": period.duration_s if timed else None,
                "class": period.verdict.job_class,
                "power_w": period.power_w,
                "throttled_s": period.throttled_s,
            }
            for period in card.busy_periods
        ],
        "marks": card.trace.marks,
        "advice": advise(card, outcomes),
    }


def _heat_at_cap_json(heat: HeatAtCap) -> HeatAtPowerLimit:
    return {"clock_fall_pct": 100 * heat.clock_fall, "power_w": heat.power_w, "from_c": heat.from_c, "to_c": heat.to_c}


def _saving_json(saving: Saving) -> ExpectedSaving:
    return {"limit_w": saving.limit_w, "energy_saved_pct": 100 * saving.energy, "slowdown_pct": 100 * saving.slowdown}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_rounded(vars(value)))
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value
