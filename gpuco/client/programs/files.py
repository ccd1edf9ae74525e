"""Reads the scripts and configs that commands name, each once."""

from __future__ import annotations

import os

from gpuco.client.command import SHELLS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MAX_FILE_BYTES, FIRST_LINE_BYTES = 1 << 18, 256


class Files:
    def __init__(self) -> None:
        self._texts: dict[tuple[str, int], str] = {}

    def text(self, path: str, size: int = MAX_FILE_BYTES) -> str:
        """Return the start of a regular file, or nothing if it is a binary or cannot be read."""
        if (path, size) not in self._texts:
            self._texts[path, size] = _read(path, size)
        return self._texts[path, size]

    def interpreter_of(self, path: str) -> list[str]:
        """Return the words of a file's #! line."""
        line = self.text(path, FIRST_LINE_BYTES).partition("\n")[0]
        return line[2:].split() if line.startswith("#!") else []

    def shell_of(self, path: str) -> str:
        """Return the name of the shell that runs this file, or "" if it is no shell script."""
        names = [os.path.basename(word) for word in self.interpreter_of(path)]
        return next((name for name in names if name in SHELLS), "sh" if path.endswith(".sh") and not names else "")

    @staticmethod
    def find(program: str, environment: Mapping[str, str]) -> str:
        """Return the path of a program, or "" if it is not on the PATH."""
        paths = (os.path.join(folder, program) for folder in environment.get("PATH", os.defpath).split(":"))
        return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "")


def _read(path: str, size: int) -> str:
    try:
        if not os.path.isfile(path):  # opening a pipe could block, or use up its data
            return ""
        with open(path, "rb") as file:
            data = file.read(size)
    except (OSError, ValueError):
        return ""
    return "" if data.startswith(b"\x7fELF") else data.decode("utf-8-sig", "replace")
