"""Makes users' text safe to print on a terminal."""

from __future__ import annotations


def printable(text: str) -> str:
    """Replace control characters, and bytes that are not UTF-8, with escape sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def common_prefix(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((at for at, character in enumerate(first) if character != last[at]), None)]
