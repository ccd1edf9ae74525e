"""Decides whether a job's Python is told not to buffer its output.

That lets the log fill as the job prints. But one `print` then takes several writes, so the lines of processes that
share a file can run into each other. A job that sends all its output to files would get only that harm.
"""

from __future__ import annotations

import re

from gpuco.client.command import SHELLS, find_shell_line
from gpuco.client.programs.wrappers import Unwrapped, name_of
from gpuco.client.shell_syntax import Command, Line, ShellSyntaxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.client.programs.files import Files

NO_PYTHON = (
    ". : [ activate cat cd conda cp date echo exit export false in ls mkdir module mv printf read rm seq set shift "
    "sleep sort source test touch trap true unset wait wc"
)


def prints_only_into_files(argv: list[str], files: Files) -> bool:
    """Whether it is shell code that runs Python, and redirects the output of every program that could be Python."""
    code, shell = _code_of(argv, files)
    try:
        line = Line(code if ">" in code else "", shell)
    except ShellSyntaxError:
        return False
    redirected = [(each.start, each.end) for each in line.commands if _is_redirected(each, code)]
    redirected += [(pipe.start, pipe.end) for pipe in line.pipes if _is_redirected(pipe.stages[-1], code)]
    programs = [each for each in line.commands if each.words and name_of(each.argv[0]) not in NO_PYTHON.split()]
    has_python = any("python" in word or word.endswith(".py") for each in programs for word in each.argv)
    return has_python and all(any(start <= each.start < end for start, end in redirected) for each in programs)


def _code_of(argv: list[str], files: Files) -> tuple[str, str]:
    """Return the line or the script that the command runs, and its shell."""
    program, *arguments = argv[Unwrapped(argv).position :] or [""]
    operand = next((word for word in arguments if not word.startswith("-")), "")
    if name_of(program) in SHELLS:
        return argv[found[1]] if (found := find_shell_line(argv)) else files.text(operand), name_of(program)
    shell = files.shell_of(program) if "/" in program else ""
    return files.text(program) if shell else "", shell


def _is_redirected(command: Command, code: str) -> bool:
    return any(
        re.search(r"(?:^|[^2-9>])>>?\|?\s*$", code[command.start : file.start]) and not file.text.startswith("/dev/")
        for file in command.files
    )
