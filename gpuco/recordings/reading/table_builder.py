"""Collects the rows that a format's reader finds, turns them into columns, and counts what was skipped.

- Lines that are skipped are reported with their numbers. Another program's lines between the rows do no harm.
- If over MOST_LOST of the rows, and more than FEW_ROWS, cannot be read, the log gives no figures. A column with as
  many bad numbers is left out.
- A column of your own is left out if its peak is one that no GPU shows, such as 0.7 °C.
- A plain clock above FASTEST_GPU_MHZ MHz is a processor's. Then no plain name counts.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from gpuco.common.errors import InputError
from gpuco.common.units import counted
from gpuco.recordings.reading import evidence, fields, own_names, summaries
from gpuco.recordings.reading.cells import UNREADABLE, CellReader, TextReader, tidy
from gpuco.recordings.reading.timestamps import (
    DateLines,
    choose_date_order,
    is_bare_count,
    parse_timestamp,
    parse_timestamps,
    pass_midnights,
    with_dates,
)
from gpuco.recordings.trace import Array

BATCH_ROWS = 4096
LINES_NAMED = 5
MAX_NOTES = 8
MOST_LOST, FEW_ROWS = 0.1, 4  # a share of the rows; and a number that any log may lose, as at its ends
UNIT_HINTS = {
    "power_w": " If they are not watts, put the unit in the column's name, as in power_mw.",
    "temperature_c": " If they are not °C, put the unit in the column's name, as in temp_f.",
}
PLAUSIBLE_PEAKS = {"temperature_c": (5, 125), "sm_clock_mhz": (15, 5000)}
FASTEST_GPU_MHZ = 3500
BLOCK = "block"  # the column that numbers runs of rows with nothing between them
CLUE = "clue:"  # starts the columns that may show rows to be summaries; the header's name and a colon follow
_DAY_FIRST = "timestamp, day first"


class UnusableLogError(InputError):
    """A format's refusal of a log. Its message follows the log's name."""


@dataclass
class Tally:
    count: int = 0
    lines: list[int] = field(default_factory=list)

    def add(self, *lines: int) -> None:
        self.count += len(lines)
        self.lines = sorted({*self.lines, *lines[:LINES_NAMED]})[:LINES_NAMED]

    @property
    def where(self) -> str:
        more = ", ..." if self.count > len(self.lines) == LINES_NAMED else ""
        return f"{'lines' if len(self.lines) > 1 else 'line'} {', '.join(map(str, self.lines))}{more}"


class TableBuilder:
    def __init__(self, is_of_gpus: bool = False) -> None:
        self.is_of_gpus = is_of_gpus  # by the user's word
        self.columns: list[str | None] = []  # of the rows being added
        self.readers: dict[str, dict[str, float]] = {}
        self.texts = {column: TextReader() for column in fields.TEXTS}
        self.skipped: dict[str, Tally] = {}
        self.rows_read = self.rows_lost = 0  # lost rows are the skipped lines that held readings
        self.time_unit_is_assumed = False
        self._notes: list[str] = []
        self._misread: Counter[str] = Counter()  # by column: the cells with digits that gave no value
        self._dropped: list[str] = []
        self.names: Sequence[str] = ()
        self.last_row: Sequence[str] = ()
        self._fields: list[own_names.Field | None] = []
        self._time_unit_s: float | None = None  # if the name of the column of times says what its numbers count
        self._date_lines = DateLines()
        self._unreadable: dict[str, tuple[Tally, str]] = {}
        self._rows: list[Sequence[str]] = []
        self._lines: list[int] = []
        self._blocks: list[int] = []
        self._block_timestamps = [""]
        self._block_is_used = False
        self._batches: list[dict[str, Array]] = []

    def set_fields(self, names: Sequence[str], left_out: Sequence[str] = ()) -> None:
        found = own_names.fields_of(names, left_out)
        if found == self._fields:
            return
        self._convert()
        self.names, self._fields, self.columns = names, found, [each.column if each else None for each in found]
        for column, unit, _ in filter(None, found):
            if column == fields.TIME:
                self._time_unit_s = unit.scale if unit.name else None
                self.time_unit_is_assumed = unit == own_names.ASSUMED_SECONDS
            else:
                self.readers[column] = self.texts[column] if column in self.texts else CellReader(column, unit)

    def describe_fields(self) -> None:
        """Note how each column was taken, for a log whose names are not nvidia-smi's."""
        if description := own_names.describe(self.names, self._fields):
            self.note(description)

    @property
    def own_readings(self) -> dict[str, str]:
        """Return the names of the readings that are not nvidia-smi's, by column."""
        return {
            found.column: name.strip()
            for name, found in zip(self.names, self._fields, strict=True)
            if found and found.is_guessed and fields.is_reading(found.column)
        }

    def note(self, text: str) -> None:
        if text not in self._notes and len(self._notes) < MAX_NOTES:
            self._notes.append(text)

    def add(self, cells: Sequence[str], line: int) -> None:
        self._rows.append(cells)
        self._lines.append(line)
        self._blocks.append(len(self._block_timestamps) - 1)
        self._block_is_used = True
        self.last_row = cells
        if len(self._rows) >= BATCH_ROWS:
            self._convert()

    def ends_mid_value(self, last_cell: str, position: int = -1) -> bool:
        """Guess whether a file's last cell is truncated: it lacks the unit or the digits of those above it."""
        cell, above = last_cell.strip(), [row[position].strip() for row in self._rows[-16:]]
        if not above or not re.fullmatch(r"[\d.]+ ?M?i?H?", cell):
            return False
        has_units = all(re.search(r"\d ?(W|MHz|%|MiB)$", other) for other in above)
        return has_units or (
            all(len(cell) < len(other) for other in above) and any(other.startswith(cell) for other in above)
        )

    def end_block(self) -> None:
        if self._block_is_used:
            self._block_timestamps.append("")
            self._block_is_used = False
        self._block_timestamps[-1] = self._date_lines.current

    def add_other_line(self, text: str, line: int) -> None:
        """Handle a line that is not a row: a blank line, a date or noise."""
        if text.strip(' \t\n,;"|'):
            if not self._date_lines.accept(text):
                self.skip("with no readings", line)
            self.end_block()

    def skip(self, why: str, *lines: int) -> None:
        if lines:
            self.skipped.setdefault(why, Tally()).add(*lines)

    def lose(self, why: str, *lines: int) -> None:
        """Skip lines that held readings."""
        self.skip(why, *lines)
        self.rows_lost += len(lines)

    @property
    def has_lost_much(self) -> bool:
        return self.rows_lost > max(FEW_ROWS, MOST_LOST * (self.rows_read + self.rows_lost))

    def warnings(self) -> list[str]:
        skipped = [f"Skipped {counted(t.count, 'line')} {why} ({t.where})." for why, t in self.skipped.items()]
        return (
            skipped
            + self._notes
            + [
                f"Ignored {counted(tally.count, 'unreadable value')} of {fields.name_of(column)}, "
                f"such as {example[:30]!r} ({tally.where})."
                + (UNIT_HINTS.get(fields.base_of(column), "") if tally.count > LINES_NAMED else "")
                + (" That is too many, so the column is not used." if column in self._dropped else "")
                for column, (tally, example) in self._unreadable.items()
            ]
        )

    def finish(self) -> dict[str, Array]:
        """Return every column that has at least one value."""
        self._convert()
        lengths = [len(batch[BLOCK]) for batch in self._batches]
        table = {}
        for column in dict.fromkeys(column for batch in self._batches for column in batch):
            parts = [
                batch.pop(column, np.full(length, np.nan)) for batch, length in zip(self._batches, lengths, strict=True)
            ]
            values = np.concatenate(parts)
            read, misread = int(np.isfinite(values).sum()), self._misread[column]
            # Those that can be read are then suspect too: an idle card's milliwatts pass for watts.
            if read and misread > max(FEW_ROWS, MOST_LOST * (read + misread)):
                self._dropped.append(column)
            elif read and self._is_plausible(column, float(np.nanmax(values))):
                table[column] = values
        self._drop_a_processors_readings(table)
        if fields.TIME not in table:
            table.pop(_DAY_FIRST, None)
        if fields.TIME in table:
            table[fields.TIME] = pass_midnights(choose_date_order(table[fields.TIME], table.pop(_DAY_FIRST)))
        elif table and len(set(self._block_timestamps) - {""}) > 1:
            month_first, day_first = np.array([parse_timestamp(timestamp) for timestamp in self._block_timestamps]).T
            table["block_time"] = pass_midnights(choose_date_order(month_first, day_first))[table[BLOCK].astype(int)]
        return table

    def _drop_a_processors_readings(self, table: dict[str, Array]) -> None:
        """Leave out every reading with a plain name, if one of them is a clock that only a processor reaches."""
        plain = {column: name for column, name in self.own_readings.items() if not evidence.is_a_gpus(name)}
        peak_mhz = max((np.nanmax(table[column]) for column in plain.keys() & table if "_mhz" in column), default=0)
        if peak_mhz > FASTEST_GPU_MHZ and not self.is_of_gpus:
            for column in plain:
                table.pop(column, None)
            self.note(f"A clock of {peak_mhz:g} MHz is no GPU's, so these are left out: {', '.join(plain.values())}.")

    def _is_plausible(self, column: str, peak: float) -> bool:
        """Whether a column that was known only by its name holds what a GPU could show. If not, note that."""
        least, most = PLAUSIBLE_PEAKS.get(fields.base_of(column).partition("|")[0], (peak, peak))
        if (name := self.own_readings.get(column)) and not least <= peak <= most:
            self.note(f"{name} is not used: its peak of {peak:g} is no GPU's. Put its unit in its name.")
            return False
        return True

    def _convert(self) -> None:
        rows, lines = self._rows, np.array(self._lines)
        batch = {BLOCK: np.array(self._blocks, dtype=float)}
        self._rows, self._lines, self._blocks = [], [], []
        if not rows:
            return
        for position, column in enumerate(self.columns):
            cells = map(itemgetter(position), rows)
            if column == fields.TIME:
                batch[column], batch[_DAY_FIRST] = self._parse_times(rows, position)
            elif column:
                batch[column] = np.fromiter(map(self.readers[column].__getitem__, cells), float, len(rows))
        if self.own_readings:
            for position, name in enumerate(self.names):
                if self.columns[position] != fields.TIME and (read := summaries.clue_reader(name)):
                    batch[f"{CLUE}{tidy(name)}:"] = np.array([read(row[position]) for row in rows])
        readings = np.array([values for column, values in batch.items() if fields.is_reading(column)])
        noise = (readings == UNREADABLE).any(axis=0) & ~np.isfinite(readings).any(axis=0)
        self.skip("with no readings", *lines[noise].tolist())
        positions = [position for position, column in enumerate(self.columns) if fields.is_reading(column)]
        self.rows_lost += sum(any(_is_numeric(rows[row][at]) for at in positions) for row in np.flatnonzero(noise))
        kept = ~noise
        for column, why in ((fields.TIME, "whose timestamp cannot be read"), ("index", "whose index cannot be read")):
            if column in batch and np.isfinite(batch[column]).any():
                broken = kept & ~np.isfinite(batch[column])
                self.lose(why, *lines[broken].tolist())
                kept &= ~broken
        for position, column in enumerate(self.columns):
            if column and len(bad := np.flatnonzero(kept & (batch[column] == UNREADABLE))):
                self._unreadable.setdefault(column, (Tally(), tidy(rows[bad[0]][position])))[0].add(
                    *lines[bad].tolist()
                )
                batch[column][bad] = np.nan
                self._misread[column] += sum(_is_numeric(rows[row][position]) for row in bad)
        self.rows_read += int(kept.sum())
        self._batches.append({column: values[kept] for column, values in batch.items()})

    def _parse_times(self, rows: Sequence[Sequence[str]], position: int) -> tuple[Array, Array]:
        times = [row[position] for row in rows]
        if self._time_unit_s is None and not self._batches and is_bare_count(times[0]):
            self._time_unit_s, self.time_unit_is_assumed = 1.0, True
        names = [tidy(name).lower() for name in self.names]
        if "date" in names and (date_at := names.index("date")) != position:
            times = with_dates(times, [row[date_at] for row in rows])
        return parse_timestamps(times, self._time_unit_s)


def _is_numeric(cell: str) -> bool:
    """Whether a cell holds a number, rather than a message such as [GPU is lost]."""
    return bool(re.match(r'[\s"(+-]*\d', cell))
