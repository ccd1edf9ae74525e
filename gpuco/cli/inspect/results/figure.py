"""Draws the runs' curves with matplotlib: a panel for each metric, with the leading runs in colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpuco.cli.inspect.results.mean_curve import MeanCurve, mean_curve
from gpuco.display import curve_layout
from gpuco.display.outcome import STOPPED_EARLY
from gpuco.display.ranking import Goal
from gpuco.display.result_rows import RunRow
from gpuco.recordings.report.drawing import ALARM, OTHERS, ImageFormat, set_scale, shortened, styled, to_bytes, x_unit

COLOURS = ("#0369a1", "#c2410c", "#15803d", "#7c3aed", "#be185d", "#a16207", "#0891b2", "#1e293b")
LONGEST_LABEL = 60


class Series(NamedTuple):
    """Runs that share a colour."""

    label: str
    rows: Sequence[RunRow]
    averaged: int = 0  # how many runs its mean is of; with none, each run has its own line


def draw(series: Sequence[Series], metrics: Sequence[str], goal: Goal | None, image_format: ImageFormat) -> bytes:
    """Return the image. The series come best first, and a dot marks the best point by `goal`."""
    columns = 1 if len(metrics) == 1 else 2 if len(metrics) <= 4 else 3
    rows = math.ceil(len(metrics) / columns)
    colours = [*COLOURS, *[OTHERS] * len(series)]
    with styled():
        figure = Figure(figsize=(max(8, 5 * columns), 3.2 * rows + 1.2), layout="constrained")
        for at, name in enumerate(metrics, 1):
            _draw_panel(figure.add_subplot(rows, columns, at), name, series, colours, goal)
        labels = [
            shortened(each.label, LONGEST_LABEL) + f" (mean ± deviation, n={each.averaged})" * bool(each.averaged)
            for each in series[: len(COLOURS)]
        ]
        handles = [Line2D([], [], color=colour) for colour in colours[: len(labels)]]
        if others := sum(1 if each.averaged else len(each.rows) for each in series[len(COLOURS) :]):
            handles.append(Line2D([], [], color=OTHERS))
            labels.append(f"{others} more")
        if any(row.ranks_last for each in series for row in each.rows):
            handles.append(Line2D([], [], color=ALARM, marker="x", linestyle=""))
            labels.append("failed, or went NaN")
        figure.legend(handles, labels, loc="outside lower center", ncols=max(2, columns), frameon=False)
        return to_bytes(figure, image_format)


def _draw_panel(axes: Axes, name: str, series: Sequence[Series], colours: Sequence[str], goal: Goal | None) -> None:
    drawn = [(rank, row) for rank, each in enumerate(series) for row in each.rows if row.curves.get(name)]
    axes.set_title(shortened(name, LONGEST_LABEL), loc="left", fontweight="bold")
    if not drawn:  # only runs that are left out of their means have it
        return
    lines, by_step = curve_layout.lines_of(row.curves[name] for _, row in drawn)
    unit, unit_size = x_unit(by_step, max(x for line in lines for x, _ in line))
    means = _means(series, [rank for rank, _ in drawn], lines)
    low, high, is_log = curve_layout.scale_for(name, lines, [row.run for _, row in drawn])
    bands = (y for mean in means.values() for y in (*mean.lows, *mean.highs) if math.isfinite(y))
    ys = [low, high, *(y for y in bands if y > low / 2 or not is_log)]  # near 0, a log scale has no end
    set_scale(axes, min(ys), max(ys), is_log)
    for rank, mean in means.items():
        _draw_mean(axes, mean, unit_size, colours[rank], 2 + 1 / (rank + 1))
    for (rank, row), line in zip(drawn, lines, strict=True):
        if rank in means:
            continue
        xs, ys = [x / unit_size for x, _ in line], [math.nan if value is None else value for _, value in line]
        colour, height = colours[rank], 2 + 1 / (rank + 1)
        style = ":" if row.note == STOPPED_EARLY else "-"
        axes.plot(xs, ys, style, color=colour, linewidth=1.3, zorder=height, marker="." if len(xs) == 1 else "")
        if row.ranks_last and (finite := [(x, y) for x, y in zip(xs, ys, strict=True) if not math.isnan(y)]):
            axes.plot(*finite[-1], "x", color=ALARM, zorder=4)
        if goal and goal.metric == name and row.best:
            at = row.curves[name].index(row.best)
            axes.plot(xs[at], ys[at], "o", color=colour, markersize=4, zorder=height)
    axes.set_xlabel(unit)


def _means(series: Sequence[Series], ranks: Sequence[int], lines: Sequence[curve_layout.Line]) -> dict[int, MeanCurve]:
    """Return the mean of each series that has one, by its rank."""
    by_rank: dict[int, list[curve_layout.Line]] = {}
    for rank, line in zip(ranks, lines, strict=True):
        by_rank.setdefault(rank, []).append(line)
    return {rank: mean for rank, its in by_rank.items() if series[rank].averaged and (mean := mean_curve(its))}


def _draw_mean(axes: Axes, mean: MeanCurve, unit_size: int, colour: str, height: float) -> None:
    xs = [x / unit_size for x in mean.xs]
    axes.plot(xs, mean.means, color=colour, linewidth=1.3, zorder=height, marker="" if xs[1:] else ".")
    # The band of a single point has no area, so it needs an edge.
    axes.fill_between(xs, mean.lows, mean.highs, color=colour, alpha=0.2, linewidth=0 if xs[1:] else 6)
