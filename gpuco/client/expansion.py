"""Builds the request for a sweep."""

from __future__ import annotations

from gpuco.client.command import is_shell_line
from gpuco.client.submission import Submission, shell_command
from gpuco.client.sweep import Template, check_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


def add_sweep(
    submission: Submission, commands: Sequence[list[str] | str], rows: Sequence[Mapping[str, str]], name: str | None
) -> list[str]:
    """Add each command with each row, and return the parameters that some command lacks. A string is shell."""
    check_size(len(commands) * len(rows))
    names = list(rows[0])
    template, unused = Template(names), set()
    for command in commands:
        unused |= set(names) - template.names_in([command] if isinstance(command, str) else command)
        for row in rows:
            if isinstance(command, str):
                argv = shell_command(template.fill_line(command, row), submission.environment)
            elif is_shell_line(command):
                argv = [
                    *command[:2],
                    template.fill_line(command[2], row),
                    *(template.fill(w, row) for w in command[3:]),
                ]
            else:
                argv = [template.fill(word, row) for word in command]
            submission.add(argv, name and template.fill(name, row), row)
    return [name for name in names if name in unused]
