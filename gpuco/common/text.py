"""Users' text: read however it was saved, and kept as text on a terminal."""

from __future__ import annotations


def printable(text: str) -> str:
    """Control characters, and bytes that are not UTF-8, are spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]
