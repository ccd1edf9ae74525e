"""Turns the bytes of a job's output into lines of text, and thins a flood to what can be read in time."""

from __future__ import annotations

import re

MAX_LINE_BYTES = 2000
MAX_LINES = 100  # for one read
MAX_RUN = 100  # of spaces, or of other characters without one; patterns are slow on longer ones

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")
_LONG_RUNS = re.compile(rf" {{{MAX_RUN},}}|[^ ,]{{{MAX_RUN},}}")
_CHANGING_BYTES = b"0123456789 .-#=>\x08" + bytes(range(128, 256))  # numbers, and what bars are drawn with


def text_of(piece: bytes) -> str:
    text = _ESCAPES.sub("", piece[:MAX_LINE_BYTES].decode(errors="replace"))
    return _LONG_RUNS.sub(lambda run: run[0][:MAX_RUN], text)


def positions_to_read(pieces: list[bytes]) -> set[int]:
    """Return which lines of one read to look at. Of those that differ only in numbers, a flood keeps the last."""
    if len(pieces) <= MAX_LINES:
        return set(range(len(pieces)))
    last_of_shape = {piece.translate(None, _CHANGING_BYTES): at for at, piece in enumerate(pieces)}
    kept = sorted(at for shape, at in last_of_shape.items() if b"=" in pieces[at] or b":" in shape or b"/" in shape)
    return {*kept[-MAX_LINES:], *range(len(pieces) - 5, len(pieces))}
