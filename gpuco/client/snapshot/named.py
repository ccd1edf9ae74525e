"""Lists the files that commands name, so that a snapshot has them wherever they are."""

from __future__ import annotations

import os
import re

from gpuco.client.command import SHELLS
from gpuco.client.programs.files import Files
from gpuco.client.programs.operands import is_installed, module_names, read_names
from gpuco.client.programs.wrappers import Unwrapped, name_of
from gpuco.client.snapshot.hook import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

NUMBER = "[1-9][0-9]*"


class NamedFiles:
    """For the commands of one submission. An ordinary one loads nothing more."""

    def __init__(self, directory: str, environment: Mapping[bytes, bytes]) -> None:
        self._directory, self._environment, self._files = directory, environment, Files()
        self._python_path = os.fsdecode(environment.get(b"PYTHONPATH", b""))
        self._variables: dict[str, str] | None = None
        self._real_paths: dict[str, list[str]] = {}
        self._programs: dict[str, tuple[bool, list[str]]] = {}
        self._listings: dict[str, set[str]] = {}
        self._deciding: dict[str, set[int]] = {}  # for each shape of command, which of its numbers may choose a file
        self._walked: dict[tuple[object, ...], list[str]] = {}

    def of(self, argv: Sequence[str], parameters: Mapping[str, str] | None = None) -> list[str]:
        """Return the real paths of the regular files that it may read, scripts first."""
        unwrapped = Unwrapped(argv)
        words = argv[unwrapped.position :]
        runs_shell_code, program = self._program(words[0]) if words else (True, [])
        if runs_shell_code or unwrapped.settings or unwrapped.directory or "parallel" in unwrapped.wrappers:
            return self._of_shell_code(argv, parameters or {})
        return self._existing([*program, *module_names(argv, self._python_path), *read_names(words[1:])])

    def _program(self, word: str) -> tuple[bool, list[str]]:
        """Return whether it runs shell code, and its path if it is the user's own."""
        if word not in self._programs:
            path = os.path.join(self._directory, word)
            is_own = ("/" in word or word.endswith(".py")) and not is_installed(path)
            is_shell = name_of(word) in SHELLS or word.endswith((".sh", ".bash"))
            self._programs[word] = is_shell or (is_own and bool(self._files.shell_of(path))), [path] * is_own
        return self._programs[word]

    def _existing(self, names: Iterable[str]) -> list[str]:
        found = dict.fromkeys(path for name in names for path in self._paths_of(name))
        return sorted(found, key=lambda path: not kinds.is_source(path))

    def _paths_of(self, name: str) -> list[str]:
        """Return none for what is no file, and for a link both its own path and its target's."""
        if name not in self._real_paths:
            path = os.path.join(self._directory, name)
            is_file = os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/", "/proc/", "/sys/"))
            own = is_file and os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            self._real_paths[name] = [own, os.path.realpath(own)] if own else []
        return self._real_paths[name]

    def _of_shell_code(self, argv: Sequence[str], parameters: Mapping[str, str]) -> list[str]:
        """The jobs of a sweep mostly differ in numbers that choose no file, so one walk does for many."""
        typed = "\0".join((*argv, *parameters.values()))
        shape, numbers = re.sub(NUMBER, "1", typed), re.findall(NUMBER, typed)
        deciding = self._deciding.setdefault(shape, set())
        if (known := self._walked.get((shape, *((at, numbers[at]) for at in sorted(deciding))))) is not None:
            return known
        read, written = self._walk(argv, parameters)
        in_names = {number for path in (*read, *written) for number in self._numbers_of_files(path)}
        deciding.update(at for at, number in enumerate(numbers) if number in in_names)
        outputs = self._existing(written)
        found = [path for path in self._existing(read) if path not in outputs]
        self._walked[(shape, *((at, numbers[at]) for at in sorted(deciding)))] = found
        return found

    def _walk(self, argv: Sequence[str], parameters: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """Return the paths that it may read, and those that it writes."""
        from gpuco.client.programs import file_uses
        from gpuco.client.programs.walk import Walk

        if self._variables is None:
            self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in self._environment.items()}
        values = self._variables | {f"GPUCO_PARAM_{name}": value for name, value in parameters.items()}
        calls, read, written = [], list[str](), list[str]()
        for call in Walk(argv, self._directory, values | {"PWD": self._directory}, self._files).calls():
            calls.append(call)
            read += (file_uses.program_of(call), *file_uses.arguments_of(call), *file_uses.inputs_of(call))
            read += file_uses.values_of(call)
            written += file_uses.outputs_of(call)
        read[:0] = (call.runs for call in calls)
        return [path for path in read if path and not is_installed(path)], written

    def _numbers_of_files(self, path: str) -> list[str]:
        """Return the numbers in the path, if with these or others in their places it may lead to a file."""
        folder, rest = (
            (self._directory, path[len(self._directory) :]) if path.startswith(self._directory) else ("", path)
        )
        if not (found := re.match(r"(.*?/)([^/]*[1-9][^/]*)", rest)):
            return []
        if (folder := folder + found[1]) not in self._listings:
            try:
                self._listings[folder] = set(re.sub(NUMBER, "1", "/".join(os.listdir(folder))).split("/"))
            except (OSError, ValueError):
                self._listings[folder] = set()
        may_exist = "*" in found[2] or re.sub(NUMBER, "1", found[2]) in self._listings[folder]
        return re.findall(NUMBER, rest) if may_exist else []
