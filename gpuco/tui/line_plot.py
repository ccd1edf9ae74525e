"""Draws curves with braille dots, in the terminal's own colours."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gpuco.common.units import duration_text
from gpuco.display import curve_layout
from gpuco.tui.text import Line, styled

BLANK_BRAILLE = 0x2800
DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # by column and row within a cell
NOT_FINITE_MARK = "×"
LABEL_WIDTH = 8


class Series(NamedTuple):
    line: curve_layout.Line
    style: str
    mark: str = ""  # at its end, so that nothing depends on colour alone


def plot(series: Sequence[Series], scale: curve_layout.Scale, by_step: bool, width: int, height: int) -> list[Line]:
    """Return `height` lines, of which the last is the x axis. The first series is drawn over the others."""
    columns, rows = max(4, width - LABEL_WIDTH - 1), max(2, height - 1)
    xs = [x for each in series for x, _ in each.line] or [0.0]
    canvas = _Canvas(columns, rows, min(xs), max(xs), scale)
    for each in reversed(series):
        canvas.draw(each)
    for each in reversed(series):
        canvas.mark(each)
    labels = {0: scale.high, rows - 1: scale.low} if scale.high > scale.low else {rows // 2: scale.low}
    lines = [
        [
            styled(
                f"{labels[row]:.3g}" if row in labels else "log" * (scale.is_log and row == rows // 2),
                "dim",
                LABEL_WIDTH,
                True,
            ),
            styled("┤" if row in labels else "│", "dim"),
            *canvas.row(row),
        ]
        for row in range(rows)
    ]
    first, last = (f"step {x:.7g}" if by_step else duration_text(max(0.0, min(x, 1e9))) for x in (min(xs), max(xs)))
    axis = f"{'':{LABEL_WIDTH}}└{f' {first} ':─<{max(0, columns - len(last) - 1)}} {last}"
    return [*lines, [styled(axis, "dim", LABEL_WIDTH + 1 + columns)]]


class _Canvas:
    def __init__(self, columns: int, rows: int, first_x: float, last_x: float, scale: curve_layout.Scale) -> None:
        self._columns, self._rows, self._first_x, self._last_x, self._scale = columns, rows, first_x, last_x, scale
        self._cells: dict[tuple[int, int], tuple[str, str]] = {}  # a character and its style, by column and row

    def draw(self, series: Series) -> None:
        """Join its points, except across a value that is not finite."""
        dots = [None if value is None else (self._across(x), self._down(value)) for x, value in series.line]
        own: dict[tuple[int, int], int] = {}
        for before, dot in itertools.pairwise([None, *dots]):
            if dot:
                (x0, y0), (x1, y1) = before or dot, dot
                steps = max(abs(x1 - x0), abs(y1 - y0), 1)
                for step in range(steps + 1):
                    x, y = x0 + round((x1 - x0) * step / steps), y0 + round((y1 - y0) * step / steps)
                    own[x // 2, y // 4] = own.get((x // 2, y // 4), 0) | DOTS[x % 2][y % 4]
        for cell, bits in own.items():
            character, style = self._cells.get(cell, ("", ""))
            bits |= ord(character) - BLANK_BRAILLE if style == series.style else 0
            self._cells[cell] = chr(BLANK_BRAILLE + bits), series.style

    def mark(self, series: Series) -> None:
        finite = [(x, value) for x, value in series.line if value is not None]
        if series.line and series.line[-1][1] is None:
            x, value = finite[-1] if finite else (series.line[0][0], self._scale.high)
            self._cells[self._across(x) // 2, self._down(value) // 4] = NOT_FINITE_MARK, "bold red"
        elif series.mark and finite:
            self._cells[self._across(finite[-1][0]) // 2, self._down(finite[-1][1]) // 4] = series.mark, series.style

    def row(self, row: int) -> Line:
        cells = (self._cells.get((column, row), (" ", "none")) for column in range(self._columns))
        runs = itertools.groupby(cells, key=lambda cell: cell[1])
        return [styled("".join(character for character, _ in its), style) for style, its in runs]

    def _across(self, x: float) -> int:
        span = self._last_x - self._first_x
        return round((x - self._first_x) / span * (2 * self._columns - 1)) if span else 0

    def _down(self, value: float) -> int:
        return round((1 - self._scale.share_of(value)) * (4 * self._rows - 1))
