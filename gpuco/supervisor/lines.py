"""Turns the bytes of a job's output into lines of text, and thins a flood to what can be read in time.

Of over MAX_LINES lines in a second, gpuco reads only the last few of those that differ only in their numbers. It
reads the first MAX_LINE_BYTES bytes of a line.
"""

from __future__ import annotations

import heapq
import itertools
import re

MAX_LINE_BYTES = 2000
MAX_LINES = 100  # for one read
LAST_LINES = 5  # of a flood, which are read whatever they are
OF_A_SHAPE = 6  # lines that differ only in their numbers
RESERVED = 10  # lines for each lesser sort, however many lines look like results
MAX_SHAPES = 1000  # of a flood, the latest
MAX_RUN = 100  # of spaces, or of other characters without one; patterns are slow on longer ones

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")
_LONG_RUNS = re.compile(rf" {{{MAX_RUN},}}|[^ ,]{{{MAX_RUN},}}")
_CHANGING_BYTES = b"0123456789 .-#=>\x08" + bytes(range(128, 256))  # numbers, and what bars are drawn with
_TELLING = re.compile(rb"loss|acc|score|ppl|map|\|ap|val|test|train|epoch|step|iter|traceback")


def text_of(piece: bytes) -> str:
    text = _ESCAPES.sub("", piece[:MAX_LINE_BYTES].decode(errors="replace"))
    return _LONG_RUNS.sub(lambda run: run[0][: MAX_RUN // 2] + run[0][-MAX_RUN // 2 :], text)  # a bar ends with "|"


def positions_to_read(pieces: list[bytes]) -> set[int]:
    """Return which lines of one read to look at. Of those that differ only in numbers, a flood keeps the last few.

    One would not do, since `Top-1` and `Top-5` differ only in a number too.
    """
    if len(pieces) <= MAX_LINES:
        return set(range(len(pieces)))
    by_shape: dict[bytes, list[int]] = {}
    for at, piece in enumerate(pieces):
        by_shape.setdefault(piece.translate(None, _CHANGING_BYTES), []).append(at)
    latest = heapq.nlargest(MAX_SHAPES, by_shape.items(), key=lambda item: item[1][-1])
    telling = [positions for shape, positions in latest if _TELLING.search(shape.lower())]
    lasts = [at for positions in telling for at in _with_context(pieces, positions[-1])]
    last_of_shape = ((shape, positions[-1]) for shape, positions in latest)
    others = [at for shape, at in last_of_shape if b":" in shape or b"/" in shape or b"=" in pieces[at]]
    earlier = [positions[-back] for back in range(2, OF_A_SHAPE + 1) for positions in telling if len(positions) >= back]
    last_lines = range(len(pieces) - LAST_LINES, len(pieces))
    in_order = itertools.chain(last_lines, others[:RESERVED], earlier[:RESERVED], lasts, others, earlier)
    return set(itertools.islice(dict.fromkeys(at for at in in_order if 0 <= at < len(pieces)), MAX_LINES))


def _with_context(pieces: list[bytes], at: int) -> tuple[int, ...]:
    """A table's row follows its header, and a heading or a traceback's frame says what an indented line is."""
    return (at, at + 1, at - 1, at + 2) if pieces[at].startswith((b" ", b"|", b"\x1b")) else (at,)
