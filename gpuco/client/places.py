"""Describes the folders and programs that a lab's jobs need, and tells what another node lacks of them.

An agent runs this module as the job's user. It reads a JSON list of [text, is_where_typed], and prints the answers.
"""

from __future__ import annotations

import functools
import json
import os
import re
import sys

from gpuco.client.folder_identity import Machine
from gpuco.client.needed_files import (
    DEFAULT_SEARCH_PATH,
    find_program,
    lack_by_path,
    local_path,
    masked,
    program_and_script,
)
from gpuco.client.submission import to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from gpuco.client.needed_files import IsKept

SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")
NO_FILES = ("/dev/", "/proc/", "/sys/")
MOST_PATHS = 64
MOST_POSSIBLE_PROGRAMS = 32  # among the arguments, as in `nice python train.py`
TOO_MANY = f"the job names over {MOST_PATHS} folders, too many to compare; --cluster goes by path alone"
UNREADABLE = "one of the job's folders could not be examined where it was submitted"


def describe(request: dict[str, Any], store: str, by_path: bool, is_kept: IsKept | None = None) -> str:
    """Return what the jobs of a SUBMIT or a PIPELINE need. `store` has their code.

    A plain job of a lab leaves its node only for one that sees the same files:

    - Its directory, Python environment and output, and the folders of its program and of paths among its arguments, up
      to MOST_PATHS. Both nodes must mount them from one server, or one from the other.
    - A program under `/usr` or `/bin` must have the same size and time.

    With `--cluster`, `--node` or `--nodes`, the same paths are enough. `--on`, `--gpus all` and `CUDA_VISIBLE_DEVICES`
    keep a job on your node, and so does a Slurm GPU type that others lack.
    """
    context, batches = request["context"], request.get("steps") or [request]
    search_path = context["environment"].get("PATH", DEFAULT_SEARCH_PATH)
    facts = {"directory": context["directory"], "search_path": search_path}
    if by_path:
        facts["by_path"] = _by_path(context["directory"], batches, store, is_kept)
    else:
        facts |= _Needs(local_path(context["directory"]), local_path(search_path)).of(context, batches)
    return json.dumps(facts, sort_keys=True, separators=(",", ":"))


def lack(text: str, is_where_typed: bool) -> str | None:
    """Say what this node lacks to run the jobs that `describe` has described, if anything."""
    facts = json.loads(text)
    if "by_path" in facts:
        lacks = (lack_by_path(facts["directory"], one, facts["search_path"], two) for one, two in facts["by_path"])
        return next(filter(None, lacks), None)
    if is_where_typed:
        return None
    return facts.get("stays") or _other_folder(facts) or _other_program(facts) or _other_system_file(facts)


def goes_by_path(text: str) -> bool:
    """Whether even the node where the jobs were typed may lack what they need."""
    return '"by_path":' in text


def _by_path(
    directory: str, batches: list[dict[str, Any]], store: str, is_kept: IsKept | None
) -> list[tuple[str, str]]:
    needed = set()
    for batch in batches:
        packs = tuple(batch.get("options", {}).get("code", {}).get("packs", ()))
        has = functools.partial(is_kept or (lambda *_: False), store, packs, directory)
        for job in list({(job["argv"][0], job["script"]): job for job in batch["jobs"]}.values())[:MOST_PATHS]:
            needed.add(program_and_script(job["argv"][0], job["script"], job["files"], has))
    return sorted(needed) or [("", "")]


class _Needs:
    """Gathers what must be the same on another node."""

    def __init__(self, directory: str, search_path: str) -> None:
        self._directory, self._search_path = directory, search_path
        self._folders = {directory}
        self._system_files: dict[str, list[int] | None] = {}
        self._programs: dict[str, list[str]] = {}  # where each is found, and what that links to

    def of(self, context: dict[str, Any], batches: list[dict[str, Any]]) -> dict[str, Any]:
        jobs = [job for batch in batches for job in batch["jobs"]]
        words = dict.fromkeys(word for job in jobs for word in (job["script"], *job["arguments"]))
        possible = [word for word in words if re.fullmatch(r"[A-Za-z][\w.+-]*", word)][:MOST_POSSIBLE_PROGRAMS]
        for name in {*(job["argv"][0] for job in jobs), *(job["program"] for job in jobs), *possible}:
            self._add_program(name)
        values = [word.partition("=")[2] for word in words]
        parameters = [value for job in jobs for value in job["parameters"].values()]
        for path in {*words, *values, *parameters, *_named_paths(context, batches)} - {""}:
            self._add_path(os.path.join(self._directory, local_path(path)))
            if len(self._folders) + len(self._system_files) > MOST_PATHS:
                return {"stays": TOO_MANY}
        machine, folders = Machine(), sorted(self._folders)
        if not all(identities := machine.facts_of(folders)):
            return {"stays": UNREADABLE}
        return {
            "kernel": machine.kernel,
            "addresses": machine.addresses,
            "folders": dict(zip(map(to_wire, folders), identities, strict=True)),
            "programs": self._programs,
            "system_files": self._system_files,
        }

    def _add_program(self, name: str) -> None:
        if found := find_program(self._directory, local_path(name), self._search_path):
            self._programs[name] = [to_wire(found), to_wire(os.path.realpath(found))]
            self._add_path(found)

    def _add_path(self, path: str) -> None:
        """Add its folder. One that does not exist may be an output, and counts as the nearest folder that does."""
        if path.startswith(NO_FILES) and not path.startswith("/dev/shm"):
            return
        existing = path
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        if existing in self._folders or not existing.strip("/"):  # such as /v1/chat, which is no file's name
            return
        real = os.path.realpath(existing)
        if os.path.isdir(real):
            folders = [existing]
        elif real.startswith(SYSTEM_FOLDERS):
            folders, self._system_files[to_wire(existing)] = [os.path.dirname(existing)], _stamp(real)
        else:
            folders = [os.path.dirname(existing), os.path.dirname(real)]
        for folder in folders:
            if not f"{os.path.realpath(folder)}/".startswith(SYSTEM_FOLDERS):
                self._folders.add(os.path.realpath(folder) if ".." in folder else os.path.normpath(folder))


def _named_paths(context: dict[str, Any], batches: list[dict[str, Any]]) -> Iterator[str]:
    environment = context["environment"]
    yield from (environment.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    yield from environment.get("PYTHONPATH", "").split(":")
    yield from (environment.get(name, "") for name in context.get("own_variables", ()))
    yield context.get("stdin", {}).get("path", "")
    for batch in batches:
        options = batch.get("options", {})
        yield options.get("output") or ""
        yield from (options.get("slurm", {}).get(stream) or "" for stream in ("input", "output", "error"))
        yield from (job.get("real_output") or "" for job in batch["jobs"])


def _other_folder(facts: dict[str, Any]) -> str | None:
    machine, folders = Machine(), sorted(facts["folders"], key=lambda folder: folder != facts["directory"])
    for folder, own in zip(folders, machine.facts_of(list(map(local_path, folders))), strict=True):
        if not own:
            return f"no directory {masked(folder)}"
        if not machine.sees(own, facts["folders"][folder], facts["kernel"], facts["addresses"]):
            return f"its {masked(folder)} is not the folder that the job was submitted with"
    return None


def _other_program(facts: dict[str, Any]) -> str | None:
    for name, (path, real) in facts["programs"].items():
        if "/" in name and not os.path.lexists(local_path(path)) and not real.startswith(SYSTEM_FOLDERS):
            continue  # its folder is the same, so it is gone there too, and the job's code may have it
        found = find_program(local_path(facts["directory"]), local_path(name), local_path(facts["search_path"]))
        if not found:
            return f"no program {masked(name)}"
        if os.path.realpath(found) != os.path.realpath(local_path(real)):
            return f"its {masked(name)} is {to_wire(os.path.realpath(found))}, and not {real}"
    return None


def _other_system_file(facts: dict[str, Any]) -> str | None:
    for path, stamp in facts["system_files"].items():
        if (own := _stamp(local_path(path))) != stamp:
            return f"its {masked(path)} is another version" if own else f"no file {masked(path)}"
    return None


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, int(status.st_mtime)]


if __name__ == "__main__":
    print(json.dumps([lack(text, is_where_typed) for text, is_where_typed in json.load(sys.stdin)]))
