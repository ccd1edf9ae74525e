"""Reads the output of `nvidia-smi dmon`, with any `-s` and `-o` options.

Without `-o T` or `--interval`, times and energy are unknown.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading.table_builder import TableBuilder

FIELDS = {
    "gpu": "index",
    "pwr": "power.draw",
    "gtemp": "temperature.gpu",
    "temp": "temperature.gpu",
    "sm": "utilization.gpu",
    "mem": "utilization.memory",
    "pclk": "clocks.sm",
    "fb": "memory.used",
    "pviol": "power.violation",
    "tviol": "clocks_event_reasons.sw_thermal_slowdown",
}
_CELL = re.compile(r"-|[\d:./-]+")


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_header, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    header = next(filter(None, map(_header, start)))
    timestamp_cells = _apply_header(header, builder)
    for number, line in enumerate(lines, 1):
        cells = _words(line)
        if line.lstrip(' \t"').startswith("#"):
            if names := _header(line):
                header, timestamp_cells = names, _apply_header(names, builder)
        elif not (cells and _CELL.fullmatch(cells[0]) and _CELL.fullmatch(cells[-1]) and len(cells) > 2):
            builder.add_other_line(line, number)
        elif len(cells) == len(header) and (line[-1] == "\n" or not builder.ends_mid_value(cells[-1])):
            builder.add([" ".join(cells[:timestamp_cells]), *cells[timestamp_cells:]], number)
        else:
            builder.lose("with missing data" if len(cells) <= len(header) else "with too many fields", number)


def _apply_header(header: list[str], builder: TableBuilder) -> int:
    """Set the builder's fields, and return how many cells the date and time take."""
    timestamp_cells = header.index("gpu")
    builder.set_fields(
        ["timestamp" if "time" in header else "", *(FIELDS.get(name, "") for name in header[timestamp_cells:])]
    )
    return timestamp_cells


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;"#]+', line)


def _header(line: str) -> list[str] | None:
    names = _words(line.lower())
    is_dmon = "#" in line and "gpu" in names[:3] and "pid" not in names and len(FIELDS.keys() & set(names)) > 1
    return names if is_dmon else None
