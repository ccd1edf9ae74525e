"""Finds metrics, such as `val_acc=0.91`, in the lines that a job prints."""

from __future__ import annotations

import json
import math
import re

from gpuco.common.limits import MAX_METRIC_NAME, MAX_METRICS

_SPLIT = r"(?i:train|training|val|valid|validation|test|eval|dev|best|final|avg|mean)"
_NAME = rf"(?<![\w/.-])(?P<name>(?:{_SPLIT} )?[A-Za-z][\w/.@-]*)"
_VALUE = r"(?P<value>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?ai:nan|-?inf))(?![\w/:-]|[.,]\d)"
_PAIR = re.compile(rf"""{_NAME}['"]?(?P<sign>\s*[=:]\s*|\s+(?:[│|]\s+)?)['"]?(?:tensor\(|np\.float\d*\()?{_VALUE}""")
_USUAL_NAME = re.compile(
    r"(?i)(?:^|[ _/-])(?:loss|acc|accuracy|ppl|perplexity|f1|auc|mse|mae|rmse|bleu|reward|score|lr$)"
)
_NO_METRIC = re.compile(
    r"(?i)(?:\w+[ _])?(?:epoch|step|iter|iteration|batch|rank|pid|port|line|seed"
    r"|eta|elapsed|timestamp|exitcode)s?|v_num"
)
_SETTING = re.compile(
    r"(?i)(?:^|[_./-])(?:lr|learning_rate|decay|momentum|dropout|eps|epsilon|betas?\d?|warmup|clip|thresh|threshold"
    r"|weight|size|dim|layers|heads|workers|devices?|gpus?|params|parameters|version)(?:$|[_./-])"
)
_LISTS_SETTINGS = re.compile(r"^\s+\(\w+\): |(?i:\b(?:namespace|args|arguments|config|hparams|hyperparameters)\b)")
_HELD_OUT = re.compile(r"(?i)^\W*(val|valid|validation|test|eval)\b(?![/_])|\[(val|valid|validation|test|eval)\]")
_NO_RESULTS = re.compile(r".*(?:(?:Warning|Error|Exception)\b|out of memory|consider passing|environment variable)")
_BAR = re.compile(r".*\|\s*[\d.]+\w?/[\d.?]+\w? \[[^,]*,[^,\]]*")  # up to its postfix

Metrics = dict[str, float | None]  # None is NaN or infinity, which JSON cannot hold


class MetricReader:
    def __init__(self) -> None:
        self.values: Metrics = {}  # the last of each
        self.has_shown_work = False

    def read(self, line: str) -> list[tuple[str, float]]:
        """Take one line, or one drawing of a bar, and return the metrics on it."""
        found = []
        for name, value in _printed(line):
            if len(name) <= MAX_METRIC_NAME and (name in self.values or len(self.values) < MAX_METRICS):
                self.values[name] = value if math.isfinite(value) else None
                self.has_shown_work |= not _is_setting(name, line)
                found.append((name, value))
        return found


def _is_setting(name: str, line: str) -> bool:
    return bool(_SETTING.search(name) or (_LISTS_SETTINGS.search(line) and not _USUAL_NAME.search(name)))


def _printed(line: str) -> list[tuple[str, float]]:
    found = _from_json(line) if line.startswith('{"') else []
    if not (found or _NO_RESULTS.match(line)):
        start = bar.end() if (bar := _BAR.match(line)) else 0
        pairs = (pair for pair in _PAIR.finditer(line, start) if _is_metric(pair))
        split = _HELD_OUT.search(line)
        found = [(_name_of(pair["name"], split and (split[1] or split[2])), float(pair["value"])) for pair in pairs]
    return [(name, value) for name, value in found if not _NO_METRIC.fullmatch(name)]


def _is_metric(pair: re.Match[str]) -> bool:
    """Whether the pair is a metric. `name=1` and `name: 0.5` are, but `name: 1` and `name 0.5` are prose."""
    sign, is_quoted = pair["sign"].strip(), pair.string[pair.end("name")] in "'\""
    if sign == "=" or (sign == ":" and (is_quoted or not pair["value"].isdecimal())):
        return True
    return bool(_USUAL_NAME.search(pair["name"])) and (sign == ":" or not pair["value"].isdecimal())


def _name_of(printed: str, split: str | None) -> str:
    """Return a metric's name. On a line such as "[val] loss=0.7", it must not replace the training loss."""
    if split and not re.match(rf"{_SPLIT}[ _/]", printed):
        printed = f"{split} {printed}"
    return printed.lower().replace(" ", "_") if " " in printed else printed


def _from_json(text: str) -> list[tuple[str, float]]:
    try:
        return _numbers_in(json.loads(text), "")
    except (ValueError, RecursionError, OverflowError):
        return []


def _numbers_in(value: object, name: str) -> list[tuple[str, float]]:
    if isinstance(value, dict):
        return [pair for key, item in value.items() for pair in _numbers_in(item, f"{name}.{key}" if name else key)]
    return [(name, float(value))] if name and type(value) in (int, float) else []  # type: ignore[arg-type]
