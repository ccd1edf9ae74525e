"""Builds the request for a sweep."""

from __future__ import annotations

from gpuco.client.near_misses import refuse_near_misses
from gpuco.client.submission import Submission, shell_command, to_wire
from gpuco.client.sweep import CommandTemplate, Template, check_size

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
        argv = shell_command(command, submission.environment) if isinstance(command, str) else command
        if lacking := sorted(set(names) - template.names_in(argv)):
            refuse_near_misses(" ".join([*argv, name or ""]), lacking, names)
            unused.update(lacking)
        its = CommandTemplate(template, argv)
        for row in rows:
            submission.add(its.fill(row), name and template.fill(name, row), row)
    if len(commands) == 1:
        submission.templates = {"command_template": list(map(to_wire, argv)), "name_template": name and to_wire(name)}
    return [name for name in names if name in unused]
