"""Submits jobs with options that were given in Python: to the client, the executor or the Hydra launcher."""

from __future__ import annotations

import functools
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from gpuco.client import resource_request
from gpuco.client.api_types import Job, JobId, References
from gpuco.client.option import (
    CONDITIONS,
    CPU_COUNT,
    DURATION,
    FLAG,
    GPU_INDICES,
    HOURS,
    JOBS,
    MEMORY,
    NODE_NAMES,
    NOTIFICATION,
    NUMBER,
    PATH,
    POSITIVE_DURATION,
    TEXT,
    TEXTS,
    TIME_AHEAD,
    VARIABLES,
)
from gpuco.client.option_table import OPTIONS, taken_by
from gpuco.client.output_file import check_and_resolve
from gpuco.client.script_head import warn_of_sbatch_lines
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.capture import Snapshot, is_kept, take_snapshot
from gpuco.client.submission import Submission
from gpuco.client.values import is_bare_number
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.client.option import Option, Place, ValueType

CALLERS = {"client": "A Client", "executor": "An Executor", "hydra": "The Hydra launcher", "edit": "`edit`"}
TIMES = (DURATION, POSITIVE_DURATION, TIME_AHEAD)
EPOCH_DIGITS = 10
_say_once = functools.cache(print_notice)


def new_submission(options: Mapping[str, Any], place: Place, script: str | None = None) -> Submission:
    check(options, place)
    added = {os.fsencode(name): os.fsencode(str(value)) for name, value in (options.get("env") or {}).items()}
    directory = options.get("cwd")
    is_here = not resource_request.is_for_cluster(options)
    return Submission(os.environb, None if directory is None else os.path.expanduser(directory), is_here, script, added)


def check(options: Mapping[str, Any], place: Place) -> None:
    for name, value in options.items():
        if name not in OPTIONS:
            raise InputError(f"There is no option {name!r}. There are: {', '.join(taken_by(place))}.")
        if value and place not in OPTIONS[name].places:
            raise InputError(f"{CALLERS[place]} takes no {name}. Remove it. It takes: {', '.join(taken_by(place))}.")
        if value is not None and (wanted := _type_wanted(OPTIONS[name].value, value)):
            given = f"a {type(value).__name__}" if OPTIONS[name].value is NOTIFICATION else f"{value!r:.80}"  # a secret
            raise InputError(f"{name} must be {wanted}, not {given}.")


def parse(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _parsed(OPTIONS[name], value) for name, value in options.items() if value is not None}


def request_for(submission: Submission, parsed: Mapping[str, Any], **more_options: Any) -> dict[str, Any]:
    options = resource_request.submit_options(parsed) | more_options
    return submission.request() | resource_request.resources(parsed) | {"options": options}


def send(home: Home, submission: Submission, parsed: Mapping[str, Any], **more_options: Any) -> list[JobId]:
    with take_snapshot(home, submission, parsed) as snapshot:
        return send_request(home, submission, request_for(submission, parsed, **more_options), snapshot)


def send_request(home: Home, submission: Submission, request: dict[str, Any], snapshot: Snapshot) -> list[JobId]:
    warn_of_sbatch_lines((job["argv"] for job in submission.jobs), submission.directory)
    if request["options"].get("output"):
        check_and_resolve(home, request)
    request["options"] |= snapshot.options()
    reply = call_or_start(home, requests.SUBMIT, request, is_kept=is_kept)
    for notice in reply.get("notices", ()):
        _say_once(notice)
    return list(reply["ids"])


def as_references(jobs: References) -> list[str]:
    several = [jobs] if isinstance(jobs, (int, str, Job)) or jobs is None else jobs
    return [str(job.id if isinstance(job, Job) else job) for job in several]


def new_group_name(title: str) -> str:
    """Return a name that no other group has, such as train-3fa9c1."""
    return f"{re.sub(r'^[^A-Za-z]+|[^A-Za-z0-9_.-]', '', title)[:40] or 'group'}-{os.urandom(3).hex()}"


def _type_wanted(kind: ValueType, value: object) -> str | None:
    """Return what a value of the wrong type should have been, or else None. A parser checks its own values."""
    if kind is FLAG and value not in (True, False):
        return "True or False"
    if kind in (TEXT, NOTIFICATION, PATH) and not isinstance(value, (str, os.PathLike)):
        return "a path" if kind is PATH else "text"
    if kind is TEXTS and (isinstance(value, str) or not isinstance(value, Iterable)):
        return "a list of strings"
    if kind is JOBS and not isinstance(value, (int, Job, Iterable)):
        return "a job, an id, a group's name or a list of those"
    if kind is VARIABLES and value and not isinstance(value, Mapping):
        return "a dict such as {'SEED': 1}"
    return f"one of {', '.join(kind.choices)}" if kind.choices and value not in kind.choices else None


def _parsed(option: Option, value: Any) -> Any:
    """Read an option's value as the command line would."""
    kind = option.value
    conversions: dict[ValueType, Callable[[Any], Any]] = {
        FLAG: bool,
        JOBS: as_references,
        PATH: os.path.expanduser,
        TEXT: os.fspath,
        TEXTS: list,
    }
    if kind in conversions:
        return conversions[kind](value)
    if kind.parse is None or kind is VARIABLES:  # those go into the submission's environment
        return value
    text = _as_typed(kind, value)
    try:
        return None if text is None else kind.parse(text)
    except ArgumentTypeError as error:
        raise InputError(f"{option.name}: {error}.") from None


def _as_typed(kind: ValueType, value: Any) -> str | None:
    """Return the word that the command line would have for this value, or None if it would leave the option out."""
    if isinstance(value, str):
        return value
    if kind in (GPU_INDICES, CONDITIONS, NODE_NAMES) and isinstance(value, Iterable):
        return ",".join(map(str, value)) or None
    if kind is TIME_AHEAD and isinstance(value, datetime):
        return f"{value.timestamp():.3f}"
    if kind is MEMORY and isinstance(value, (int, float)):
        return f"{value:f}M"
    if kind is CPU_COUNT and value == 0:
        return None
    text = (
        f"{value:f}" if isinstance(value, float) and kind not in (NUMBER, HOURS, CPU_COUNT) else str(value)
    )  # no exponent
    is_epoch = kind is TIME_AHEAD and len(text.partition(".")[0]) == EPOCH_DIGITS
    return f"{text}s" if kind in TIMES and is_bare_number(text) and not is_epoch else text
