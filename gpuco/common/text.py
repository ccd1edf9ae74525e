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


def decoded(data: bytes) -> str:
    """Editors on Windows save with a byte-order mark, as UTF-16, or in their own code page."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
