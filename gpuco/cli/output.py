"""Tables and lines: rich on a terminal, plain and never cut short in a pipe or with NO_COLOR."""

from __future__ import annotations

import json
import os
import sys

from gpuco.common.errors import InputError
from gpuco.common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence
    from typing import TypeVar

    T = TypeVar("T")
MISSING = "-"
STYLES = {
    "running": "cyan",
    "busy": "cyan",
    "paused": "yellow",
    "held": "yellow",
    "done": "green",
    "idle": "green",
    "failed": "red",
    "lost": "red",
    "cancelled": "dim",
    "drained": "dim",
    "unknown": "dim",
    "cooling": "blue",
    "compute": "red",
    "memory": "magenta",
    "light": "green",
}
STYLED_COLUMNS = ("state", "class")


SGR_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
NARROWEST_NAME = 16


def is_terminal() -> bool:
    return sys.stdout.isatty()


def is_rich() -> bool:
    return is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def say(*lines: str) -> None:
    """On a terminal, a long line breaks between words, and goes on under its last column."""
    columns = width() if sys.stdout.isatty() else None
    for line in map(printable, lines):
        if columns and len(line) > columns:
            import textwrap

            last_column = line.rfind("  ", 0, columns // 2)
            indent = " " * (last_column + 2 if last_column >= 0 else 0)
            line = textwrap.fill(
                line, columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
        print(line)


def heading(text: str) -> None:
    print(f"\n{_styled(printable(text), 'bold')}")


def _styled(text: str, style: str | None) -> str:
    return f"\x1b[{SGR_CODES[style]}m{text}\x1b[0m" if style and is_rich() else text


def notes(lines: Sequence[str]) -> None:
    if lines:
        heading("Notes on the data")
        say(*(f"  {line}" for line in lines))


def width() -> int:
    """As shutil has it, which is slow to import."""
    try:
        return int(os.environ.get("COLUMNS") or os.get_terminal_size(sys.stdout.fileno()).columns) or 160
    except (OSError, ValueError):
        return 160


def write_file(path: str, data: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name a file in a folder that you can write."
        ) from None
    print(f"gpuco: wrote {printable(path)}", file=sys.stderr)


def refuse_to_overwrite(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """`--html a.csv b.csv` is easily typed, and would destroy a log."""
    for path in filter(None, outputs):
        is_input = os.path.exists(path) and any(os.path.exists(p) and os.path.samefile(path, p) for p in inputs)
        if is_input or (os.path.isfile(path) and path.lower().endswith((".csv", ".log", ".gz", ".xml", ".txt"))):
            raise InputError(
                f"{path} looks like a recording, and would be overwritten. Name another file for the output."
            )


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    wrapping: Collection[str] = (),
    title: str = "",
    keep_case: bool = False,
) -> None:
    """Only the `wrapping` columns give way on a narrow terminal. Headers that are all empty are not shown."""
    cells = [[MISSING if cell is None else printable(str(cell)) for cell in row] for row in rows]
    shown = [printable(header) if keep_case else header.upper() for header in headers]
    if is_rich():
        _print_rich(headers, shown, cells, wrapping, printable(title))
        return
    if any(headers):
        cells.insert(0, shown)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say(*([title] if title else []))
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_rows(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A table without rich, which alone would use up `queue`'s time. The second column gives way, and the last
    moves to a line of its own."""
    if not is_terminal():
        print_table(headers, rows)
        return
    table = [[MISSING if cell is None else printable(str(cell)) for cell in row] for row in rows]
    *widths, last_width = (max(map(len, column)) for column in zip(headers, *table, strict=True))
    room = width() - sum(widths) - 2 * len(widths)
    widths[1] = min(widths[1], max(NARROWEST_NAME, widths[1] + room + 2))
    is_beside, before = room >= last_width, ""
    for position, (*cells, last) in enumerate([[header.upper() for header in headers], *table]):
        fitted = (c.ljust(w) if len(c) <= w else c[: w - 1] + "…" for c, w in zip(cells, widths, strict=True))
        styles = (STYLES.get(c) if h in STYLED_COLUMNS else None for h, c in zip(headers, cells, strict=False))
        line = "  ".join((*map(_styled, fitted, styles), *[last] * is_beside)).rstrip()
        print(line if position else _styled(line, "bold"))
        if position and last and not is_beside:
            print(_styled(" " * (widths[0] + 2) + ("likewise" if last == before else last), "dim"))
        before = last


def print_csv(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    import csv

    csv.writer(sys.stdout, lineterminator="\n").writerows([headers, *(map(_as_cell, row) for row in rows)])


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, str):
        text = printable(value)
        is_number = text.lstrip("-").replace(".", "", 1).isdecimal() and not text.startswith("--")
        return "'" + text if text.lstrip().startswith(tuple("=+-@＝＋－＠")) and not is_number else text
    return round(value, 4) if isinstance(value, float) else value


def print_facts(title: str, facts: Sequence[tuple[str, object]]) -> None:
    """Those that are None are left out."""
    print_table(("", ""), [(f"  {name}", value) for name, value in facts if value is not None], title=title)


def _print_rich(
    headers: Sequence[str], shown: list[str], cells: list[list[str]], wrapping: Collection[str], title: str
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headers), header_style="bold")
    for position, header in enumerate(headers):
        wraps = header in wrapping or (not any(headers) and position > 0)
        table.add_column(Text(shown[position]), no_wrap=not wraps, overflow="fold" if wraps else "ellipsis")
    for row in cells:
        styles = (
            STYLES.get(cell, "") if header in STYLED_COLUMNS else "" for header, cell in zip(headers, row, strict=True)
        )
        table.add_row(*map(Text, row, styles))
    console = Console()
    if title:
        console.print(Text(title, "bold"))
    console.print(table)


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)
