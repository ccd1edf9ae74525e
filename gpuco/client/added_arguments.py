"""Adds arguments to a command."""

from __future__ import annotations

import os

from gpuco.client.command import find_shell_line, split_script
from gpuco.client.shell_quoting import quoted_word
from gpuco.client.shell_syntax import Command, Line, ShellSyntaxError
from gpuco.common.errors import InputError
from gpuco.common.text import print_notice


def with_arguments(argv: list[str], words: list[str]) -> list[str]:
    """Return the command with these further arguments. In a line of shell they go to the command that does the work."""
    if not (words and (shell := _shell_of(argv))):
        return [*argv, *words]
    try:
        line = Line(text := argv[-1], shell)
    except ShellSyntaxError:
        line = None
    if not (line and (command := _main_command(line))):
        raise InputError("gpuco cannot tell where the arguments go in that job's line of shell. Submit the line anew.")
    end = command.words[-1].end
    if any(each.words and each.start >= end for each in line.commands):
        print_notice(f"the arguments go to `{command.argv[0]}`, before the rest of the line. --dry-run shows it.")
    return [*argv[:-1], " ".join([text[:end], *(quoted_word(word, shell) for word in words)]) + text[end:]]


def with_shell_text(argv: list[str], text: str, default_shell: str) -> list[str]:
    """Return the command as a line of shell, with this text at its end."""
    if not _shell_of(argv):
        shell = os.path.basename(default_shell)
        argv = [default_shell, "-c", " ".join(quoted_word(word, shell) for word in argv)]
    return [*argv[:-1], f"{argv[-1].rstrip()} {text}".rstrip()]


def _shell_of(argv: list[str]) -> str | None:
    """Return the shell for which the command's last word is a line. Words after a line are its $0, $1 and so on."""
    found = find_shell_line(argv)
    return os.path.basename(argv[found[0]]) if found and found[1] == len(argv) - 1 else None


def _main_command(line: Line) -> Command | None:
    """Return the last command that runs a script. Failing that, it is the last one, or the first of its pipe."""
    words = [word for each in line.commands for word in (*each.words, *each.assignments, *each.files, *each.documents)]
    commands = [  # without those in a substitution
        each
        for each in sorted(line.commands, key=lambda command: command.start)
        if each.words and each.start < each.end and not any(word.start < each.start < word.end for word in words)
    ]
    later_stages = [stage for pipe in line.pipes for stage in pipe.stages[1:]]
    with_scripts = [each for each in commands if _runs_a_script(each.argv)]
    return next(reversed(with_scripts or [each for each in commands if each not in later_stages]), None)


def _runs_a_script(argv: list[str]) -> bool:
    if "/" in argv[0] and not argv[0].startswith(("/bin/", "/usr/bin/")):
        return True
    return bool(split_script(argv)[0]) and argv[0] not in ("source", ".", "cp", "mv", "cat", "tee", "rm", "echo")
