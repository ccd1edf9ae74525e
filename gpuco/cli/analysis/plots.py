"""Plots for the terminal, drawn with plotext. No text from the user goes through it, since it escapes nothing."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import plotext

from gpuco.cli import output
from gpuco.common.units import duration_text, offset_text
from gpuco.display.curve_layout import Scale
from gpuco.model.gpu import Counters

if TYPE_CHECKING:
    from gpuco.recordings.analysis import CardAnalysis
    from gpuco.recordings.report.outcomes import Plot

MAX_WIDTH, LABEL_WIDTH, PLOT_ROWS = 120, 5, 4
METRIC_ROWS, METRIC_LABEL_WIDTH = 7, 9
COLOURS = {"temperature_c": "red", "power_w": "magenta", "sm_clock_mhz": "blue", "utilization_pct": "green"}
POINT_NAMES = "123456789abcdefghijklmnopqrstuvwxyz"


def can_draw() -> bool:
    return sys.stdout.encoding.lower() == "utf-8"


def print_card(card: CardAnalysis) -> None:
    """Print one plot for each quantity, then a strip that marks throttling, jobs and cooldowns."""
    from gpuco.recordings.analysis import QUANTITIES
    from gpuco.recordings.report.curves import downsample

    trace = card.trace
    columns = max(20, min(shutil.get_terminal_size().columns, MAX_WIDTH) - LABEL_WIDTH - 2)
    for quantity, (label, unit) in QUANTITIES.items():
        if figures := card.figures(quantity):
            curve = downsample(trace, trace[quantity], 2 * columns)
            low = float(min(value for value in curve.low if value == value)) if unit == "°C" else 0.0
            high = max(figures.max, low + 1, 100 if unit == "%" else 0)
            _new_figure(columns + LABEL_WIDTH + 1, PLOT_ROWS)
            plotext.frame(False)
            plotext.yaxes(True, False)
            plotext.plot(curve.at_s.tolist(), curve.mean.tolist(), marker="braille", color=COLOURS[quantity])
            plotext.xlim(trace.at_s[0], trace.end_s)
            plotext.ylim(low, high)
            plotext.xticks([])
            plotext.yticks([low, high], [f"{value:{LABEL_WIDTH}.0f}" for value in (low, high)])
            output.say(f"{'':{LABEL_WIDTH + 1}}{label}: peak {figures.max:.0f}, mean {figures.mean:.0f} {unit}")
            _show()
    _print_strips(card, columns)


def print_metric(plot: Plot) -> None:
    """Print the curve of the first run. Without colours, those of others could not be told from it."""
    scale = Scale(plot.low, plot.high, plot.is_log)
    if not (points := [(x, scale.share_of(value)) for x, value in plot.lines[0] if value is not None]):
        return
    first, last = plot.lines[0][0][0], plot.lines[0][-1][0]
    _new_figure(max(30, min(shutil.get_terminal_size().columns, MAX_WIDTH) - 1), METRIC_ROWS)
    plotext.frame(False)
    plotext.yaxes(True, False)
    plotext.plot(
        [(x - first) / (last - first or 1) for x, _ in points], [y for _, y in points], marker="braille", color="blue"
    )
    plotext.xlim(0, 1)
    plotext.ylim(0, 1)
    plotext.xticks([])
    plotext.yticks([0, 1], [f"{value:{METRIC_LABEL_WIDTH}.3g}" for value in (plot.low, plot.high)])
    span = f"steps {first:.7g} to {last:.7g}" if plot.by_step else f"over {duration_text(max(0.0, min(last, 1e9)))}"
    notes = [span, *["the first run below"] * bool(plot.lines[1:]), *["log scale"] * plot.is_log]
    notes += ["NaN where it ends"] * (plot.lines[0][-1][1] is None)
    output.say(f"{'':{METRIC_LABEL_WIDTH + 1}}{plot.title}: {', '.join(notes)}")
    _show()


def print_classes(points: Sequence[Counters]) -> None:
    _new_figure(60, 19)
    plotext.plot([0, 100], [0, 100], marker="dot")
    for name, point in zip(POINT_NAMES, points, strict=False):
        plotext.scatter([min(100, point.memory_pct)], [min(100, point.compute_pct)], marker=name, color="red")
    plotext.text("compute", 4, 100, alignment="left", color="default")
    plotext.text("memory", 96, 0, alignment="right", color="default")
    for limit, ticks in ((plotext.xlim, plotext.xticks), (plotext.ylim, plotext.yticks)):
        limit(0, 100)
        ticks([0, 25, 50, 75, 100])
    plotext.xlabel("x: DRAM %; y: busiest functional unit %")
    _show()


def _print_strips(card: CardAnalysis, columns: int) -> None:
    from gpuco.recordings.report.curves import throttled_spans, time_ticks

    trace = card.trace

    def column_at(at_s: float) -> int:
        return min(columns - 1, int((at_s - trace.at_s[0]) / (trace.end_s - trace.at_s[0]) * columns))

    def strip(name: str, spans: Sequence[tuple[float, float, str]], filler: str = "") -> None:
        cells = [" "] * (columns + 12)
        for start_s, end_s, text in spans:
            first, width = column_at(start_s), max(1, column_at(end_s) - column_at(start_s))
            text = (text if len(text) <= width else "|").ljust(width, filler) if filler else text
            cells[first : first + len(text)] = text
        if spans:
            print(f"{name:>{LABEL_WIDTH}} {''.join(cells)}".rstrip())

    strip(
        "heat",
        [(at_s, at_s + length_s, "▒") for at_s, length_s in throttled_spans(trace, card.throttling.heat, columns)],
        "▒",
    )
    strip("jobs", [(m.start_s, m.end_s, f"|{m.job_id}") for m in trace.marks if m.job_id is not None], "─")
    strip("cool", [(m.start_s, m.end_s, "~") for m in trace.marks if m.job_id is None], "~")
    ticks = [tick for tick in time_ticks(trace.at_s[0], trace.end_s, columns // 10) if column_at(tick) < columns - 8]
    timed = card.recording.timed
    strip(
        "time" if timed else "row", [(tick, tick, f"╵{offset_text(tick) if timed else round(tick)}") for tick in ticks]
    )


def _new_figure(width: int, height: int) -> None:
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, height)


def _show() -> None:
    text = plotext.build()
    for line in (text if output.is_rich() else plotext.uncolorize(text)).splitlines():
        print(line.rstrip())
