"""Draws the figures with matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from gpuco.common.text import printable
from gpuco.common.units import offset_text
from gpuco.model.gpu import Counters
from gpuco.recordings.analysis import QUANTITIES, CardAnalysis
from gpuco.recordings.report.curves import downsample, joined_spans, throttled_spans, time_ticks
from gpuco.recordings.report.drawing import ALARM, ImageFormat, styled, to_bytes

POINTS, MOST_JOB_BARS = 900, 200
COLOURS = {"temperature_c": "#c2410c", "power_w": "#7c3aed", "sm_clock_mhz": "#0369a1", "utilization_pct": "#15803d"}
HEAT, COOLDOWN, JOB, GUIDE = ALARM, "#38bdf8", "#64748b", "#475569"


def draw_cards(cards: Sequence[tuple[str, CardAnalysis]], image_format: ImageFormat) -> bytes:
    """Draw a titled panel of up to four quantities for each card."""
    columns = min(len(cards), 2)
    rows = -(-len(cards) // columns)
    height = 0.9 + 1.3 * max(1, *(sum(q in card.trace for q in QUANTITIES) for _, card in cards))
    with styled():
        figure = Figure(figsize=(10 if columns == 1 else 16, height * rows), layout="constrained")
        for (title, card), panel in zip(cards, figure.subfigures(rows, columns, squeeze=False).flat, strict=False):
            _draw_card(panel, title, card)
        return to_bytes(figure, image_format)


def draw_classes(jobs: Sequence[tuple[str, Counters]], image_format: ImageFormat) -> bytes:
    with styled():
        figure = Figure(figsize=(6, 6), layout="constrained")
        axes = figure.subplots()
        axes.plot([0, 100], [0, 100], color=GUIDE, linestyle="--", linewidth=1)
        for name, counters in jobs:
            point = (counters.memory_pct, counters.compute_pct)
            axes.plot(*point, "o", color=COLOURS["temperature_c" if point[1] > point[0] else "power_w"])
            side = "right" if point[0] > 60 else "left"
            axes.annotate(printable(name), point, xytext=(0, 6), textcoords="offset points", ha=side)
        axes.text(3, 97, "compute-intensive", va="top", color=GUIDE)
        axes.text(97, 3, "memory-intensive", ha="right", color=GUIDE)
        axes.set(xlim=(0, 102), ylim=(0, 102), xlabel="DRAM (%)", ylabel="busiest functional unit (%)")
        return to_bytes(figure, image_format)


def draw_policies(panels: Mapping[str, Mapping[str, Mapping[str, float]]], image_format: ImageFormat) -> bytes:
    """Draw each policy's mean and error for each metric, as ratios to the first policy's mean."""
    with styled():
        figure = Figure(figsize=(2.2 * len(panels) + 1, 3.2), layout="constrained")
        for axes, (label, figures) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
            unit = next(iter(figures.values()))["mean"] or max(1.0, *(value["mean"] for value in figures.values()))
            means, errors = ([(value[key] or 0) / unit for value in figures.values()] for key in ("mean", "error"))
            axes.barh([printable(name) for name in figures], means, xerr=errors, color=COLOURS["sm_clock_mhz"])
            axes.set_title(label)
        figure.axes[0].invert_yaxis()
        figure.supxlabel("simulated, as ratios to the first policy, with 95% intervals", size=9)
        return to_bytes(figure, image_format)


def _draw_card(panel: SubFigure, title: str, card: CardAnalysis) -> None:
    trace = card.trace
    quantities = [quantity for quantity in QUANTITIES if quantity in trace]
    panel.suptitle(printable(title), x=0.01, ha="left", fontweight="bold")
    if not quantities:
        return
    stack = panel.subplots(len(quantities), sharex=True, squeeze=False)[:, 0]
    for axes, quantity in zip(stack, quantities, strict=True):
        _draw_quantity(axes, card, quantity)
        _shade(axes, throttled_spans(trace, card.throttling.heat, POINTS), HEAT, "throttled by heat")
        cooldowns = [(mark.start_s, mark.end_s) for mark in trace.marks if mark.job_id is None]
        _shade(axes, joined_spans(trace, cooldowns, POINTS), COOLDOWN, "cooldown")
    _draw_jobs(stack[0], card)
    ticks = time_ticks(trace.at_s[0], trace.end_s, 9)
    stack[-1].set_xticks(ticks, [offset_text(tick) if card.recording.timed else f"{tick:.0f}" for tick in ticks])
    stack[-1].set_xlim(trace.at_s[0], trace.end_s)
    since = f"time since {card.recording.clock_time or 'the log began'}"
    stack[-1].set_xlabel(since if card.recording.timed else "row")
    if (legend := stack[0].get_legend_handles_labels())[0]:
        stack[-1].legend(*legend, loc="upper right", bbox_to_anchor=(1, -0.17), ncols=2, frameon=False, borderaxespad=0)


def _draw_quantity(axes: Axes, card: CardAnalysis, quantity: str) -> None:
    (label, unit), colour, figures = QUANTITIES[quantity], COLOURS[quantity], card.figures(quantity)
    assert figures is not None
    curve = downsample(card.trace, card.trace[quantity], POINTS)
    axes.fill_between(curve.at_s, curve.low, curve.high, color=colour, alpha=0.25, linewidth=0)
    axes.plot(curve.at_s, curve.mean, color=colour, linewidth=1.1, marker="." if len(curve.at_s) < 30 else "")
    for name, value, line, side in (("peak", figures.max, ":", "bottom"), ("mean", figures.mean, "--", "top")):
        axes.axhline(value, color=GUIDE, linestyle=line, linewidth=0.8)
        axes.text(
            1.005, value, f"{name} {value:.0f} {unit}", transform=axes.get_yaxis_transform(), va=side, color=GUIDE
        )
    axes.set_ylabel(f"{label} ({unit})")
    if quantity != "temperature_c":
        axes.set_ylim(0, 1.08 * max(figures.max, 100 if unit == "%" else 1))


def _shade(axes: Axes, spans: list[tuple[float, float]], colour: str, label: str) -> None:
    if spans:
        axes.broken_barh(
            spans, (0, 1), transform=axes.get_xaxis_transform(), color=colour, alpha=0.16, linewidth=0, label=label
        )


def _draw_jobs(axes: Axes, card: CardAnalysis) -> None:
    """Draw the jobs as bars above the top plot."""
    jobs = [mark for mark in card.trace.marks if mark.job_id is not None]
    if not jobs:
        return
    above = axes.get_xaxis_transform()
    spans = joined_spans(card.trace, [(mark.start_s, mark.end_s) for mark in jobs], MOST_JOB_BARS)
    axes.broken_barh(spans, (1.05, 0.16), transform=above, facecolor=JOB, edgecolor="white", clip_on=False)
    for mark in jobs:
        room = int(130 * (mark.end_s - mark.start_s) / (card.trace.end_s - card.trace.at_s[0]))  # in characters
        text = next((text for text in (printable(mark.label), str(mark.job_id)) if len(text) < room), "")
        if text:
            axes.text(
                (mark.start_s + mark.end_s) / 2,
                1.125,
                text,
                transform=above,
                ha="center",
                va="center",
                color="white",
                size=8,
            )
    axes.set_title(" ", pad=10)  # makes room for the bars
