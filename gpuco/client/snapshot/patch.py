"""Writes the changes to files as a patch that `git apply` takes. What it leaves out is named in a comment."""

from __future__ import annotations

import os
import re

from gpuco.client.snapshot.credentials import holds_a_secret
from gpuco.client.snapshot.store import digest_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Version = tuple[int, bytes]  # of a file: its mode as git has it, and its content
    Change = tuple[int, int, int, int]  # where it begins and ends in the old lines, and in the new

FILE, EXECUTABLE, SYMLINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000
CONTEXT_LINES = 3
MOST_LINES_MATCHED = 10_000  # difflib can take quadratic time
BINARY_LINE_BYTES = 52
_HOLDS_A_TOKEN = "its lines hold a key or a token"


def git_mode(permissions: int) -> int:
    return EXECUTABLE if permissions & 0o100 else FILE


def comment(text: str) -> bytes:
    return b"# %b\n" % os.fsencode(text)


def left_out(path: str, why: str) -> bytes:
    return comment(f"{_quoted(path).decode()} differs too, but {why}.")


def of_file(path: str, old: Version | None, new: Version | None, digest: Callable[[bytes], str] = digest_of) -> bytes:
    """Return one file's part of a patch. `digest` names contents as the repository does."""
    if old and new and (old[0] == SYMLINK) != (new[0] == SYMLINK):
        return of_file(path, old, None, digest) + of_file(path, None, new, digest)
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = b"diff --git %b %b\n" % names
    if old and new:
        header += b"old mode %o\nnew mode %o\n" % (old[0], new[0]) if old[0] != new[0] else b""
    elif only := old or new:
        header += b"%b file mode %o\n" % (b"deleted" if old else b"new", only[0])
    before, after = old[1] if old else b"", new[1] if new else b""
    if before == after:
        return header
    if b"\0" in before or b"\0" in after:
        absent = "0" * len(digest(b""))
        index = f"index {digest(before) if old else absent}..{digest(after) if new else absent}\n"
        shown, body = after, index.encode() + _binary(after)
    else:
        sides = (name if version else b"/dev/null" for name, version in zip(names, (old, new), strict=True))
        shown = body = b"--- %b\n+++ %b\n" % tuple(sides) + b"".join(_hunks(_lines(before), _lines(after)))
    return left_out(path, _HOLDS_A_TOKEN) if holds_a_secret(shown) else header + body


def without_tokens(diff: bytes) -> bytes:
    """Return a patch that git has written, less the parts that `of_file` would leave out."""
    parts = re.split(rb"(?m)^(?=diff --git )", diff)
    return b"".join(left_out(_path_in(part), _HOLDS_A_TOKEN) if holds_a_secret(part) else part for part in parts)


def _path_in(part: bytes) -> str:
    return os.fsdecode(part.partition(b"\n")[0].rpartition(b" b/")[2])


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], name)
    return name if escaped == name and b" " not in name else b'"%b"' % escaped


def _lines(content: bytes) -> list[bytes]:
    """Split at line feeds alone, as git does."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def _changes(old: list[bytes], new: list[bytes]) -> list[Change]:
    import difflib

    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - start) if old[~at] != new[~at]), shorter - start)
    old_end, new_end = len(old) - tail, len(new) - tail
    if min(old_end, new_end) - start > MOST_LINES_MATCHED:
        return [(start, old_end, start, new_end)]
    steps = difflib.SequenceMatcher(None, old[start:old_end], new[start:new_end]).get_opcodes()
    return [(start + a, start + b, start + c, start + d) for kind, a, b, c, d in steps if kind != "equal"]


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    groups: list[list[Change]] = []
    for change in _changes(old, new):
        if not groups or change[0] - groups[-1][-1][1] > 2 * CONTEXT_LINES:
            groups.append([])
        groups[-1].append(change)
    for group in groups:
        first, last = group[0], group[-1]
        lead, trail = min(CONTEXT_LINES, first[0]), min(CONTEXT_LINES, len(old) - last[1])
        yield b"@@ -%b +%b @@\n" % (_range(first[0] - lead, last[1] + trail), _range(first[2] - lead, last[3] + trail))
        at = first[0] - lead
        for old_start, old_end, new_start, new_end in group:
            yield from _marked(b" ", old[at:old_start])
            yield from _marked(b"-", old[old_start:old_end])
            yield from _marked(b"+", new[new_start:new_end])
            at = old_end
        yield from _marked(b" ", old[at : at + trail])


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    return (mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n") for line in lines)


def _binary(content: bytes) -> bytes:
    """Encode as git does: deflated, in lines of base 85, of which each begins with a letter for its length."""
    import base64
    import string
    import zlib

    packed, lengths = zlib.compress(content), (string.ascii_uppercase + string.ascii_lowercase).encode()
    pieces = (packed[at : at + BINARY_LINE_BYTES] for at in range(0, len(packed), BINARY_LINE_BYTES))
    lines = (b"%c%b\n" % (lengths[len(piece) - 1], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"GIT binary patch\nliteral %d\n%b\n" % (len(content), b"".join(lines))
