"""Reads the top of the script that a command runs, where its directives are."""

from __future__ import annotations

import itertools
import os
import re

from gpuco.client import command
from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

HEAD_BYTES = 1 << 16
COMMANDS_CHECKED = 100  # of a sweep
SBATCH_IGNORED = "its #SBATCH lines are ignored. Only `gpuco submit SCRIPT` and `gpuco submit bash SCRIPT` obey them."


def warn_of_sbatch_lines(commands: Iterable[list[str]], directory: str) -> None:
    scripts = set()
    for words in map(command.plain_words, itertools.islice(commands, COMMANDS_CHECKED)):
        scripts |= {command.split_script(words)[0], words[position_of_program(words)]}
    for script in sorted(scripts):
        if has_sbatch_lines(os.path.join(directory, script)):
            print_notice(f"{script}: {SBATCH_IGNORED}")


def position_of_program(argv: list[str]) -> int:
    """Return the position of the script that a shell is given, or else 0."""
    if os.path.basename(argv[0]) not in command.SHELLS or command.is_shell_line(argv):
        return 0
    is_operand = (
        word[:1] not in "-+" and not re.fullmatch(r"[-+][a-zA-Z]*[oO]", before)
        for before, word in itertools.pairwise(argv)
    )
    return next((position for position, found in enumerate(is_operand, 1) if found), 0)


def has_sbatch_lines(path: str) -> bool:
    head = read(path).replace(b"\0", b"")
    return b"#SBATCH" in head and bool(re.search(rb"(?m)(?:^|\r)[^\w#\n\"']*#SBATCH", head))


def read(path: str) -> bytes:
    """Return the start of a file, or nothing if it is a binary or cannot be read."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)  # so that no directive is cut
    except (OSError, ValueError):
        return b""
    return b"" if head.startswith(b"\x7fELF") else head
