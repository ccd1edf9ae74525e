"""Reads an sbatch script and its #SBATCH lines.

A directive starts its line, and stands above the first command. Of two, the last counts. `#gpuco` lines win over them,
and so do options before the script's name. `--no-directives` makes the script an ordinary job. A script may have up to
MAX_BATCH_SCRIPT_BYTES bytes, and Windows line ends.
"""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Callable, Mapping

from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_BATCH_SCRIPT_BYTES
from gpuco.integrations.slurm.options import SBATCH, BadOptionError
from gpuco.settings.encoding import decode_unicode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

PREFIX = "#SBATCH"
LONGEST_DIRECTIVE = 8192
READ_BY_SLURMS_QUEUE = ("array", "dependency", "nodelist")  # and not by sbatch, so a bad one counts as a refused job


class Script:
    def __init__(self, path: str, text: str | None = None, has_file: bool = True) -> None:
        """Slurm's commands give the text. Without a file, `path` only names it."""
        self.path, self.text, self.has_file = path, _read(path) if text is None else text, has_file
        self.is_from_sbatch = text is not None
        self.values: dict[str, str] = {}  # by option; of several, the last counts
        self.misplaced_lines: list[int] = []  # directives that sbatch would not see
        self._origins: dict[str, int | str] = {}  # a line's number, a variable, or "" for the command line
        is_top = True
        for number, line in enumerate(self.text.replace("\xa0", " ").split("\n"), 1):
            is_top = is_top and line.lstrip()[:1] in ("", "#")
            if is_top and line.startswith(PREFIX):
                self._add(number, line.removeprefix(PREFIX))
            elif re.match(rf"\s*{PREFIX}\s+-", line):
                self.misplaced_lines.append(number)

    @property
    def interpreter(self) -> list[str]:
        """The words of its #! line, split as the kernel does."""
        first = self.text.lstrip().partition("\n")[0]
        return (first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []) or ["/bin/bash"]

    def override(self, options: Mapping[str, str], origin: int | str) -> None:
        for name, value in options.items():
            self.values.pop(name, None)
            self.values[name], self._origins[name] = value, origin

    def is_directive(self, option: str) -> bool:
        return isinstance(self._origins.get(option), int)

    def get(self, option: str, read: Callable[[str], T]) -> T | None:
        """Return what `read` makes of the option's value, if the script has that option."""
        try:
            return read(self.values[option]) if option in self.values else None
        except ValueError as error:
            has_variable = "$" in self.values[option] and self.is_directive(option)
            raise self.refusal(option, f"{'Directives do not expand variables. ' * has_variable}{error}") from None

    def refusal(self, option: str, why: str) -> InputError:
        written = f"--{option}={self.values[option][:100]}".rstrip("=")
        error = self._error(self._origins[option], f"{written} cannot be obeyed. {why}")
        return InputError(str(error)) if option in READ_BY_SLURMS_QUEUE else error

    def line_matching(self, pattern: str) -> int | None:
        found = re.search(pattern, self.text, re.MULTILINE)
        return self.text.count("\n", 0, found.start()) + 1 if found else None

    def _add(self, number: int, line: str) -> None:
        if len(line) > LONGEST_DIRECTIVE:
            raise self._error(number, f"it has over {LONGEST_DIRECTIVE} characters. Shorten it")
        # Word processors change dashes and quotes.
        line = re.sub(r"(?<!\S)(?:-?[–—]-?)(?=\w)", "--", line).translate(str.maketrans("“”‘’", "\"\"''"))
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            raise self._error(number, "a quote or a backslash is left open. Close it, or remove it") from None
        if re.search(r"[\udc80-\udcff]", "".join(words)):
            raise self._error(number, "it has a character that is not UTF-8. Save the script as UTF-8")
        try:
            options, others = SBATCH.parse(words)
        except ValueError as error:
            raise self._error(number, str(error)) from None
        if others[:1] in (["hetjob"], ["packjob"]):
            raise self._error(number, "gpuco has no heterogeneous jobs. Submit each part as a job of its own")
        if others:
            remedy = "Put # before a comment and quotes around a value with spaces, and no spaces around ="
            raise self._error(number, f"{others[0][:100]!r} is not an option. {remedy}")
        self.override(options, number)

    def _error(self, origin: int | str, problem: str) -> InputError:
        where = f"{self.path}, line {origin}: " if isinstance(origin, int) else origin and f"{origin}: "
        remedy = "" if self.is_from_sbatch else " --no-directives ignores such lines."
        return BadOptionError(f"{where}{problem}{'' if problem.endswith('?') else '.'}{remedy}")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BATCH_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    return script_text(data, path)


def script_text(data: bytes, path: str) -> str:
    """Return the script with Unix line ends. A shell reads bytes, so any that are not UTF-8 are kept."""
    if len(data) > MAX_BATCH_SCRIPT_BYTES:
        raise InputError(f"{path} is over {MAX_BATCH_SCRIPT_BYTES >> 20} MiB. Move its data into another file.")
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := decode_unicode(data, "surrogateescape")):
            return re.sub(r"\r\n?" if "\r" in text.partition("\n")[0] else r"\r\n", "\n", text)
    raise InputError(f"{path} is not a text file. Save it as UTF-8.")
