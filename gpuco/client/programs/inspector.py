"""Looks into the commands of one submission. An ordinary one loads nothing more."""

from __future__ import annotations

import os
import re

from gpuco.client.command import SHELLS
from gpuco.client.programs.files import Files
from gpuco.client.programs.wrappers import Unwrapped, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

NUMBER = "[1-9][0-9]*"
MARKS = ("docker", "podman", "nerdctl", "deepspeed", "accelerate")  # in the names of programs and modules that matter
DAEMONS_CLIENTS = ("tmux", "screen", "systemd-run", "at", "batch")


class Inspector:
    def __init__(self, directory: str, environment: Mapping[bytes, bytes]) -> None:
        self._directory, self._environment, self._files = directory, environment, Files()
        self._variables: dict[str, str] | None = None
        self._harmless_shapes: set[str] = set()

    def fields(self, argv: Sequence[str], parameters: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Return what to add to the job in its request."""
        if self._is_ordinary(argv):
            return {}
        # Jobs of a sweep that differ only in their numbers are alike in this, unless a number chooses a file.
        typed = "\0".join((*argv, *(parameters or {}).values()))
        if (shape := re.sub(NUMBER, "1", typed)) in self._harmless_shapes:
            return {}
        from gpuco.client.programs.findings import findings_of

        if self._variables is None:
            self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in self._environment.items()}
        values = self._variables | {f"GPUCO_PARAM_{name}": value for name, value in (parameters or {}).items()}
        found = findings_of(argv, self._directory, values, self._files)
        paths = " ".join(path.removeprefix(self._directory) for path in self._files.take_asked())
        if not found and set(re.findall(NUMBER, paths)).isdisjoint(re.findall(NUMBER, typed)):
            self._harmless_shapes.add(shape)
        return {"findings": found} if found else {}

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
