"""Makes users' text safe to print on a terminal."""

from __future__ import annotations

import sys


def printable(text: str) -> str:
    """Replace control characters, and bytes that are not UTF-8, with escape sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def print_notice(text: str) -> None:
    """Print a line from gpuco itself on standard error, apart from a command's output."""
    print(f"gpuco: {printable(text)}", file=sys.stderr)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def common_prefix(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((at for at, character in enumerate(first) if character != last[at]), None)]
