"""Prints the runs' curves: as one long table for a spreadsheet, or as a line of blocks for each."""

from __future__ import annotations

from gpuco.cli import output
from gpuco.cli.inspect.results.headers import told_apart
from gpuco.cli.inspect.results.listing import identifying_columns, slowed_columns
from gpuco.cli.table import print_table
from gpuco.display import figures
from gpuco.display.curve_layout import go_by_step
from gpuco.display.result_rows import STEP, VALUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.cli.inspect.results.columns import Columns
    from gpuco.display.result_rows import RunRow
    from gpuco.model.curve import Point

WIDTH = 24
BLOCKS, ASCII_BLOCKS, NOT_FINITE = "▁▂▃▄▅▆▇█", "_.-=+*#", "x"


def print_csv(rows: Sequence[RunRow], columns: Columns) -> None:
    """Print a row for each point.

    A row for each point: `id`, the parameters, `state`, `metric`, `t_s`, `step` and `value`. `t_s` counts the seconds
    that the job has run.
    """
    headers, cells = zip(*identifying_columns(rows, columns), *slowed_columns(rows), strict=True)
    points = (
        (*which, row.run["state"], name, t_s, figures.step(step), "nan" if value is None else value)
        for row, which in zip(rows, zip(*cells, strict=True), strict=True)
        for name in columns.metrics
        for t_s, step, value, _ in row.curves.get(name, ())
    )
    output.print_csv(told_apart((*headers, "state", "metric", "t_s", "step", "value")), points, is_exact=True)


def print_curves(rows: Sequence[RunRow], columns: Columns) -> None:
    headers, cells = zip(*identifying_columns(rows, columns), strict=True)
    for at, name in enumerate(columns.metrics):
        curves = [row.curves.get(name, []) for row in rows]
        axis = STEP if go_by_step(curves) else 0
        first = min((curve[0][axis] or 0.0 for curve in curves if curve), default=0.0)
        last = max((curve[-1][axis] or 0.0 for curve in curves if curve), default=0.0)
        width = min(WIDTH, max(map(len, curves)))
        table = [
            (*which, row.state_text, _blocks(curve, axis, first, last, width) or None, *figures.of_curve(curve))
            for row, which, curve in zip(rows, zip(*cells, strict=True), curves, strict=True)
        ]
        span = f"steps {figures.step(first)} to {figures.step(last)}" if axis else f"over {figures.duration(last)}"
        output.say(*[""] * (at > 0))
        print_table(
            told_apart((*headers, "state", "curve", "first", "lowest", "highest", "last")),
            table,
            title=f"{name}, {span}" if width else name,
            keep_case=True,
            cut=columns.to_cut,
            optional=("first",),
        )
    if columns.metrics:
        output.say("Each curve runs from its own lowest to its own highest. --png FILE draws them on one scale.")


def _blocks(curve: list[Point], axis: int, first: float, last: float, width: int) -> str:
    """Draw the latest value in each of `width` equal stretches, as far as the run has got."""
    blocks = BLOCKS if output.is_unicode() else ASCII_BLOCKS
    values = [
        point[VALUE] / 2 for point in curve if point[VALUE] is not None
    ]  # halved, so that a difference cannot overflow
    low, high, line = min(values, default=0.0), max(values, default=0.0), ""
    for number, point in enumerate(curve):
        share = ((point[axis] or 0.0) - first) / (last - first) if last > first else number / max(1, len(curve) - 1)
        place = min(width - 1, max(0, round(share * (width - 1))))
        level = None if point[VALUE] is None else (point[VALUE] / 2 - low) / (high - low) if high > low else 0.0
        block = NOT_FINITE if level is None else blocks[round(level * (len(blocks) - 1))]
        line = line[:place].ljust(place, line[-1:] or " ") + block
    return line
