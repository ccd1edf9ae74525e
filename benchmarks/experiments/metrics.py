"""Whether the metrics that gpuco reads from a run's output are right, by what that run logged to W&B.

Nothing here uses the reader's code. A series counts if its last value stands in the output, to three digits or more,
near the time at which it was logged, and nothing later was printed under that label. It is *read right* if a column
ends with that printed number. Series that keep the books (counters, timings, sizes), and learning rates that never
change, are no results and are left out.

A column is *junk* if its name or its unit keeps the books, or if it stands in a traceback. Otherwise it is none if
it is NaN, or its name ends in "loss" or "reward". Any other is junk unless it has fractions, and either ends with a
logged value or changes over time, in some run of its project, or was printed once or twice after the work began.
"""

from __future__ import annotations

import collections
import enum
import math
import re
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.experiments.played import Played
from benchmarks.harness import Result

RIGHT_PCT, JUNK_PCT = 95.0, 10.0
NEAR_S = 60.0  # between the logging of a value and its printing
LEAST_DIGITS = 3  # a shorter number may be equal by chance
LOGGED_PRECISION = 1e-5  # the recordings keep six digits

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b)")
_MEASURES = re.compile(r"(?i)loss(?!.?(?:scale|weight|coef))|acc(?!um)|mse|mae|ppl|perplexity|reward")
_BOOKKEEPING = re.compile(
    r"(?i)epoch|step|iter|time|sec(?:ond)?s?(?![a-z])|fps|speed|mem|flos|param|size|count|tokens|samples|num_|elapsed"
    r"|batch|width|height|ncols|nrows|[cg]pu|frame|duration|throughput"
)
_RATE = re.compile(r"(?i)(?<![a-z])lr|learning.rate")
_UNIT = re.compile(r" ?(?:m?s|sec|seconds|min|minutes|[KMG]i?B|[KMB]|million|it/s)\b(?![:=])")


class Printed(NamedTuple):
    """A number in a run's output."""

    t_s: float
    text: str
    label: str  # what stands between it and the number before
    has_unit: bool
    is_in_traceback: bool

    def stands_for(self, logged: float) -> bool:
        """Whether it is that value when rounded, as it is or as a percentage."""
        mantissa, _, exponent = self.text.partition("e")
        if len(re.sub(r"\D", "", mantissa).lstrip("0")) < LEAST_DIGITS or "." not in mantissa:
            return False
        rounding = 0.5 * 10.0 ** min(300, int(exponent or 0) - len(mantissa.partition(".")[2]))
        return any(
            abs(float(self.text) - value) <= rounding + abs(value) * LOGGED_PRECISION
            for value in (logged, logged * 100)
        )


class Evidence(enum.Enum):
    """What one run shows of whether a column is a result."""

    NONE = enum.auto()
    IN_THIS_RUN = enum.auto()
    LOGGED_OR_CHANGING = enum.auto()  # which holds for the project's other runs too, such as those that ended early


class Score(NamedTuple):
    project: str
    is_right: dict[str, bool]  # by logged series
    evidence: dict[str, Evidence]  # by column


def printed_in(run: dict[str, Any]) -> Iterator[Printed]:
    is_in_traceback = False
    for t_s, text in run["output"]:
        for line in _ESCAPE.sub("", text).splitlines():
            is_quoted = is_in_traceback and bool(re.match(r"(?:\[rank\d+\]:)?\s\s|│", line))
            is_failure = is_quoted or bool(re.search(r"[a-z](?:Error|Exception|Warning): ", line))
            is_in_traceback, start = is_quoted or "Traceback" in line, 0
            for number in _NUMBER.finditer(line):
                label = re.split(r"[,;|\]]", line[start : number.start()].rstrip(" |│"))[-1].strip()
                start = number.end()
                yield Printed(t_s, number[0], label, bool(_UNIT.match(line, start)), is_failure)


def keeps_the_books(name: str) -> bool:
    return bool(_BOOKKEEPING.search(name) and not _MEASURES.search(name))


def logged_results(run: dict[str, Any]) -> dict[str, list[list[float]]]:
    """Return the finite points of each logged series that is a result."""
    series = {
        name: [point for point in points if isinstance(point[2], int | float) and math.isfinite(point[2])]
        for name, points in (run.get("logged") or {}).items()
    }
    return {
        name: points
        for name, points in series.items()
        if points and not keeps_the_books(name) and not (_RATE.search(name) and len({each[2] for each in points}) == 1)
    }


def score(run: dict[str, Any], columns: dict[str, float | None], printed: list[Printed]) -> Score:
    logged, is_right = logged_results(run), {}
    latest_s = {each.label: each.t_s for each in printed}
    for name, points in logged.items():
        t_s, _, value = points[-1]
        equal = [each for each in printed if abs(each.t_s - t_s) <= NEAR_S and each.stands_for(value)]
        if any(each.t_s == latest_s[each.label] for each in equal):
            is_right[name] = any(float(each.text) in columns.values() for each in equal)
    values = [point[2] for points in logged.values() for point in points]
    unlogged_s = run["run_s"] / 2 if run["exit_code"] == 0 else math.inf
    began_s = min((points[0][0] for points in logged.values()), default=unlogged_s)
    evidence = {name: _evidence(name, value, printed, values, began_s) for name, value in columns.items()}
    return Score(run["user"], is_right, evidence)


def _evidence(name: str, value: float | None, printed: list[Printed], logged: list[float], began_s: float) -> Evidence:
    equal = [each for each in printed if float(each.text) == value or (value is None and each.text[-1].isalpha())]
    if not equal or keeps_the_books(name):
        return Evidence.NONE
    last_word = re.split(r"[_/.]", name.lower())[-1]
    last = next((each for each in reversed(equal) if last_word in each.label.lower()), equal[-1])
    alike = [each for each in printed if each.label == last.label]
    if last.has_unit or last.is_in_traceback:
        return Evidence.NONE
    if last.text.endswith("nan") or last_word in ("loss", "reward"):  # nobody sets those
        return Evidence.IN_THIS_RUN
    if all(each.text.lstrip("-").isdecimal() for each in alike):
        return Evidence.NONE
    if any(map(last.stands_for, logged)):
        return Evidence.LOGGED_OR_CHANGING
    is_late = alike[-1].t_s >= began_s - 1 and not re.search(r"[A-Z]\w+\(", last.label)
    if len({each.text for each in alike}) > 1 and alike[-1].t_s > alike[0].t_s + 1:
        return Evidence.LOGGED_OR_CHANGING
    return Evidence.IN_THIS_RUN if is_late and len(alike) < 3 else Evidence.NONE


def verdicts(scores: list[Score]) -> tuple[dict[str, list[bool]], dict[str, list[bool]]]:
    """Return, by project, whether each last value was read right, and whether each column of each run is junk."""
    real = {
        (each.project, name)
        for each in scores
        for name, evidence in each.evidence.items()
        if evidence is Evidence.LOGGED_OR_CHANGING
    }
    right: dict[str, list[bool]] = collections.defaultdict(list)
    junk: dict[str, list[bool]] = collections.defaultdict(list)
    for each in scores:
        right[each.project] += each.is_right.values()
        junk[each.project] += [
            evidence is Evidence.NONE and (each.project, name) not in real for name, evidence in each.evidence.items()
        ]
    return right, junk


def summarise(scores: list[Score]) -> Iterator[Result]:
    right, junk = verdicts(scores)
    for name, by_project, target in (
        ("last values read right", right, RIGHT_PCT),
        ("columns that are junk", junk, JUNK_PCT),
    ):
        projects, is_floor = [each for each in by_project.values() if each], by_project is right
        count, total = sum(map(sum, projects)), sum(map(len, projects))
        yield Result(f"% of {name}", 100 * count / max(1, total), target, f"{count:,} of {total:,}", is_floor)
        mean_pct = 100 * statistics.fmean(map(statistics.fmean, projects or [[False]]))
        yield Result(f"% of {name}, each project alike", mean_pct, target, f"{len(projects)} projects", is_floor)


def results(played: list[Played]) -> Iterator[Result]:
    yield from summarise([score(run, story["metrics"], list(printed_in(run))) for run, story in played])
