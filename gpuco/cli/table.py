"""Prints tables: fitted to a terminal, and never cut short in a pipe. rich is too slow to load for `queue`."""

from __future__ import annotations

import itertools
import sys
import unicodedata
from collections.abc import Collection, Sequence

from gpuco.cli.output import is_terminal, say, styled, width
from gpuco.common.text import printable

MISSING = "-"
STYLES = {
    "running": "cyan",
    "busy": "cyan",
    "paused": "yellow",
    "suspended": "yellow",
    "held": "yellow",
    "done": "green",
    "idle": "green",
    "failed": "red",
    "lost": "red",
    "cancelled": "dim",
    "stopped early": "dim",
    "drained": "dim",
    "unknown": "dim",
    "cooling": "blue",
    "compute": "red",
    "memory": "magenta",
    "light": "green",
}
STYLED_COLUMNS = ("state", "class")


GAP = "  "
NARROWEST, NARROWEST_BESIDE_OPTIONAL = 12, 24  # of a column that gives way


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    wrapping: Collection[str] = (),
    title: str = "",
    keep_case: bool = False,
    cut: Collection[str] = (),
    last_may_move: bool = False,
    optional: Sequence[str] = (),
) -> None:
    """Print a table. Headers that are all empty are not shown.

    On a narrow terminal, the last column first moves to a line of its own, if it may. Then the `wrapping` and `cut`
    columns give way, and the `optional` ones are left out in turn. If that is not enough, the table is split in two.
    """
    table = [[MISSING if cell is None else str(cell) for cell in row] for row in rows]
    if has_header := any(headers):
        table.insert(0, [header if keep_case else header.upper() for header in headers])
    whole = "".join(map("".join, table))
    is_plain = whole.isascii() and whole.isprintable()  # so that a long table needs no work for each cell
    table = table if is_plain else [list(map(printable, row)) for row in table]
    widths = [max(map(len if is_plain else width_of, column)) for column in zip(*table, strict=True)]
    if is_terminal() and table:
        widths = widths[:-1] if last_may_move and _excess(widths) > 0 else widths
        flexible = [header in (*wrapping, *cut) or not (has_header or at == 0) for at, header in enumerate(headers)]
        has_optional = any(header in headers for header in optional)
        _narrow(widths, flexible[: len(widths)], NARROWEST_BESIDE_OPTIONAL if has_optional else NARROWEST)
    if is_terminal() and _excess(widths) > 0 and len(headers) > 2:
        for at, columns in enumerate(_narrower_tables(headers, optional)):
            if at:
                print()
            part = [[row[column] for column in columns] for row in rows]
            shown, moves = [headers[column] for column in columns], last_may_move and len(headers) - 1 in columns
            print_table(shown, part, wrapping, "" if at else title, keep_case, cut, moves, optional)
        return
    if title:
        say(title, style="bold")
    if is_plain and not is_terminal():
        form = GAP.join(f"{{:{room}}}" if room else "{}" for room in widths)
        sys.stdout.write("".join(f"{form.format(*row).rstrip()}\n" for row in table))
        return
    for number, row in enumerate(table):
        is_header = has_header and number == 0
        for line in _lines(row, headers, widths, cut):
            print(styled(line, "bold" if is_header else None))
        if len(widths) < len(row) and row[-1] and not is_header:
            moved = "(the same reason)" if row[-1] == table[number - 1][-1] else row[-1]
            print(styled(" " * widths[0] + GAP + moved, "dim"))


def print_facts(title: str, facts: Sequence[tuple[str, object]]) -> None:
    """Print names beside their values. Those whose value is None are left out."""
    print_table(("", ""), [(f"  {name}", value) for name, value in facts if value is not None], title=title)


def _narrower_tables(headers: Sequence[str], optional: Sequence[str]) -> list[list[int]]:
    """Return the columns without the first optional one, or else two halves that both begin with the first column."""
    columns, middle = list(range(len(headers))), (len(headers) + 1) // 2
    if dropped := next((header for header in optional if header in headers), None):
        return [[at for at in columns if headers[at] != dropped]]
    return [columns[:middle], [0, *columns[middle:]]]


def _excess(widths: list[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1) - width()


def _narrow(widths: list[int], flexible: list[bool], narrowest: int) -> None:
    """Narrow the flexible columns, the widest first, until the table fits."""
    columns = [at for at, is_flexible in enumerate(flexible) if is_flexible]
    for at in columns:
        widths[at] = min(widths[at], width())
    for _ in range(_excess(widths) if columns else 0):
        if widths[widest := max(columns, key=widths.__getitem__)] > narrowest:
            widths[widest] -= 1


def _lines(row: list[str], headers: Sequence[str], widths: list[int], cut: Collection[str]) -> list[str]:
    columns = [_fit(cell, room, header in cut) for cell, header, room in zip(row, headers, widths, strict=False)]
    lines = []
    for pieces in itertools.zip_longest(*columns, fillvalue=""):
        padded = (
            styled(piece, _style_of(piece) if header in STYLED_COLUMNS else None) + " " * (room - width_of(piece))
            for piece, header, room in zip(pieces, headers, widths, strict=False)
        )
        lines.append(GAP.join(padded).rstrip())
    return lines


def _style_of(state: str) -> str | None:
    return "red" if state.endswith((", NaN", ", stalled")) else STYLES.get(state)


def _fit(cell: str, room: int, is_cut: bool) -> list[str]:
    if width_of(cell) <= room:
        return [cell]
    characters = room if width_of(cell) == len(cell) else room // 2
    if is_cut:
        return [f"{cell[: characters // 2]}…{cell[len(cell) - (characters - 1) // 2 :]}"]  # names differ at their ends
    import textwrap

    return textwrap.wrap(cell, characters, break_on_hyphens=False)


def width_of(text: str) -> int:
    """Return how many of a terminal's columns the text takes."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
