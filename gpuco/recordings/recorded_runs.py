"""Reads and checks a file of recorded runs.

The file has one JSON object a line. It can have MAX_LINES lines, and a run can last a year. Unknown keys are ignored.

A sample is `SAMPLE_FORM`. It holds for the time since the sample before, and the last one holds until the end. `null`
is a missing reading, and a sample without `memory_pct` is dropped.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from typing import Any

from gpuco.common.errors import InputError
from gpuco.recordings.reading.source import Source
from gpuco.sim.scenario import Reading

ENDINGS = (".jsonl", ".ndjson", ".json")  # or the same with .gz
MAX_FILE_CHARS = 256 << 20  # unpacked
MAX_LINES = 100_000
MAX_RUN_S = 366 * 86_400.0
LATEST_S = 4e9  # beyond it, a float no longer holds a time to the microsecond
MAX_GPUS = 1_000_000
SAMPLE_FORM = "[t_s, utilization_pct, memory_utilization_pct, memory_pct, power_pct, temperature_c]"
_SAMPLE_RANGES = {
    "utilization_pct": (0, 100),
    "memory_utilization_pct": (0, 100),
    "memory_pct": (0, 100),
    "power_pct": (0, math.inf),  # a card can draw more than its limit
    "temperature_c": (-273, math.inf),
}
REQUIRED_KEYS = ("id", "command", "run_s", "exit_code")


@dataclass(frozen=True)
class RecordedRun:
    """One line of the file. Keys that say what the run really did, such as `logged` and `labels`, are never read."""

    id: str | int
    """Text or a whole number, which names the run. No two may be the same."""
    user: str
    """Each user has one directory, and a fair share."""
    command: list[str]
    """A list of words. It gives the run's kind and arguments."""
    commit: str
    """Stands for the run's files. Another commit counts as an edit."""
    at_s: float
    """When it is submitted. Or give every run a `started_at`, which is a Unix time."""
    gpus: int
    """Its cards; 1 by default. With more than `--gpus`, it takes all cards, and longer in proportion."""
    run_s: float
    """Its time alone, after the set-up."""
    exit_code: int | None
    """Any but 0 is a failure. `null` means that it was killed."""
    samples: tuple[Reading, ...]
    """What it did to its card. Without any, it is idle and holds 2% of the memory."""
    output: list[tuple[float, str]]
    """What it printed, as a list of `[t_s, text]`."""


class _BadLineError(ValueError):
    """What is wrong with a line, and the remedy."""


def is_recorded_runs(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(ENDINGS)


def read_recorded_runs(path: str) -> tuple[list[RecordedRun], list[str]]:
    """Return the runs in order of arrival, and any warnings. Without `at_s`, the first `started_at` is time 0."""
    source, runs, time_key = Source(path), [], None
    line_of: dict[str, int] = {}  # by id, as it is printed
    for number, line in _numbered_lines(source):
        try:
            fields = _fields_of(line)
            time_key = time_key or _time_key(fields)
            runs.append(run := _run(fields, time_key))
            if (first := line_of.setdefault(str(run.id), number)) != number:
                raise _BadLineError(
                    f"the id {_shown(run.id)} is on line {first} too. Give each run its own id, or remove the copy."
                )
        except _BadLineError as error:
            raise InputError(" ".join([f"{source.name}, line {number}: {error}", *source.warnings])) from None
    if not runs:
        raise InputError(f"{source.name} has no runs. It needs one JSON object a line.")
    runs.sort(key=lambda run: run.at_s)
    began_at = runs[0].at_s if time_key == "started_at" else 0.0
    return [replace(run, at_s=run.at_s - began_at) for run in runs], source.warnings


def _numbered_lines(source: Source) -> list[tuple[int, str]]:
    """Return the lines that are not blank. None is parsed yet, so that too large a file is refused quickly."""
    lines, chars = [], 0
    for number, line in enumerate(source.lines(), 1):
        if (chars := chars + len(line)) > MAX_FILE_CHARS or number > MAX_LINES:
            limits = f"{MAX_FILE_CHARS >> 20} MiB of text and {MAX_LINES:,} lines"
            raise InputError(f"{source.name} is too large: the limits are {limits}. Split it.")
        if line.strip():
            lines.append((number, line))
    return lines


def _fields_of(line: str) -> dict[str, Any]:
    remedy = "Write each run as one JSON object, on a line of its own."
    if line.lstrip().startswith("["):
        raise _BadLineError(f"it begins a list, not an object. {remedy} `jq -c '.[]'` does that to a list of runs.")
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise _BadLineError(f"it is not JSON at column {error.pos + 1} ({error.msg}). {remedy}") from None
    except (ValueError, RecursionError):
        raise _BadLineError(f"a number is too long, or lists are nested too deeply. {remedy}") from None
    if not isinstance(fields, dict):
        raise _BadLineError(f"it is {_shown(fields)}, not an object. {remedy}")
    return fields


def _time_key(fields: dict[str, Any]) -> str:
    return "started_at" if fields.get("at_s") is None else "at_s"


def _run(fields: dict[str, Any], time_key: str) -> RecordedRun:
    for key in (key for key in REQUIRED_KEYS if key not in fields):
        raise _BadLineError(f"{key} is missing. Every run needs {', '.join(REQUIRED_KEYS)}, and at_s or started_at.")
    if fields.get("at_s") is None and fields.get("started_at") is None:
        raise _BadLineError("it has no time. Give it at_s, the seconds until it is submitted, or started_at.")
    if _time_key(fields) != time_key:
        raise _BadLineError(
            f"its time is {_time_key(fields)}, and the first run's is {time_key}. Use one for all runs."
        )
    command, gpus, exit_code = fields["command"], fields.get("gpus"), fields["exit_code"]
    if not (isinstance(command, list) and command and all(isinstance(word, str) for word in command)):
        raise _bad("command", command, 'a list of words, such as ["python", "train.py"]')
    if type(fields["id"]) not in (str, int):
        raise _bad("id", fields["id"], "text, or a whole number")
    return RecordedRun(
        id=fields["id"],
        user=_label("user", fields.get("user")),
        command=command,
        commit=_label("commit", fields.get("commit")),
        at_s=_number(time_key, fields[time_key], 0, LATEST_S),
        gpus=1 if gpus is None else _whole_number("gpus", gpus, 0, MAX_GPUS),
        run_s=_number("run_s", fields["run_s"], 0, MAX_RUN_S),
        exit_code=None if exit_code is None else _whole_number("exit_code", exit_code, -(2**31), 2**32),
        samples=_readings(_rows(fields, "samples", SAMPLE_FORM)),
        output=_output(_rows(fields, "output", "[t_s, text]")),
    )


def _rows(fields: dict[str, Any], key: str, form: str) -> list[list[Any]]:
    """Return a list of rows of this form, each of which begins with its time."""
    rows, length = fields.get(key), form.count(",") + 1
    if not isinstance(rows, list | None):
        raise _bad(key, rows, f"a list of {form}")
    for position, row in enumerate(rows or ()):
        if not (isinstance(row, list) and len(row) == length):
            raise _bad(f"{key}[{position}]", row, form)
        _number(f"t_s of {key}[{position}]", row[0], -MAX_RUN_S, MAX_RUN_S)
    return rows or []


def _readings(rows: list[list[Any]]) -> tuple[Reading, ...]:
    for position, row in enumerate(rows):
        for (name, (low, high)), value in zip(_SAMPLE_RANGES.items(), row[1:], strict=True):
            if value is not None:
                _number(f"{name} of samples[{position}]", value, low, high)
    readings = (Reading(*row) for row in rows)
    return tuple(sorted((each for each in readings if each.memory_pct is not None), key=lambda each: each.until_s))


def _output(rows: list[list[Any]]) -> list[tuple[float, str]]:
    for position, (_, text) in enumerate(rows):
        if not isinstance(text, str):
            raise _bad(f"the text of output[{position}]", text, "text in quotes")
    return sorted(((t_s, text) for t_s, text in rows), key=lambda piece: piece[0])


def _label(name: str, value: object) -> str:
    if value is not None and type(value) not in (str, int):
        raise _bad(name, value, "text, or null")
    return "" if value is None else str(value)


def _number(name: str, value: Any, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= min(high, 1e15):
        raise _bad(name, value, f"a number from {low:,.0f} " + ("up" if high == math.inf else f"to {high:,.0f}"))
    return float(value)


def _whole_number(name: str, value: Any, low: int, high: int) -> int:
    # A table with a null in a column is exported with floats in it.
    if type(value) not in (int, float) or not low <= value <= high or value % 1:
        raise _bad(name, value, f"a whole number from {low:,} to {high:,}, or null")
    return int(value)


def _bad(name: str, value: object, wanted: str) -> _BadLineError:
    return _BadLineError(f"{name} is {_shown(value)}. Write {wanted}.")


def _shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
