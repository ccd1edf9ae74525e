"""Draws the curves of jobs' metrics with matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuco.recordings.report.drawing import ALARM, OTHERS, set_scale, shortened, styled, to_bytes, x_unit
from gpuco.recordings.report.outcomes import Plot

LEADER_COLOURS = ("#15803d", "#0369a1", "#7c3aed", "#c2410c", "#db2777")
POINTS_OF_OTHERS = 50
LONGEST_TITLE = 120  # in a figure of one column


def draw_plots(plots: Sequence[Plot]) -> bytes:
    """Return an SVG with the plots side by side."""
    columns = 2 if len(plots) == 4 else min(3, len(plots))
    rows = math.ceil(len(plots) / columns)
    with styled():
        figure = Figure(figsize=(10, (3.0 if columns == 1 else 2.4) * rows), layout="constrained")
        for number, plot in enumerate(plots, 1):
            _draw(figure.add_subplot(rows, columns, number), plot, LONGEST_TITLE // columns)
        return to_bytes(figure, "svg")


def _draw(axes: Axes, plot: Plot, title_length: int) -> None:
    unit, unit_size = x_unit(plot.by_step, max(x for line in plot.lines for x, _ in line))
    set_scale(axes, plot.low, plot.high, plot.is_log)
    for rank, line in enumerate(plot.lines):
        is_leader = rank < plot.leaders
        points = line if is_leader else [*line[: -1 : max(1, len(line) // POINTS_OF_OTHERS)], *line[-1:]]
        xs, ys = [x / unit_size for x, _ in points], [_within(plot, value) for _, value in points]
        colour = LEADER_COLOURS[rank if plot.lines[1:] else 1] if is_leader else OTHERS
        width, marker = 2.0 if not rank and plot.lines[1:] else 1.2, "." if len(xs) < 3 else ""
        axes.plot(xs, ys, color=colour, linewidth=width, marker=marker, zorder=2 + 1 / (rank + 1))
        if line and line[-1][1] is None:
            x, value = next(((x, value) for x, value in reversed(line) if value is not None), (line[0][0], plot.high))
            end = (x / unit_size, min(plot.high, max(plot.low, value)))
            axes.plot([end[0], xs[-1]], [end[1]] * 2, ":x", markevery=[0], color=ALARM, linewidth=1, zorder=4)
    axes.set_title(shortened(plot.title, title_length), loc="left", size=9, weight="bold")
    axes.set_xlabel(unit)


def _within(plot: Plot, value: float | None) -> float:
    """Keep a value near the plot, since a browser does not draw a line to a point that is very far off."""
    span = 10 * (plot.high - plot.low or 1.0)
    return (
        math.nan
        if value is None
        else min(plot.high + span, max(plot.low / 10 if plot.is_log else plot.low - span, value))
    )
