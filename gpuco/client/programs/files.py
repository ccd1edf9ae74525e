"""Reads the scripts and configs that commands name, each once."""

from __future__ import annotations

import os

from gpuco.client.command import SHELLS, TAKE_DASH_M, script_file, split_script
from gpuco.client.programs.operands import module_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

MAX_FILE_BYTES, FIRST_LINE_BYTES = 1 << 18, 256


class Files:
    def __init__(self) -> None:
        self._texts: dict[tuple[str, int], str] = {}
        self._asked: set[str] = set()
        self._scripts: dict[tuple[str, str], str] = {}

    def text(self, path: str, size: int = MAX_FILE_BYTES) -> str:
        """Return the start of a regular file, or nothing if it is a binary or cannot be read."""
        self._asked.add(path)
        if (path, size) not in self._texts:
            self._texts[path, size] = self._read(path, size)
        return self._texts[path, size]

    def is_file(self, path: str) -> bool:
        self._asked.add(path)
        return os.path.isfile(path)

    def script_file(self, script: str) -> str | None:
        """Return the file of a script, or of a module that is in the working directory or in its `src`."""
        return next(filter(self.is_file, (script, *module_names(["python", "-m", script], ""))), None)

    def _read(self, path: str, size: int) -> str:
        try:
            if not os.path.isfile(path):  # opening a pipe could block, or use up its data
                return ""
            with open(path, "rb") as file:
                data = file.read(size)
        except (OSError, ValueError):
            return ""
        return "" if data.startswith(b"\x7fELF") else data.decode("utf-8-sig", "replace")

    def take_asked(self) -> set[str]:
        """Return the paths that have been asked for since the last call."""
        asked, self._asked = self._asked, set()
        return asked

    def interpreter_of(self, path: str) -> list[str]:
        """Return the words of a file's #! line."""
        line = self.text(path, FIRST_LINE_BYTES).partition("\n")[0]
        return line[2:].split() if line.startswith("#!") else []

    def shell_of(self, path: str) -> str:
        """Return the name of the shell that runs this file, or "" if it is no shell script."""
        names = [os.path.basename(word) for word in self.interpreter_of(path)]
        return next((name for name in names if name in SHELLS), "sh" if path.endswith(".sh") and not names else "")

    def python_script(self, words: Sequence[str], directory: str) -> tuple[str, str]:
        """Return the Python script or module that these words run, and its text. Both are empty if there is none."""
        if not (words and (words[0].endswith(".py") or os.path.basename(words[0]).startswith(TAKE_DASH_M))):
            return "", ""
        script = split_script(list(words))[0]
        if (script, directory) not in self._scripts:
            self._scripts[script, directory] = script_file(script, directory) or ""
        path = self._scripts[script, directory]
        return (path, self.text(os.path.join(directory, path))) if path.endswith(".py") else ("", "")

    @staticmethod
    def find(program: str, environment: Mapping[str, str]) -> str:
        """Return the path of a program, or "" if it is not on the PATH."""
        paths = (os.path.join(folder, program) for folder in environment.get("PATH", os.defpath).split(":"))
        return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "")
