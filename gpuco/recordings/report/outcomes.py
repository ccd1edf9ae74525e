"""What a report says of jobs before it turns to the cards. The terminal and the page show the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuco.recordings.report.outcomes_json import JobOutcomes, PeriodOutcomes

Cells = Sequence[str | None]


@dataclass(frozen=True)
class Plot:
    """One metric of one or more runs, of which the leaders come first."""

    title: str
    lines: Sequence[Sequence[tuple[float, float | None]]]  # None is NaN or infinity
    by_step: bool  # or else by seconds
    low: float
    high: float
    is_log: bool
    leaders: int = 1  # which are drawn in colour


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    headers: Sequence[str] = ()
    rows: Sequence[Cells] = ()
    long_columns: Sequence[str] = ()  # whose text may wrap
    log_lines: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    is_legend: bool = False  # its rows are the leaders of its plots
    left_out: str | None = None


@dataclass(frozen=True)
class Outcomes:
    headline: str
    waste: str | None
    advice: Sequence[str]
    sections: Sequence[Section]
    as_json: JobOutcomes | PeriodOutcomes
    advice_by_card: dict[int, list[str]] = field(default_factory=dict)  # by index
