"""The kernel record and the CSV parsing that both profiler readers share."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.recordings.reading.cells import tidy

SECONDS_IN = {
    "ns": 1e-9,
    "nsecond": 1e-9,
    "us": 1e-6,
    "usecond": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "msecond": 1e-3,
    "s": 1.0,
    "second": 1.0,
}


@dataclass(frozen=True)
class Kernel:
    compute_pct: float | None
    memory_pct: float | None
    duration_s: float | None
    launches: int = 1
    is_partial: bool = False  # some functional units were not collected, and one of those may be the busiest


def split_line(line: str, separator: str) -> list[str]:
    """Split one CSV line by itself, since the program's own output is mixed in and may have a stray quote."""
    try:
        return [tidy(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def find_header(line: str, wanted: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the separator and the lower-case names, if the line has all of `wanted`."""
    lowered = line.lower()
    if all(name in lowered for name in wanted):
        for separator in ",;\t":
            names = split_line(lowered, separator)
            if all(name in names for name in wanted):
                return separator, names
    return None
