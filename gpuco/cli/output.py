"""Prints lines, JSON and CSV. Text is styled only on a terminal, and not with NO_COLOR."""

from __future__ import annotations

import json
import os
import re
import sys

from gpuco.common.errors import InputError
from gpuco.common.text import print_notice, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, TypeVar

    from gpuco.cli.fields import Fields

    T = TypeVar("T")
SGR_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def is_terminal() -> bool:
    return sys.stdout.isatty()


def is_rich() -> bool:
    """Whether text may be styled.

    - `NO_COLOR`: Any value turns colours off, as `TERM=dumb` does. In a pipe they are always off.
    """
    return is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def is_unicode() -> bool:
    return sys.stdout.encoding.lower() == "utf-8"


def print_json(value: object, fields: Fields | None = None) -> None:
    """A dataclass is printed as an object of its fields."""
    if fields:
        from gpuco.cli.fields import cut_down

        value = cut_down(value, fields)
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=_fields_of))


def _fields_of(record: Any) -> dict[str, Any]:
    from dataclasses import asdict  # slow to import, and most commands print no dataclass

    return asdict(record)


def say(*lines: str, style: str | None = None) -> None:
    """Print lines. On a terminal, a long line breaks between words, and goes on under its last column."""
    columns = width() if sys.stdout.isatty() else None
    for line in map(printable, lines):
        if columns and len(line) > columns:
            import textwrap

            last_column = line.rfind("  ", 0, columns // 2)
            indent = " " * (last_column + 2 if last_column >= 0 else 0)
            line = textwrap.fill(
                line, columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
        print(styled(line, style))


def heading(text: str) -> None:
    print(f"\n{styled(printable(text), 'bold')}")


def styled(text: str, style: str | None) -> str:
    return f"\x1b[{SGR_CODES[style]}m{text}\x1b[0m" if style and is_rich() else text


def notes(lines: Sequence[str]) -> None:
    if lines:
        heading("Notes on the data")
        say(*(f"  {line}" for line in lines))


def width() -> int:
    """Return the terminal's width, as shutil would. That module is slow to import.

    - `COLUMNS`: The width of tables on a terminal.
    """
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
    print_notice(f"wrote {path}")


def refuse_to_overwrite(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Refuse an output file that looks like an input. `--html a.csv b.csv` is easily typed, and would destroy a log."""
    for path in filter(None, outputs):
        is_input = os.path.exists(path) and any(os.path.exists(p) and os.path.samefile(path, p) for p in inputs)
        if is_input or (os.path.isfile(path) and path.lower().endswith((".csv", ".log", ".gz", ".xml", ".txt"))):
            raise InputError(
                f"{path} looks like a recording, and would be overwritten. Name another file for the output."
            )


def print_csv(headers: Sequence[str], rows: Iterable[Iterable[object]], is_exact: bool = False) -> None:
    """Print CSV. Numbers are rounded to four decimals, unless `is_exact` is set."""
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_as_cell, headers))
    writer.writerows([cell if is_exact and type(cell) is float else _as_cell(cell) for cell in row] for row in rows)


def _as_cell(value: object) -> object:
    """Return a value for CSV. Text that begins like a formula is quoted, or a spreadsheet would run it."""
    if isinstance(value, str):
        text = printable(value)
        is_formula = text.lstrip().startswith(FORMULA_SIGNS) and not re.fullmatch(r"-?\d*\.?\d+(?:e[-+]?\d+)?", text)
        return "'" + text if is_formula else text
    return round(value, 4) if isinstance(value, float) else value


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)
