"""Averages the runs that differ only in one parameter, such as the seed."""

from __future__ import annotations

import math
from collections import Counter

from gpuco.cli import output
from gpuco.cli.inspect.results.rows import Row, number_in
from gpuco.cli.table import print_table
from gpuco.common.units import ranges_text
from gpuco.display import figures
from gpuco.display.run_settings import differing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.cli.inspect.results.columns import Columns
    from gpuco.cli.inspect.results.rows import RunRow

CODE = "code"
WORDS = {"not_finite": "NaN", "stopped_early": "stopped early"}


class MeanRow(Row):
    """Runs with equal settings. Its metrics are the means over those that are done and sound."""

    def __init__(self, parameters: dict[str, str], runs: list[RunRow]) -> None:
        self.runs = runs
        self.counted = [row for row in runs if not _why_left_out(row)]
        self.left_out = [(row.run["id"], why) for row in runs if (why := _why_left_out(row))]
        values: dict[str, list[float]] = {}
        for row in self.counted:
            for name, value in row.metrics.items():
                if value is not None:
                    values.setdefault(name, []).append(value)
        means = {name: _mean(its) for name, its in values.items()}
        super().__init__(parameters, dict(means), ranks_last=not self.counted)
        self.counts = {name: len(its) for name, its in values.items()}
        self.deviations = {name: _deviation(its, means[name]) for name, its in values.items()}


def mean_rows(rows: Sequence[RunRow], over: Sequence[str]) -> list[MeanRow]:
    """Group the runs by all that tells them apart but `over`. That includes their code."""
    dropped = {*over, *_labels(rows, over)}
    has_versions = CODE not in over and len({row.run["code"] for row in rows} - {None}) > 1
    groups: dict[frozenset[tuple[str, str]], tuple[dict[str, str], list[RunRow]]] = {}
    for row in rows:
        settings = {name: value for name, value in row.parameters.items() if name not in dropped}
        if has_versions and row.run["code"]:
            settings["code_version" if CODE in settings else CODE] = row.run["code"]
        groups.setdefault(frozenset(settings.items()), (settings, []))[1].append(row)
    return [MeanRow(*each) for each in groups.values()]


def as_json(row: MeanRow, metrics: Sequence[str]) -> dict[str, object]:
    names = [name for name in metrics if name in row.metrics]
    return {
        "parameters": row.parameters,
        "count": len(row.counted),
        "ids": [each.run["id"] for each in row.counted],
        "left_out": [{"id": job_id, "why": why} for job_id, why in row.left_out],
        "metrics": {name: row.metrics[name] for name in names},
        "deviations": {name: row.deviations[name] for name in names},
        "counts": {name: row.counts[name] for name in names},
    }


def print_csv(rows: Sequence[MeanRow], columns: Columns) -> None:
    of_metrics = (f"{name}_{part}" for name in columns.metrics for part in ("mean", "std", "count"))
    output.print_csv(
        [*columns.parameters, "count", "left_out", *of_metrics],
        (
            [
                *map(row.parameters.get, columns.parameters),
                len(row.counted),
                len(row.left_out),
                *(
                    cell
                    for name in columns.metrics
                    for cell in (row.metrics.get(name), row.deviations.get(name), row.counts.get(name, 0))
                ),
            ]
            for row in rows
        ),
        is_exact=True,
    )


def print_means(rows: Sequence[MeanRow], columns: Columns, over: Sequence[str]) -> None:
    has_left_out = any(row.left_out for row in rows)
    print_table(
        [*columns.parameters, "n", *columns.metrics, "jobs", *["left out"] * has_left_out],
        [
            [
                *map(row.parameters.get, columns.parameters),
                len(row.counted),
                *(_cell(row, name) for name in columns.metrics),
                ranges_text((each.run["id"] for each in row.counted), max_ranges=3) or None,
                *[_left_out_text(row)] * has_left_out,
            ]
            for row in rows
        ],
        keep_case=True,
        cut=columns.parameters,
        optional=("jobs",),
    )
    output.say(f"The mean over {' and '.join(over)}, with the sample deviation, of the n runs that are done.")
    if rows[1:] and all(len(row.runs) == 1 for row in rows):
        others = ", ".join(differing(row.parameters for row in rows))
        output.say(f"No two runs differ in that alone, but also in {others}. --mean-over takes several, with commas.")


def _why_left_out(row: RunRow) -> str | None:
    if row.note in WORDS:
        return row.note
    return None if row.run["state"] == "done" else row.run["state"]


def _mean(values: list[float]) -> float:
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return sum(value / len(values) for value in values)


def _deviation(values: list[float], mean: float) -> float | None:
    if len(values) < 2:
        return None
    deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
    return 0.0 if min(values) == max(values) else deviation if math.isfinite(deviation) else None


def _labels(rows: Sequence[RunRow], over: Sequence[str]) -> list[str]:
    """Return the arguments that only name a run after what is averaged over, as `--out runs/seed3` does."""

    def is_label(name: str, source: str) -> bool:
        pairs = [(row.parameters.get(name, ""), row.parameters.get(source)) for row in rows]
        is_in_each = all(part and part in text and number_in(text) is None for text, part in pairs)
        return is_in_each and len({text for text, _ in pairs}) == len(rows)

    arguments = [name for name in rows[0].parameters if name not in rows[0].run["parameters"]] if rows else []
    return [name for name in arguments if any(is_label(name, source) for source in over)]


def _cell(row: MeanRow, name: str) -> str | None:
    if name not in row.metrics:
        return None
    deviation, count = row.deviations[name], row.counts[name]
    text = figures.metric(row.metrics[name])
    text += "" if deviation is None else f" {'±' if output.is_unicode() else '+-'} {deviation:.2g}"
    return text if count == len(row.counted) else f"{text} (n={count})"


def _left_out_text(row: MeanRow) -> str | None:
    counts = Counter(why for _, why in row.left_out)
    return ", ".join(f"{count} {WORDS.get(why, why)}" for why, count in counts.items()) or None
