"""The options that a script carries, in `#gpuco --gpus 2` lines at its top."""

from __future__ import annotations

import argparse
import os
import re
import sys

from gpuco.cli.parser import Parser
from gpuco.client import command
from gpuco.common.errors import InputError
from gpuco.common.text import printable
from gpuco.settings.encoding import decode_text

HEAD_BYTES = 1 << 16
NOT_IN_A_SCRIPT = ("command", "json", "dry_run", "commands", "shell", "no_directives")


def apply(options: argparse.Namespace, argv: list[str], parser: Parser) -> None:
    """The command line wins."""
    script = command.split_script(command.plain_words(argv))[0] or (argv[0] if "/" in argv[0] else "")
    carried = parser.parse_args([]) if (lines := _directive_lines(script)) else argparse.Namespace()
    for number, line in lines:
        _parse(parser, line, carried, f"{script}, line {number}")
    for name, value in vars(carried).items():
        given = getattr(options, name, None)
        if name == "param" and value and given:
            own = {each.partition("=")[0] for each in given}
            options.param = [each for each in value if each.partition("=")[0] not in own] + given
        elif hasattr(options, name) and (given is None or given is False):
            setattr(options, name, value)


def _parse(parser: Parser, line: str, carried: argparse.Namespace, where: str) -> None:
    import shlex

    try:
        words = shlex.split(re.sub(r"(?<!\S)[–—]-?", "--", line))  # as word processors write two hyphens
        words = words[: next((at for at, word in enumerate(words) if word.startswith("#")), None)]
        if {"-h", "--help"} & set(words):
            raise InputError("--help cannot stand in a script.")
        parser.parse_args(words, carried)
    except (InputError, ValueError) as error:
        raise InputError(f"{where}: {str(error).rstrip('.')}. --no-directives ignores such lines.") from None
    for name in (name for name in NOT_IN_A_SCRIPT if getattr(carried, name)):
        what = repr(carried.command[0]) if name == "command" else f"--{name.replace('_', '-')}"
        raise InputError(f"{where}: {what} cannot stand in a #gpuco line. Give it on the command line.")


def _directive_lines(path: str) -> list[tuple[int, str]]:
    try:
        if not os.path.isfile(path):
            return []
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)  # a cut character would not be valid UTF-8
    except (OSError, ValueError):
        return []
    if b"gpuco" not in head.lower().replace(b"\0", b"") or head.startswith(b"\x7fELF"):
        return []
    text = re.sub(r"\r\n?", "\n", decode_text(head)).replace("\xa0", " ")
    top = re.match(r"""(?:\s+|#.*|[rR]?(\"\"\"|''')(?s:.*?)\1)*""", text)  # comments and docstrings
    lines = []
    # With a space too, since formatters put one there.
    for found in re.finditer(r"(?im)^[ \t]*#[ \t]*gpuco:?[ \t]+([-–—].*)", text):
        number = text.count("\n", 0, found.start()) + 1
        if top and found.start() < top.end():
            lines.append((number, found[1]))
        else:
            print(printable(f"gpuco: {path}, line {number} is ignored, since code comes before it."), file=sys.stderr)
    return lines
