"""One GPU's readings over time, in columns named after the fields of GpuSample."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuco.devices.clock_reasons import clock_limits
from gpuco.model.gpu import GpuSample

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_INTEGER_COLUMNS = ("clock_reasons", "used_mib", "free_mib")
_SAMPLE_FIELDS = {item.name for item in dataclasses.fields(GpuSample)}


@dataclass(frozen=True)
class Mark:
    """A job or a cooldown, to be drawn on a trace."""

    start_s: float
    """Its start, counted from the first reading."""
    end_s: float
    """Its end, on the same clock."""
    label: str
    """The job's id and name, or `cooldown`."""
    job_id: int | None = None
    """The job's id. Null for a cooldown."""


@dataclass
class Trace:
    index: int
    at_s: Array  # since the recording began; never decreasing
    span_s: Array  # each row's duration, not counting gaps
    columns: dict[str, Array]  # NaN where there is no reading; a column with none at all is left out
    name: str | None = None
    uuid: str | None = None
    averaged: bool = False  # its rows are means over spans of unequal length
    marks: list[Mark] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.at_s)

    def __getitem__(self, column: str) -> Array:
        return self.columns.get(column, np.broadcast_to(np.nan, len(self)))

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    @functools.cached_property
    def interval_s(self) -> float:
        return float(np.median(self.span_s))

    @property
    def is_of_another_make(self) -> bool:
        """Whether its name shows that the card is not NVIDIA's."""
        return bool(re.search(r"\b(amd|radeon|intel)\b", self.name or "", re.IGNORECASE))

    @property
    def end_s(self) -> float:
        return float(self.at_s[-1] + self.span_s[-1])

    def typical(self, column: str) -> float | None:
        return float(np.nanmedian(self[column])) if column in self else None

    def sample(self, row: int, uuid: str, at: float) -> GpuSample:
        """Return a row as the sample that a live GPU would give."""
        readings: dict[str, Any] = {
            name: int(values[row]) if name in _INTEGER_COLUMNS else float(values[row])
            for name, values in self.columns.items()
            if name in _SAMPLE_FIELDS and not math.isnan(values[row])
        }
        return GpuSample(uuid, at, **readings, clock_limits=clock_limits(readings.get("clock_reasons")))

    def first_row_of_each_second(self) -> Iterator[int]:
        """Yield the first row of each second, which is how often an agent samples."""
        yield from np.flatnonzero(np.diff(np.floor(self.at_s), prepend=-1)).tolist()


@dataclass
class Recording:
    name: str
    traces: list[Trace]
    warnings: list[str] = field(default_factory=list)
    skipped_rows: int = 0
    timed: bool = True  # False if the time between rows is unknown
    unreliable_because: str | None = None  # set if so much of it is lost that no figure can rest on it
    clock_time: str | None = None  # when it began, as text


def runs_of(mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the start and the exclusive end of each run of True."""
    edges = np.diff(mask.astype(np.int8), prepend=0, append=0)
    return np.flatnonzero(edges == 1), np.flatnonzero(edges == -1)
