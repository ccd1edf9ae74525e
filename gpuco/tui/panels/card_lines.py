"""Draws one card, as a tile with its history, or as a single row.

Each card is a tile with charts where there is room, and otherwise a row. The top of a chart is the limit next to its
reading. `COOLING FAULT` and `HARDWARE FAULT` mark a card with an alert, and `gpuco gpus` lists them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gpuco.common.units import memory_text
from gpuco.display import figures
from gpuco.model.gpu import ASSUMED_THROTTLE_C, NEAR_C
from gpuco.protocol.reasons import COOLING_ALERTS, HARDWARE_ALERTS
from gpuco.protocol.replies.cards import CardView
from gpuco.tui.text import CLASS_LETTERS, CLASS_STYLES, NO_SENSOR, STATE_STYLES, Line, chart, meter, reading, styled

History = dict[str, list[float | None]]

TILE_HEIGHT = 7
THROTTLED_MARK = "▼"
COLD_C = 25.0
WIDE_ROW = 78
DEFAULT_CHART_MAX = {"sm_clock_mhz": 1200.0, "power_w": 100.0, "used_mib": 1024.0}  # where no limit is known


def tile(card: CardView, history: History, now: float, width: int) -> list[Line]:
    """Draw a card as a tile. The top of each chart is the limit shown next to its reading."""
    mark = styled(f"{THROTTLED_MARK} throttled " if card["throttled"] else "", "bold red")
    name = styled(f"{card['name'].removeprefix('NVIDIA ')} ")
    title = [styled(f"GPU {card['index']} ", "bold"), mark, name]
    title.append(styled("─" * (width - sum(part.cell_length for part in title)), "dim"))
    lines = [title]
    for label, key, text, low, high in (
        ("temp", "temperature_c", _temperature(card), COLD_C, card["throttle_c"] or ASSUMED_THROTTLE_C),
        ("clock", "sm_clock_mhz", reading(card["sm_clock_mhz"], " MHz"), 0, None),
        ("power", "power_w", _power(card), 0, card["lowered_limit_w"] or card["power_limit_w"]),
        ("util", "utilization_pct", reading(card["utilization_pct"], "%"), 0, 100),
        ("mem", "used_mib", _memory(card), 0, card["capacity_mib"]),
    ):
        values, style = history.get(key, []), _heat_style(card) if key == "temperature_c" else "none"
        (bars,) = chart(values, low, high or max(DEFAULT_CHART_MAX[key], *filter(None, values), 0), width - 20)
        colour = "red" if style != "none" else "cyan" if label in ("clock", "util") else "blue"
        lines.append([styled(label, "dim", 6), styled(text, style, 13, right=True), styled(f" {bars}", colour)])
    return [*lines, list(_usage(card, now, brief=False))]


def row_header(width: int, label_width: int) -> Line:
    text = f"{'GPU':<{label_width}} {'TEMP':>8}  {'UTIL':>4} {'MEM':>5} NOW"
    if width >= WIDE_ROW:
        charts = "".join(f"{name:<{_chart_width(width)}} " for name in ("HEAT", "LOAD"))
        text = f"{'GPU':<{label_width}} {'TEMP':>8}  {'CLOCK':>5} {'POWER':>9} {'UTIL':>4} {'MEM':>5} {charts}NOW"
    return [styled(text, "bold")]


def row(card: CardView, history: History, now: float, width: int, label_width: int) -> Line:
    used_mib, capacity_mib = card["used_mib"], card["capacity_mib"]
    line = [
        styled(card["index"], "bold", label_width + 1),
        styled(_temperature(card), _heat_style(card), 8, right=True),
        styled(THROTTLED_MARK if card["throttled"] else "", "bold red", 2),
    ]
    if width >= WIDE_ROW:
        line.append(styled(f"{reading(card['sm_clock_mhz']):>5} {_power(card):>9} "))
    memory = NO_SENSOR if used_mib is None else f"{used_mib / 1024:.{1 if used_mib < 102_000 else 0}f}G"
    line.append(styled(f"{reading(card['utilization_pct'], '%'):>4} {memory:>5} "))
    if width >= WIDE_ROW:
        max_c, columns = card["throttle_c"] or ASSUMED_THROTTLE_C, _chart_width(width)
        line.append(styled(chart(history.get("temperature_c", []), COLD_C, max_c, columns)[0] + " ", "blue"))
        line.append(styled(chart(history.get("utilization_pct", []), 0, 100, columns)[0] + " ", "cyan"))
    if width >= 2 * WIDE_ROW and used_mib is not None and capacity_mib:
        line.append(styled(f"mem {meter(used_mib / capacity_mib, 10)} ", "dim"))
    return [*line, *_usage(card, now, brief=width < WIDE_ROW)]


def _chart_width(width: int) -> int:
    return max(6, (width - 60) // 4)


def _usage(card: CardView, now: float, brief: bool) -> Iterator[Any]:
    """Yield the card's jobs and outside processes, or the reason that it has none."""
    for mark, codes in (("COOLING FAULT", COOLING_ALERTS), ("HARDWARE FAULT", HARDWARE_ALERTS)):
        if any(alert["code"] in codes for alert in card["alerts"]):
            yield styled(mark, "bold reverse red")
            yield styled(" · ")
    if card["cooldown_ends_at"]:
        yield styled(f"cooling {figures.briefly(card['cooldown_ends_at'] - now)} ", "bold blue")
    elif card["drained"]:
        note = card["reason_facts"].get("note")
        yield styled(f"drained ({note}) " if note and not brief else "drained ", "italic")
    elif not (card["tenants"] or card["outside"]) or card["state"] in ("lost", "cooling"):
        yield styled(f"{card['reason']} ", STATE_STYLES.get(card["state"], "dim"))
    for job in card["tenants"]:
        name = "" if brief and len(card["tenants"]) > 1 else f" {job['name'][:24]}"
        letter = CLASS_LETTERS[job["class"]] + (
            " suspended" if job["is_suspended"] else " paused" if job["paused"] else ""
        )
        yield styled(f"{job['id']}:{letter}{name} ", CLASS_STYLES[job["class"]])
    if (reserved := card["reservation"]) and card["reason_code"] != "set_aside":
        soon = f" in {figures.briefly(reserved['starts_at'] - now)}" if reserved["starts_at"] > now else ""
        yield styled(f"reserved for {reserved['holder']}{soon} ", "italic")
    for process in card["outside"]:
        who = " ".join(filter(None, (process["user"], process["name"])))
        held = "" if process["used_mib"] is None else f" {memory_text(process['used_mib'])}"
        yield styled(f"pid {process['pid']}" + ("" if brief else f" {who}".rstrip() + held) + " ", "italic")


def _heat_style(card: CardView) -> str:
    is_near = (card["temperature_c"] or 0) >= (card["throttle_c"] or ASSUMED_THROTTLE_C) - NEAR_C
    return "bold red" if is_near or card["throttled"] else "none"


def _temperature(card: CardView) -> str:
    return _with_limit(card["temperature_c"], card["throttle_c"], "°C")


def _power(card: CardView) -> str:
    return _with_limit(card["power_w"], card["lowered_limit_w"] or card["power_limit_w"], " W")


def _memory(card: CardView) -> str:
    if card["used_mib"] is None:
        return NO_SENSOR
    capacity = f"/{card['capacity_mib'] / 1024:.0f}" if card["capacity_mib"] else ""
    return f"{card['used_mib'] / 1024:.1f}{capacity} GiB"


def _with_limit(value: float | None, limit: float | None, unit: str) -> str:
    return reading(value, unit if limit is None else f"/{limit:.0f}{unit}")
