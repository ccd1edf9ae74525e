"""Averages the runs that differ only in one parameter, such as the seed.

With `--mean-over`, runs share a row if they agree in all other parameters and arguments, and in their code.
`--mean-over seed,code` ignores the code. Only runs that are `done`, and did not go NaN, count. The deviation is that of
a sample. `--png` draws each row's mean with a band of one deviation, as far as all its runs that count have values.
Between two values of a run, it interpolates. A row in which no run counts has each run's own line.
"""

from __future__ import annotations

import math
import re
from collections import Counter

from gpuco.cli import output
from gpuco.cli.inspect.results.headers import Metric, Parameter, told_apart
from gpuco.cli.inspect.results.listing import explain_code
from gpuco.cli.table import print_table
from gpuco.common.units import ranges_text
from gpuco.display.outcome import STOPPED_EARLY, in_words
from gpuco.display.placeholders import patterns_of
from gpuco.display.result_rows import Row
from gpuco.display.run_settings import differing, submission_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.cli.inspect.results.columns import Columns
    from gpuco.display.result_rows import RunRow
    from gpuco.display.run_settings import Settings
    from gpuco.protocol.replies.results import Mean

CODE = "code"
LABEL = (
    r"^-*(name|tag|comment|directory)$"
    r"|(^|[-_.$])(out(put)?|log|save|results?|run|exp(eriment)?|work|wandb)s?(dir|name|path)?($|[-_.=])"
)


class MeanRow(Row):
    """Runs with equal settings. Its metrics are the means over those that are done and sound."""

    def __init__(self, parameters: dict[str, str], runs: list[RunRow]) -> None:
        self.runs = runs
        self.counted = [row for row in runs if not _why_left_out(row)]
        self.left_out = [(row.run["id"], why) for row in runs if (why := _why_left_out(row))]
        self.slowed_ids = [row.run["id"] for row in self.counted if row.slowed_pct]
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
    has_versions = _has_versions(rows, over)
    settings = [_without(row.parameters, over) for row in rows]
    labels = [
        name
        for name in sorted(differing(settings), key=_is_label)
        if _put_placeholders_back(name, settings, rows, over)
    ]
    for its, row in zip(settings, rows, strict=True):
        if has_versions and row.run["code"]:
            its["code_version" if CODE in its else CODE] = row.run["code"]
    for name in labels:  # one has a column only if nothing else tells its rows apart
        without = [_without(its, [name]) for its in settings]
        settings = without if len(_grouped(without, rows)) == len(_grouped(settings, rows)) else settings
    return [MeanRow(*each) for each in _grouped(settings, rows)]


def _grouped(settings: Sequence[Settings], rows: Sequence[RunRow]) -> list[tuple[Settings, list[RunRow]]]:
    groups: dict[frozenset[tuple[str, str]], tuple[Settings, list[RunRow]]] = {}
    for its, row in zip(settings, rows, strict=True):
        groups.setdefault(frozenset(its.items()), (its, []))[1].append(row)
    return list(groups.values())


def _put_placeholders_back(name: str, settings: list[Settings], rows: Sequence[RunRow], over: Sequence[str]) -> bool:
    """Make `runs/a-3` into `runs/a-{seed}` where an argument follows what is averaged over. Return whether it does.

    Jobs that were submitted one by one can agree so by chance, as with `--model v1 --seed 1`. Of those, it is believed
    only of an argument that names a run or its output.
    """
    texts = [None if name in row.run["parameters"] else its.get(name) for its, row in zip(settings, rows, strict=True)]
    if not any(texts):
        return False
    alike: list[object]
    if _is_label(name):
        sources = [row.parameters for row in rows]
        alike = [frozenset(item for item in its.items() if not _is_label(item[0])) for its in settings]
    else:
        sources = [row.run["parameters"] for row in rows]
        alike = [(submission_of(row.run), *_without(row.run["parameters"], over).items()) for row in rows]
    patterns = patterns_of(texts, [{key: its[key] for key in over if key in its} for its in sources], alike)
    for its, pattern in zip(settings, patterns, strict=True):
        its |= {} if pattern is None else {name: pattern}
    return patterns != texts


def as_json(row: MeanRow, metrics: Sequence[str]) -> Mean:
    names = [name for name in metrics if name in row.metrics]
    mean: Mean = {
        "parameters": row.parameters,
        "count": len(row.counted),
        "ids": [each.run["id"] for each in row.counted],
        "left_out": [{"id": job_id, "why": why} for job_id, why in row.left_out],
        "metrics": {name: row.metrics[name] for name in names},
        "deviations": {name: row.deviations[name] for name in names},
        "counts": {name: row.counts[name] for name in names},
    }
    return mean | {"slowed_ids": row.slowed_ids} if row.slowed_ids else mean


def print_csv(rows: Sequence[MeanRow], columns: Columns) -> None:
    """Print a row for each mean.

    A row for each mean: the parameters, `count`, `left_out`, and for each metric `NAME_mean`, `NAME_std` and
    `NAME_count`. If sharing slowed any run, `slowed` counts those.
    """
    of_metrics = (f"{name}_{part}" for name in columns.metrics for part in ("mean", "std", "count"))
    has_slowed = any(row.slowed_ids for row in rows)
    output.print_csv(
        told_apart([*map(Parameter, columns.parameters), "count", "left_out", *["slowed"] * has_slowed, *of_metrics]),
        (
            [
                *map(row.parameters.get, columns.parameters),
                len(row.counted),
                len(row.left_out),
                *[len(row.slowed_ids)] * has_slowed,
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
    has_left_out, has_slowed = any(row.left_out for row in rows), any(row.slowed_ids for row in rows)
    formats = {name: _format_of(rows, name) for name in columns.metrics}
    print_table(
        told_apart(
            [
                *map(Parameter, columns.parameters),
                "n",
                *map(Metric, columns.metrics),
                "jobs",
                *["slowed"] * has_slowed,
                *["left out"] * has_left_out,
            ]
        ),
        [
            [
                *map(row.parameters.get, columns.parameters),
                len(row.counted),
                *(_cell(row, name, formats[name]) for name in columns.metrics),
                ranges_text((each.run["id"] for each in row.counted), max_ranges=3) or None,
                *[f"{len(row.slowed_ids)} of {len(row.counted)}" if row.slowed_ids else None] * has_slowed,
                *[_left_out_text(row)] * has_left_out,
            ]
            for row in rows
        ],
        keep_case=True,
        cut=columns.to_cut,
        optional=("jobs",),
    )
    output.say(f"The mean over {' and '.join(over)}, with the sample deviation, of the n runs that are done.")
    runs = [each for row in rows for each in row.runs]
    has_versions = _has_versions(runs, over)
    if has_versions and len(mean_rows(runs, [*over, CODE])) < len(rows):
        remedy = f"`--mean-over {','.join((*over, CODE))}` puts them together"
        output.say(f"Runs with the same settings are in separate rows, since they ran different code. {remedy}.")
    elif rows[1:] and all(len(row.runs) == 1 for row in rows):
        others = ", ".join(differing(row.parameters for row in rows))
        output.say(f"No two runs differ in that alone, but also in {others}. --mean-over takes several, with commas.")
    if has_versions:
        explain_code(runs)


def _has_versions(rows: Sequence[RunRow], over: Sequence[str]) -> bool:
    return CODE not in over and len({row.run["code"] for row in rows} - {None}) > 1


def _why_left_out(row: RunRow) -> str | None:
    if row.note in ("not_finite", STOPPED_EARLY):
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


def _is_label(name: str) -> bool:
    return bool(re.search(LABEL, name, re.IGNORECASE))


def _without(settings: Settings, names: Sequence[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}


def _format_of(rows: Sequence[MeanRow], name: str) -> str:
    """Return one format for a column's means and deviations.

    It shows three digits of each mean, and two of each deviation as far as five of its mean reach.
    """
    pairs = [(mean, row.deviations[name]) for row in rows if (mean := row.metrics.get(name)) is not None]
    if all(deviation is None for _, deviation in pairs):
        return ".5g"
    decimals = 0
    for mean, deviation in pairs:
        for_deviation = min(_decimals_for(deviation, 2), _decimals_for(mean or deviation, 5))
        decimals = max(decimals, _decimals_for(mean, 3), for_deviation)
    return ".3e" if decimals > 8 or any(abs(mean) >= 1e9 for mean, _ in pairs) else f".{decimals}f"


def _decimals_for(value: float | None, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def _cell(row: MeanRow, name: str, spec: str) -> str | None:
    if name not in row.metrics:
        return None
    mean, deviation, count = row.metrics[name], row.deviations[name], row.counts[name]
    text = "nan" if mean is None else format(mean, spec)
    text += "" if deviation is None else f" {'±' if output.is_unicode() else '+-'} {deviation:{spec}}"
    return text if count == len(row.counted) else f"{text} (n={count})"


def _left_out_text(row: MeanRow) -> str | None:
    counts = Counter(why for _, why in row.left_out)
    return ", ".join(f"{count} {in_words(why)}" for why, count in counts.items()) or None
