"""Tables and lines: rich on a terminal, plain and never cut short in a pipe or with NO_COLOR."""

from __future__ import annotations

import json
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

from gpuco.client.errors import InputError
from gpuco.client.text import printable
from gpuco.learn.duration import SOURCES
from gpuco.model.units import duration_text, memory_text

T = TypeVar("T")
MISSING = "-"
STYLES = {
    "running": "cyan",
    "busy": "cyan",
    "paused": "yellow",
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


def is_rich() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def say(*lines: str) -> None:
    """On a terminal, a long line breaks between words, and goes on under its last column."""
    columns = width() if sys.stdout.isatty() else None
    for line in map(printable, lines):
        if columns and len(line) > columns:
            last_column = line.rfind("  ", 0, columns // 2)
            indent = " " * (last_column + 2 if last_column >= 0 else 0)
            line = textwrap.fill(
                line, columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
        print(line)


def heading(text: str) -> None:
    print(f"\n\x1b[1m{printable(text)}\x1b[0m" if is_rich() else f"\n{printable(text)}")


def notes(lines: Sequence[str]) -> None:
    if lines:
        heading("Notes on the data")
        say(*(f"  {line}" for line in lines))


def width() -> int:
    return shutil.get_terminal_size((160, 24)).columns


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


def quantity(value: float | None, unit: str, digits: int = 0) -> str | None:
    return None if value is None else f"{value:.{digits}f}{unit}"


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else duration_text(seconds)


def memory(mib: float | None) -> str | None:
    return None if mib is None else memory_text(mib)


def moment(epoch_s: float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str | None:
    return None if epoch_s is None else time.strftime(form, time.localtime(epoch_s))


def listed(values: Sequence[object]) -> str | None:
    return ",".join(map(str, values)) or None


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)


def roughly(seconds: float) -> str:
    """An estimate deserves no second unit."""
    return duration_text(round(seconds / 60) * 60 if seconds > 100 else max(1, round(seconds)))


def estimate(work: dict[str, Any]) -> str:
    likely = f"likely {roughly(work['low_s'])} to {roughly(work['high_s'])}"
    return f"{roughly(work['seconds'])} ({likely}; {SOURCES[work['source']]})"
