"""Reads a pipeline's TOML file, and makes its request."""

from __future__ import annotations

import argparse
import datetime
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuco.client import resource_request, sweep, values
from gpuco.client.expansion import add_sweep
from gpuco.client.option import FLAG, ValueType
from gpuco.client.option_table import taken_by
from gpuco.client.snapshot.capture import Snapshot
from gpuco.client.snapshot.sent import refuse_unless_sent
from gpuco.client.submission import Submission, inherited_environment
from gpuco.common.errors import InputError, ShellLineError
from gpuco.common.limits import MAX_PIPELINE_STEPS
from gpuco.model.plain import SchemaError, suggest
from gpuco.pipeline.graph import topological_order
from gpuco.settings.toml_file import read_table

GIGABIT_MIB_S = 110.0
FILE_KEYS = {
    "name": "Starts the name of each step's group. By default it is the file's name without `.toml`. "
    "Two pipelines of one name cannot run at once.",
    "bandwidth": f'How fast one node reads data from another. By default `"{GIGABIT_MIB_S:g}M/s"`: gigabit Ethernet.',
    "steps": f"A table for each step, such as `[steps.train]`. There can be {MAX_PIPELINE_STEPS:,}.",
}
STEP_KEYS = {
    "command": "A line of shell, or a list of arguments. It is required.",
    "needs": "The names of the steps that must succeed first.",
    "output": 'How much data it passes on, such as `"20G"`. It only helps to choose nodes: gpuco moves no data.',
    "params": 'Makes it a sweep, as in `{ lr = [0.1, 0.01], seed = "1..10" }`.',
    "array": 'Makes it an array, as in `"1-100"`.',
}
STEP_OPTIONS = {option.flag[2:].replace("-", "_"): option for option in taken_by("step").values()}
_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,59}"


@dataclass(frozen=True)
class Step:
    command: list[str] | str
    needs: list[str]
    output_mib: float
    rows: list[dict[str, str]]
    options: dict[str, Any]  # as `submit` would have parsed them


KeepCode = Callable[[Submission, dict[str, Any]], Snapshot]  # for a step's jobs and options


@dataclass(frozen=True)
class Pipeline:
    name: str
    directory: str
    bandwidth_mib_s: float
    steps: dict[str, Step]  # in topological order

    @property
    def has_pinned_steps(self) -> bool:
        return any(resource_request.is_for_cluster(step.options) for step in self.steps.values())

    def group_of(self, step: str) -> str:
        return f"{self.name}.{step}"

    def request(
        self, to_cluster: bool, keep_code: KeepCode | None = None, may_run_here: bool = False
    ) -> dict[str, Any]:
        submission, steps = Submission(inherited_environment(), self.directory, may_run_here or not to_cluster), []
        for name, step in self.steps.items():
            submission.jobs = []
            try:
                unused = add_sweep(submission, [step.command], step.rows, name)
                request = resource_request.resources(step.options | ({} if to_cluster else {"move_after": None}))
            except ShellLineError as error:
                raise ShellLineError(f"Step {name}: {error.problem}", "give the command as one string") from None
            except InputError as error:
                raise InputError(f"Step {name}: {error}") from None
            options = resource_request.submit_options(step.options)
            options |= {"group": self.group_of(name), "is_sweep": len(step.rows) > 1, "unused_parameters": unused}
            options |= keep_code(submission, step.options).options() if keep_code else {}
            request |= {"group": self.group_of(name), "jobs": submission.jobs, "options": options}
            steps.append(request | {"needs": list(map(self.group_of, step.needs)), "output_mib": step.output_mib})
        submission.templates = {}  # they are one step's, and the context is that of all
        shared = {key: value for key, value in submission.request().items() if key != "jobs"}
        return shared | {"steps": steps, "bandwidth_mib_s": self.bandwidth_mib_s}


def read_pipeline(path: Path) -> Pipeline:
    refuse_unless_sent(str(path))
    table = read_table(path)
    try:
        _check_keys(table, tuple(FILE_KEYS), "")
        listed = table.get("steps")
        if not (isinstance(listed, dict) and 0 < len(listed) <= MAX_PIPELINE_STEPS):
            raise SchemaError(
                "", f'it needs from 1 to {MAX_PIPELINE_STEPS:,} tables such as [steps.train], with command = "...".'
            )
        steps = {_name(name, "steps"): _step(fields, f"steps.{name}") for name, fields in listed.items()}
        order = topological_order({name: step.needs for name, step in steps.items()})
        name = _name(
            table.get("name", re.sub(r"^[^A-Za-z]+|[^\w-]", "", path.stem, flags=re.ASCII)[:60] or "pipeline"), "name"
        )
        bandwidth_mib_s = _mib(str(table.get("bandwidth", f"{GIGABIT_MIB_S}M")).removesuffix("/s"), "bandwidth")
    except SchemaError as error:
        raise InputError(f"{path}: {error}") from None
    return Pipeline(
        name, os.path.dirname(os.path.abspath(path)), max(0.001, bandwidth_mib_s), {name: steps[name] for name in order}
    )


def _step(fields: Any, where: str) -> Step:
    if not isinstance(fields, dict):
        raise SchemaError(where, f"must be a table, as under [{where}].")
    fields = {key.replace("-", "_"): value for key, value in fields.items()}
    if "after" in fields:
        raise SchemaError(f"{where}.after", "unknown key. List the steps that it depends on in `needs`.")
    if "after_ready" in fields:
        raise SchemaError(f"{where}.after_ready", "a step cannot wait for a service. Use `gpuco submit --after-ready`.")
    _check_keys(fields, (*STEP_KEYS, *STEP_OPTIONS), where)
    command, needs = fields.get("command"), fields.get("needs", [])
    if not (
        command
        and isinstance(command, (str, list))
        and str(command[0] if isinstance(command, list) else command).strip()
    ):
        raise SchemaError(f"{where}.command", 'must be a shell command line, or a list such as ["python", "train.py"].')
    options = {
        STEP_OPTIONS[key].name: _parsed(STEP_OPTIONS[key].value, value, f"{where}.{key}")
        for key, value in fields.items()
        if key in STEP_OPTIONS
    }
    rows, max_running = _sweep(fields, where)
    return Step(
        command if isinstance(command, str) else _strings(command, f"{where}.command"),
        list(dict.fromkeys(_strings(needs, f"{where}.needs"))),
        _mib(str(fields["output"]), f"{where}.output") if fields.get("output") else 0.0,
        rows,
        ({"max_running": max_running} if max_running else {}) | options,
    )


def _sweep(fields: dict[str, Any], where: str) -> tuple[list[dict[str, str]], int | None]:
    """Return the parameters of each job in a step, and the `%N` limit of its array, if any."""
    if not isinstance(params := fields.get("params", {}), dict) or [] in params.values():
        raise SchemaError(f"{where}.params", 'must be a table such as { lr = [0.1, 0.01], seed = "1..10" }.')
    try:
        ranges = [
            sweep.parse_param(f"{name}={given}")
            if isinstance(given, str)
            else sweep.Values(sweep.check_name(name, "params"), list(_strings(given, f"{where}.params.{name}")))
            for name, given in params.items()
        ]
        array, max_running = sweep.parse_array(str(fields["array"])) if "array" in fields else (None, None)
        ranges += [array] if array else []
        sweep.check_size(math.prod(each.count for each in ranges))
        return sweep.combine([each.axis() for each in ranges]), max_running
    except InputError as error:
        raise SchemaError(where, str(error)) from None


def _parsed(kind: ValueType, value: Any, where: str) -> Any:
    """Read an option's value as the command line would."""
    if kind is FLAG:
        if not isinstance(value, bool):
            raise SchemaError(where, "must be true or false.")
        return value
    texts, parse = _strings(value, where), kind.parse or str
    try:
        parsed = list(map(parse, texts)) if kind.is_repeated else parse(",".join(texts))
    except argparse.ArgumentTypeError as error:
        needs_quotes = isinstance(value, (int, float)) and "needs a unit" in str(error)
        raise SchemaError(where, f"{str(error).rstrip('.')}{', in quotes' if needs_quotes else ''}.") from None
    if kind.choices and parsed not in kind.choices:
        raise SchemaError(where, f"cannot be {parsed!r}. {suggest(str(parsed), kind.choices)}")
    return parsed


def _strings(value: Any, where: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, (str, int, float, datetime.date, datetime.time)) for item in items):
        raise SchemaError(where, "must be text, a number, or a list of those.")
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in items]


def _mib(text: str, where: str) -> float:
    if kib := re.fullmatch(r"(\d+(?:\.\d*)?) ?KI?B?", text.strip().upper()):
        return float(kib[1]) / 1024
    try:
        return values.memory_mib(text)
    except argparse.ArgumentTypeError as error:
        raise SchemaError(where, f"{error}.") from None


def _name(name: Any, where: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise SchemaError(
            where, f"{name!r} is not a valid name. Begin with a letter, and use letters, digits, - and _."
        )
    return name


def _check_keys(table: dict[str, Any], allowed: tuple[str, ...], where: str) -> None:
    for key in (key for key in table if key not in allowed):
        raise SchemaError(f"{where}.{key}" if where else key, f"unknown key. {suggest(key, allowed)}")
