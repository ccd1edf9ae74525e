"""Reads the output of `dcgmi dmon`, with any fields.

Without a time before each line, or `--interval`, times and energy are unknown. DCGM's pipe and DRAM counters decide the
class.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading.table_builder import TableBuilder

_HEADER = re.compile(r"#\s*Entity\s+(\S.*)")
_ROW = re.compile(r"(?:(?P<time>.{0,50}?)\s+)?GPU (?P<cells>\d+\s.*)")  # a script may put the time before each line
_UNITS_ROW = re.compile(r"(^|\s)I[Dd](\s|$)")


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_HEADER.search, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    for number, line in enumerate(lines, 1):
        if header := _HEADER.search(line):
            builder.set_fields(["timestamp" if line[: header.start()].strip() else "", "index", *header[1].split()])
            builder.describe_fields()
        elif builder.columns and (row := _ROW.match(line.strip())):
            cells = [(row["time"] or "").strip("[] "), *row["cells"].split()]
            if len(cells) == len(builder.columns) and (line[-1] == "\n" or not builder.ends_mid_value(cells[-1])):
                builder.add(cells, number)
            else:
                builder.lose(
                    "with missing data" if len(cells) <= len(builder.columns) else "with too many fields", number
                )
        elif not _UNITS_ROW.search(line):
            builder.add_other_line(line, number)
