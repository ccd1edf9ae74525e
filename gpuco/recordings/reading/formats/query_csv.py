"""Reads `nvidia-smi --query-gpu=... --format=csv`, and any other table with a header: a script's own, DCGM's or
GPU-Z's.

It can have any fields in any order, with or without units. Without a header, give `--fields`. GPU-Z's power limit is
worked out from its % TDP.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuco.common.errors import InputError
from gpuco.recordings.reading import delimited, evidence, fields, own_names
from gpuco.recordings.reading.cells import UNREADABLE
from gpuco.recordings.reading.table_builder import TableBuilder, UnusableLogError

MAX_COLUMNS = 1000
_KNOWN = 1_000_000  # the credibility of a header with nvidia-smi's names
_HOW_TO_VOUCH = "If they are, put gpu in their names, or give the number of cards with --gpus N."
_VALUE = re.compile(r'\s*"?(\d[\d.,/: -]*(W|MHz|%|MiB)?|\[.*\])"?\s*')


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    is_given: bool = False  # by the user, whose word counts for more than a guess at a header's names


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_header, lines))


def has_own_names_only(lines: Sequence[str]) -> bool:
    return not any(_has_known_name(layout.names) for layout in filter(None, map(_header, lines)))


def count_unnamed_fields(lines: Sequence[str]) -> int | None:
    """Return the number of fields in a row, if the lines look like a log without a header."""
    rows = _typical_rows(lines)[1]
    values = [cell for row in rows for cell in row]
    looks_numeric = values and sum(bool(_VALUE.fullmatch(cell)) for cell in values) >= len(values) / 2
    return len(rows[0]) if looks_numeric else None


def named_layout(lines: Sequence[str], names: list[str]) -> Layout:
    separator, rows = _typical_rows(lines)
    if rows and len(rows[0]) != len(names):
        raise InputError(
            f"its rows have {len(rows[0])} fields, but --fields names {len(names)}. "
            f"Name every field of this row, in order: {separator.join(rows[0]).strip()[:200]}"
        )
    return Layout(separator, names, is_given=True)


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    layout = max(filter(None, map(_header, start)), key=_credibility)
    rows = [delimited.split(line, layout.separator) for line in start if not _header(line)]
    read_rows(lines, builder, layout, evidence.names_a_card(layout.names, rows))


def read_rows(lines: Iterable[str], builder: TableBuilder, layout: Layout, rows_name_a_card: bool = False) -> None:
    reader = _Reader(builder, layout, rows_name_a_card)
    for number, line in enumerate(lines, 1):
        cells = line.split(reader.separator)
        plain = len(cells) == reader.width and reader.probe[cells[reader.probe_at]] < UNREADABLE  # False for NaN
        if plain and line[-1] == "\n" and '"' not in line:
            builder.add(cells, number)
        elif line[-1] != "\n" and len(cells) == reader.width and builder.ends_mid_value(cells[-1]):
            builder.lose("with missing data", number)
        else:
            reader.read_irregular(line, number)


class _Reader:
    def __init__(self, builder: TableBuilder, layout: Layout, rows_name_a_card: bool) -> None:
        self.builder, self._rows_name_a_card = builder, rows_name_a_card
        self._layout: Layout | None = None
        self._headers: dict[str, Layout | None] = {}
        # A program's output in the log can look like a header of own names.
        self._least_credibility = _KNOWN if layout.is_given else _credibility(layout)
        self._apply_layout(layout)

    def read_irregular(self, line: str, number: int) -> None:
        cells = delimited.split(line, self.separator)
        if len(cells) > self.width and self.separator == "," and len(line.split(", ")) == self.width:
            cells = line.split(", ")  # decimal commas have no space after them
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        if self.named_width <= len(cells) < self.width:
            cells += [""] * (self.width - len(cells))
        values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
        if not values and (layout := self._header_of(line)):
            self._apply_layout(layout)
            self.builder.end_block()
        elif len(cells) == self.width and (values or "active" in line.lower() or "N/A" in line):
            self.builder.add(cells, number)
        elif values > 1:
            # Another program's output may have numbers too, but does not start as the rows do.
            is_a_row = not self.builder.last_row or _shape(cells) == _shape(self.builder.last_row)
            count = self.builder.lose if is_a_row else self.builder.skip
            count("with missing data" if len(cells) < self.width else "with too many fields", number)
        else:
            self.builder.add_other_line(line, number)

    def _header_of(self, line: str) -> Layout | None:
        if line not in self._headers:
            if len(self._headers) > 1000:
                self._headers.clear()
            layout = _header(line)
            self._headers[line] = layout if layout and _credibility(layout) >= self._least_credibility else None
        return self._headers[line]

    def _apply_layout(self, layout: Layout) -> None:
        if layout == self._layout:
            return
        builder, self._layout = self.builder, layout
        is_vouched_for = layout.is_given or builder.is_of_gpus
        doubtful = [] if is_vouched_for else own_names.doubtful_names(layout.names, self._rows_name_a_card)
        builder.set_fields(layout.names, left_out=doubtful)
        listed = ", ".join(name.strip() for name in doubtful)
        if not any(map(fields.is_reading, builder.columns)):
            raise UnusableLogError(
                f"has nothing to show that these are a GPU's: {listed}. {_HOW_TO_VOUCH}"
                if doubtful
                else "repeats the names of its readings. Give each its card's number, as in gpu0_temp and gpu1_temp."
            )
        builder.describe_fields()
        if doubtful:
            builder.note(f"Nothing shows that these are a GPU's, so they are not used: {listed}. {_HOW_TO_VOUCH}")
        self.separator, self.width = layout.separator, len(layout.names)
        self.named_width = max(position for position, name in enumerate(layout.names, 1) if name.strip())
        # One widely supported reading is probed: if it is a number, the row can take the fast path.
        readings = [column for column in ("temperature_c", "used_mib", *builder.columns) if column in builder.columns]
        column = next(column for column in readings if column and fields.is_reading(column))
        self.probe_at, self.probe = builder.columns.index(column), builder.readers[column]


def _shape(cells: Sequence[str]) -> list[str]:
    """Return how a row starts, whatever its numbers."""
    return [re.sub(r"\d+", "0", cell.strip()) for cell in cells[:2]]


def _header(line: str) -> Layout | None:
    if "--query" in line:  # an echoed command
        return None
    best = Layout(*delimited.split_header(line))
    if _has_known_name(best.names):
        return best
    # One word that could be a column's name is more likely a title, or a program's output.
    columns = [field.column for field in map(own_names.field_of, best.names[:MAX_COLUMNS]) if field]
    is_table = len(best.names) > 1 or re.fullmatch(r"\w+_\w+", line.strip())
    has_values = any(_VALUE.fullmatch(name) for name in best.names)
    return best if is_table and not has_values and any(map(fields.is_reading, columns)) else None


def _credibility(layout: Layout) -> int:
    return _KNOWN if _has_known_name(layout.names) else sum(map(bool, own_names.fields_of(layout.names)))


def _has_known_name(names: Sequence[str]) -> bool:
    return any(fields.is_reading(fields.column_of(name)) and own_names.field_of(name) for name in names)


def _typical_rows(lines: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Return the separator and the rows of the usual width. A comma is the last choice, as it may be decimal."""
    with_digits = [line for line in lines if re.search(r"\d", line)]
    separator = next((mark for mark in ";\t" if sum(mark in line for line in with_digits) > len(with_digits) / 4), ",")
    by_width: dict[int, list[list[str]]] = {}
    for cells in (delimited.split(line.rstrip().rstrip(separator), separator) for line in with_digits):
        by_width.setdefault(len(cells), []).append(cells)
    return separator, max(by_width.values(), key=lambda rows: len(rows) * len(rows[0]), default=[])
