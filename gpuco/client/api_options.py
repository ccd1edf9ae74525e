"""Submits jobs with options that were given in Python: to the client, the executor or the Hydra launcher."""

from __future__ import annotations

import functools
import os
import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from datetime import datetime

from gpuco.client import resource_request, values
from gpuco.client.api_types import Job, JobId, Options, References
from gpuco.client.parse_time import seconds_until
from gpuco.client.script_head import warn_of_sbatch_lines
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot import submit_with_snapshot
from gpuco.client.submission import Submission
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def new_submission(options: Mapping[str, Any], script: str | None = None, known: type = Options) -> Submission:
    for name in options.keys() - known.__annotations__.keys():
        raise InputError(f"There is no option {name!r}. There are: {', '.join(known.__annotations__)}.")
    if not isinstance(options.get("env") or {}, Mapping):
        raise InputError("env must map names to values, as in {'SEED': 1}.")
    added = {os.fsencode(name): os.fsencode(str(value)) for name, value in (options.get("env") or {}).items()}
    directory = options.get("cwd")
    is_here = not resource_request.is_for_cluster(options)
    return Submission(dict(os.environb) | added, None if directory is None else os.fspath(directory), is_here, script)


def parse(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _parsed(name, value) for name, value in options.items() if value is not None}


def request_for(submission: Submission, parsed: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    return (
        submission.request()
        | resource_request.resources(parsed)
        | {"options": {**resource_request.submit_options(parsed), **options}}
    )


def send(
    home: Home, submission: Submission, parsed: Mapping[str, Any], more_options: Mapping[str, Any] | None = None
) -> list[JobId]:
    request = request_for(submission, parsed, more_options or {})
    warn_of_sbatch_lines((job["argv"] for job in submission.jobs), submission.directory)
    if parsed.get("snapshot"):
        reply = submit_with_snapshot(home, submission.directory, request)
    else:
        reply = call_or_start(home, requests.SUBMIT, request)
    for notice in reply.get("notices", ()):
        _say_once(notice)
    return list(reply["ids"])


def as_references(jobs: References) -> list[str]:
    several = [jobs] if isinstance(jobs, (int, str, Job)) or jobs is None else jobs
    return [str(job.id if isinstance(job, Job) else job) for job in several]


def new_group_name(title: str) -> str:
    """Return a name that no other group has, such as train-3fa9c1."""
    return f"{re.sub(r'^[^A-Za-z]+|[^A-Za-z0-9_.-]', '', title)[:40] or 'group'}-{os.urandom(3).hex()}"


@functools.cache
def _say_once(notice: str) -> None:
    print(f"gpuco: {printable(notice)}", file=sys.stderr)


def _parsed(name: str, value: Any) -> Any:
    """Read an option's value as the command line would."""
    readers: dict[str, Callable[[str], Any]] = {
        "gpus": values.gpu_count,
        "vram": values.memory_mib,
        "mem": values.memory_mib,
        "time": values.positive_seconds,
        "estimate": values.positive_seconds,
        "checkpoint": values.checkpoint_signal,
        "progress": values.progress_pattern,
        "at": seconds_until,
        "traffic": values.memory_mib,
        "move_after": values.seconds,
    }
    if name in ("after", "after_any"):
        return as_references(value)
    if name in ("vram", "mem", "traffic") and isinstance(value, (int, float)):
        value = f"{value:f}M"
    if name == "output":
        return os.fspath(value)
    if name == "on":
        return [value] if isinstance(value, int) else list(value)
    if name == "at" and not isinstance(value, str):
        value = f"{value.timestamp() if isinstance(value, datetime) else value:.3f}"
    try:
        return readers[name](f"{value:f}" if isinstance(value, float) else str(value)) if name in readers else value
    except ArgumentTypeError as error:
        raise InputError(f"{name}: {error}.") from None
