"""Draws the runs' curves with matplotlib: a panel for each metric, with the leading runs in colour."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpuco.cli.inspect.results.history import go_by_step
from gpuco.cli.inspect.results.rows import STEP, VALUE, RunRow
from gpuco.common.text import printable
from gpuco.display.ranking import Goal, direction_of

COLOURS = ("#0369a1", "#c2410c", "#15803d", "#7c3aed", "#be185d", "#a16207", "#0891b2", "#1e293b")
OTHERS, SPOILED = "#cbd5e1", "#ef4444"
LONGEST_LABEL = 60
LOG_SCALE_FROM = 30  # the ratio of a loss's highest value to its lowest
LARGEST_DRAWN = 1e300  # matplotlib's own sums overflow beyond it
STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # dollar signs in a name are not TeX
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
}


class Series(NamedTuple):
    """Runs that share a colour."""

    label: str
    rows: Sequence[RunRow]


def draw(series: Sequence[Series], metrics: Sequence[str], goal: Goal | None) -> bytes:
    """Return a PNG. The series come best first, and a dot marks the best point by `goal`."""
    columns = 1 if len(metrics) == 1 else 2 if len(metrics) <= 4 else 3
    rows = math.ceil(len(metrics) / columns)
    colours = [*COLOURS, *[OTHERS] * len(series)]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type, unused-ignore]
        warnings.simplefilter("ignore")  # a glyph that the font lacks, or a crowded layout
        figure = Figure(figsize=(max(8, 5 * columns), 3.2 * rows + 1.2), layout="constrained")
        for at, name in enumerate(metrics, 1):
            _draw_panel(figure.add_subplot(rows, columns, at), name, series, colours, goal)
        labels = [_shortened(each.label) for each in series[: len(COLOURS)]]
        handles = [Line2D([], [], color=colour) for colour in colours[: len(labels)]]
        if others := sum(len(each.rows) for each in series[len(COLOURS) :]):
            handles.append(Line2D([], [], color=OTHERS))
            labels.append(f"{others} more")
        if any(row.ranks_last for each in series for row in each.rows):
            handles.append(Line2D([], [], color=SPOILED, marker="x", linestyle=""))
            labels.append("failed, or went NaN")
        figure.legend(handles, labels, loc="outside lower center", ncols=max(2, columns), frameon=False)
        figure.savefig(data := io.BytesIO(), format="png", dpi=110)
    return data.getvalue()


def _draw_panel(axes: Axes, name: str, series: Sequence[Series], colours: Sequence[str], goal: Goal | None) -> None:
    rows = [row for each in series for row in each.rows if row.curves.get(name)]
    by_step = go_by_step(row.curves[name] for row in rows)
    unit, unit_s = _time_unit(max((row.curves[name][-1][0] for row in rows), default=0.0))
    for rank, each in enumerate(series):
        for row in filter(lambda row: row.curves.get(name), each.rows):
            xs = [point[STEP] if by_step else point[0] / unit_s for point in row.curves[name]]
            ys = [_drawable(point[VALUE]) for point in row.curves[name]]
            colour, height = colours[rank], 2 + 1 / (rank + 1)
            style = ":" if row.note == "stopped_early" else "-"
            axes.plot(xs, ys, style, color=colour, linewidth=1.3, zorder=height, marker="." if len(xs) == 1 else "")
            if row.ranks_last and (finite := [(x, y) for x, y in zip(xs, ys, strict=True) if not math.isnan(y)]):
                axes.plot(*finite[-1], "x", color=SPOILED, zorder=4)
            if goal and goal.metric == name and row.best:
                at = row.curves[name].index(row.best)
                axes.plot(xs[at], ys[at], "o", color=colour, markersize=4, zorder=height)
    axes.set_title(_shortened(name), loc="left", fontweight="bold")
    axes.set_xlabel("step" if by_step else unit)
    _scale(axes, name, [row for row in rows if not row.ranks_last] or rows)


def _scale(axes: Axes, name: str, rows: Sequence[RunRow]) -> None:
    """Fit the axis to these runs, since one that has diverged would flatten all others."""
    values = [value for row in rows for point in row.curves[name] if not math.isnan(value := _drawable(point[VALUE]))]
    low, high = min(values, default=0.0), max(values, default=0.0)
    if direction_of(name) == "min" and 0 < low < high / LOG_SCALE_FROM:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.2, high * 1.2)
        axes.yaxis.set_major_formatter("{x:g}")  # the usual labels are TeX
        axes.yaxis.set_minor_formatter("")
    elif high > low:
        axes.set_ylim(low - (high - low) / 20, high + (high - low) / 20)


def _drawable(value: float | None) -> float:
    return value if value is not None and abs(value) < LARGEST_DRAWN else math.nan


def _time_unit(longest_s: float) -> tuple[str, int]:
    return ("hours", 3600) if longest_s > 3 * 3600 else ("minutes", 60) if longest_s > 180 else ("seconds", 1)


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"
