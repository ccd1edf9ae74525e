"""Checks --output against the files as the submitter sees them. The agent checks it against the other jobs."""

from __future__ import annotations

import contextlib
import os
import re
import stat

from gpuco.client.connection import stream
from gpuco.client.needed_files import local_path
from gpuco.client.own_inputs import is_written_by_line, role_of
from gpuco.client.submission import to_wire
from gpuco.common.errors import InputError, NoAgentError
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.common.paths import Home

OWN_FILE_REMEDY = "Give each job a file of its own, as in logs/{id}.log."


def filled(pattern: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders that have values, but never {id}. A value cannot add a folder to the path."""
    known = {name: value.replace("/", "_") for name, value in values.items() if name != "id"}
    return re.sub(r"\{(\w+)\}", lambda found: known.get(found[1], found[0]), pattern)


def is_device(path: str) -> bool:
    return path.startswith(("/dev/", "/proc/self/fd/")) and not path.startswith("/dev/shm/")


def check_and_resolve(home: Home, request: dict[str, Any]) -> None:
    """Refuse a file that its job reads. Give each job of the request its `real_output`, which is "" for a device."""
    options, context = request["options"], request["context"]
    directory = local_path(context["directory"])
    environment = {name: local_path(value) for name, value in context["environment"].items()}
    # Slurm's patterns are filled in at the start.
    slurm = {key: path for key, path in options.get("slurm", {}).items() if isinstance(path, str) and "%" not in path}
    patterns = {"--output": options.get("output"), "#SBATCH -o": slurm.get("output"), "#SBATCH -e": slurm.get("error")}
    linked: dict[tuple[int, int], str] = {}  # the files that have several names, with the first that was seen
    for job in request["jobs"]:
        values = ({"name": job["name"]} if job["name"] else {}) | job["parameters"]
        for flag, pattern in ((flag, pattern) for flag, pattern in patterns.items() if pattern):
            typed = local_path(filled(pattern, values) if flag == "--output" else pattern)
            if "\0" in typed:
                raise InputError(f"{flag} cannot hold a NUL character. Check the values that go into it.")
            path = os.path.join(directory, typed)
            # The agent names a job, nearly always after its script. The supervisor checks again.
            likely = path.replace("{name}", os.path.basename(local_path(job["script"] or job["program"])))
            argv = list(map(local_path, [*job["argv"], *filter(None, [slurm.get("input")])]))
            role = "its standard input" if _is_standard_input(likely, context) else None
            if role := role or role_of(likely, argv, directory, environment):
                raise InputError(f"{flag} {typed} is {role}, and would be emptied. Name another file.")
            if flag == "--output" and not is_device(path):
                _check_that_it_can_be_a_file(typed, path)
                if is_written_by_line(path, argv, directory, environment):
                    raise InputError(
                        f"The command writes {typed} too, so it and --output would spoil each other's lines. "
                        "Drop one of them, or name another file."
                    )
            job.setdefault("real_output", to_wire(_real_path(path, linked)))
    if linked and options.get("output"):
        _check_other_names(home, linked)


def _check_that_it_can_be_a_file(typed: str, path: str) -> None:
    """Refuse now what would fail only once the job has had its wait."""
    if typed.endswith("/") or os.path.isdir(path):
        raise InputError(f"--output {typed} is a folder. Name a file, as in {os.path.join(typed, '{id}.log')}.")
    while folder := os.path.dirname(typed).rstrip("/"):
        typed, path = folder, os.path.dirname(path)
        if os.path.isfile(path):
            raise InputError(f"--output needs the folder {folder}, but that is a file. Name another folder.")


def _is_standard_input(path: str, context: Mapping[str, Any]) -> bool:
    with contextlib.suppress(OSError):
        return bool(context.get("stdin")) and os.path.samestat(os.stat(path), os.fstat(0))
    return False


def _real_path(path: str, linked: dict[tuple[int, int], str]) -> str:
    if is_device(path):
        return ""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return real
    if not stat.S_ISREG(status.st_mode):
        return ""
    return linked.setdefault((status.st_dev, status.st_ino), real) if status.st_nlink > 1 else real


def _check_other_names(home: Home, linked: dict[tuple[int, int], str]) -> None:
    """Look for hard links among the outputs that this user may see, since the agent compares only paths."""
    with contextlib.suppress(NoAgentError):
        for job in stream(home, requests.QUEUE, ended_too=False):
            if not (job["output"] and job["directory"]):
                continue
            with contextlib.suppress(OSError):
                status = os.stat(its := os.path.realpath(local_path(os.path.join(job["directory"], job["output"]))))
                if (ours := linked.get((status.st_dev, status.st_ino), its)) != its:
                    raise InputError(f"--output {ours} is the file that job {job['id']} writes. {OWN_FILE_REMEDY}")
