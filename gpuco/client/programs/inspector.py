"""Looks into the commands of one submission. An ordinary one does not load the reader of shell code."""

from __future__ import annotations

import os
import re

from gpuco.client.command import SHELLS
from gpuco.client.programs.code_hints import HintReader
from gpuco.client.programs.command_hints import Hints, has_clock_limit
from gpuco.client.programs.files import Files
from gpuco.client.programs.wrappers import Unwrapped, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

NUMBER = "[1-9][0-9]*"
POSITIVE_VALUE = r"(?<=[\0=])[0.]*[1-9][\d.e+-]*(?![^\0])"
MARKS = ("docker", "podman", "nerdctl", "deepspeed", "accelerate")  # in the names of programs and modules that matter
DAEMONS_CLIENTS = ("tmux", "screen", "systemd-run", "at", "batch")


class Inspector:
    def __init__(self, directory: str, environment: Mapping[bytes, bytes]) -> None:
        self._directory, self._files = directory, Files()
        self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        self._has_clock_limit = has_clock_limit(self._variables.items())
        self._reader = HintReader(self._files)
        self._by_ordinary_shape: dict[str, dict[str, Any]] = {}
        self._by_harmless_shape: dict[str, dict[str, Any]] = {}

    def fields(self, argv: Sequence[str], parameters: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Return what to add to the job in its request."""
        found = self._of_ordinary(argv) if self._is_ordinary(argv) else self._of_shell_code(argv, parameters or {})
        if self._has_clock_limit or (parameters and has_clock_limit(parameters.items())):
            found = found | {"stops_by_clock": True}
        return {"findings": found} if found else {}

    def _of_ordinary(self, argv: Sequence[str]) -> dict[str, Any]:
        # A word that is only a number chooses no script, so one look does for most of a sweep.
        if (shape := re.sub(POSITIVE_VALUE, "1", "\0".join(argv))) not in self._by_ordinary_shape:
            hints, directory = Hints(), os.path.join(self._directory, Unwrapped(argv).directory)
            self._reader.add(hints, argv, directory, self._variables)
            self._by_ordinary_shape[shape] = hints.fields()
        return self._by_ordinary_shape[shape]

    def _of_shell_code(self, argv: Sequence[str], parameters: Mapping[str, str]) -> dict[str, Any]:
        # Jobs of a sweep that differ only in their numbers are alike in this, unless a number chooses a file.
        typed = "\0".join((*argv, *parameters.values()))
        if (shape := re.sub(NUMBER, "1", typed)) in self._by_harmless_shape:
            return self._by_harmless_shape[shape]
        from gpuco.client.programs.findings import findings_of

        values = self._variables | {f"GPUCO_PARAM_{name}": value for name, value in parameters.items()}
        found = findings_of(argv, self._directory, values, self._files, self._reader)
        paths = " ".join(path.removeprefix(self._directory) for path in self._files.take_asked())
        has_only_hints = found.keys() <= {"framework", "stops_by_clock"}
        if has_only_hints and set(re.findall(NUMBER, paths)).isdisjoint(re.findall(NUMBER, typed)):
            self._by_harmless_shape[shape] = found
        return found

    def _is_ordinary(self, argv: Sequence[str]) -> bool:
        """Whether it runs one program, which is no shell, launcher or engine."""
        unwrapped = Unwrapped(argv)
        if unwrapped.settings or "parallel" in unwrapped.wrappers or not (words := argv[unwrapped.position :]):
            return False
        name, line = name_of(words[0]), " ".join(words)
        if name in (*SHELLS, *DAEMONS_CLIENTS, "ds") or name.endswith((".sh", ".bash")) or "_VISIBLE_DEVICES" in line:
            return False
        if "CUDA_VISIBLE_DEVICES" in self._files.python_script(words, self._directory)[1]:
            return False
        is_script = "/" in words[0] and self._files.shell_of(os.path.join(self._directory, words[0]))
        return not (is_script or any(mark in line for mark in MARKS))
