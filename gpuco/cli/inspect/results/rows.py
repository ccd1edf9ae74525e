"""The rows that `results` compares, and their order."""

from __future__ import annotations

import math

from gpuco.display import ranking
from gpuco.display.run_settings import settings_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Final, TypeVar

    from gpuco.model.curve import Point
    from gpuco.protocol.replies.runs import RunView

    AnyRow = TypeVar("AnyRow", bound="Row")

# A client gets a `Point` as a list, which begins with `t_s`.
STEP: Final = 1
VALUE: Final = 2


class Row:
    def __init__(self, parameters: dict[str, str], metrics: dict[str, float | None], ranks_last: bool) -> None:
        self.parameters, self.metrics, self.ranks_last = parameters, metrics, ranks_last


class RunRow(Row):
    """One job. With --best, its metrics are those at its best point, and `run` still has the last."""

    def __init__(self, run: RunView, parameters: dict[str, str]) -> None:
        self.run, self.note = run, _note(run)
        super().__init__(parameters, run["metrics"], run["state"] == "failed" or self.note == "not_finite")
        self.curves: dict[str, list[Point]] = {}
        self.best: Point | None = None

    @property
    def state_text(self) -> str:
        state = self.run["state"]
        if self.note == "stopped_early":
            return "stopped early"
        return f"{state}, {'NaN' if self.note == 'not_finite' else self.note}" if self.note else state


def rows_of(runs: Sequence[RunView]) -> list[RunRow]:
    return list(map(RunRow, runs, settings_of(runs)))


def ordered(rows: list[AnyRow], name: str | None, highest_first: bool = False) -> list[AnyRow]:
    """Sort by a metric or a parameter. Rows without a value follow either way, and failed and NaN runs come last."""
    keyed = [(_key(row, name) if name else None, row) for row in rows]
    valued = sorted((each for each in keyed if each[0]), key=lambda each: each[0] or (), reverse=highest_first)
    in_order = [row for _, row in valued] + [row for key, row in keyed if not key]
    return sorted(in_order, key=lambda row: row.ranks_last)


def number_in(text: str) -> float | None:
    try:
        return None if math.isnan(number := float(text)) else number
    except ValueError:
        return None


def _key(row: Row, name: str) -> tuple[float, str] | None:
    if (text := row.parameters.get(name)) is not None:
        return (math.inf, text) if (number := number_in(text)) is None else (number, "")
    return None if (value := row.metrics.get(name)) is None else (value, "")


def _note(run: RunView) -> str | None:
    """Return what the run's state does not tell, as a code."""
    if ranking.is_not_finite(run):
        return "not_finite"
    if run["reason_code"] == "stopped_early":
        return "stopped_early"
    is_stalled = run["ended_at"] is None and any(warning["code"] == "stalled" for warning in run["warnings"])
    return "stalled" if is_stalled or run["reason_code"] == "stalled_ended" else None
