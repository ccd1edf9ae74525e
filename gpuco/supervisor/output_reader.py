"""Reads a job's output for its progress and its metrics, and at the end for signs of why it failed.

It takes bytes and makes no system call, so a recorded run's output is read by the same code as a live job's.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re

from gpuco.devices.cuda.messages import diagnose
from gpuco.supervisor.metrics import Metrics, update_metrics
from gpuco.supervisor.progress import ProgressReader, parse_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.messages import Facts

READ_INTERVAL_S = 1.0
TAIL_BYTES, MAX_READ_BYTES = 16384, 2 << 20
MAX_LINE_BYTES = 2000
MAX_LINES = 100  # for one read
MAX_RUN = 100  # of spaces, or of other characters without one; patterns are slow on longer ones
CURSOR_UP = b"\x1b[A"  # tqdm ends a nested bar with it

GPUCO_PATTERN = re.compile(r"gpuco-progress (?P<done>[\d.]+)(?:/(?P<total>[\d.]+))?")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")
_LONG_RUNS = re.compile(rf" {{{MAX_RUN},}}|[^ ,]{{{MAX_RUN},}}")
_CHANGING_BYTES = b"0123456789 .-#=>\x08" + bytes(range(128, 256))  # numbers, and what bars are drawn with
_LOSS = re.compile(r"""(?i)(?<![a-z_])(?:train(?:ing)?[_ /]?)?loss['"]?\s*[=:]?\s*['"]?(-?\d*\.?\d+(?:e[-+]?\d+)?)""")


class OutputReader:
    def __init__(self, pattern: str | None, likely_epochs: Callable[[], list[int]] | None = None) -> None:
        """A user's `pattern`, or a call of `gpuco.progress`, takes the place of the usual reading of progress.

        `likely_epochs` is called once, and only if the job prints progress that has no total.
        """
        self.metrics: Metrics = {}
        self._unended = self._last_bytes = b""
        self._likely_epochs = likely_epochs and functools.cache(likely_epochs)
        self._patterns = [GPUCO_PATTERN, *([re.compile(pattern)] if pattern else [])]
        self._reader = None if pattern else ProgressReader()
        self._stated: dict[str, Any] | None = None  # by one of the patterns
        self._loss: float | None = None

    def feed(self, data: bytes, to_the_end: bool = False) -> None:
        """Read what the job has printed since the last call. No data means that it has been quiet."""
        self._last_bytes = (self._last_bytes + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        *pieces, self._unended = (self._unended + data[-MAX_READ_BYTES:]).replace(b"\r", b"\n").split(b"\n")
        self._unended = self._unended[:MAX_LINE_BYTES]
        # A bar ends no line, and only what follows it shows whether it is nested. So it counts once all is quiet.
        if to_the_end or (not data and self._unended.rstrip().endswith((b"]", CURSOR_UP))):
            pieces, self._unended = [*pieces, self._unended], b""
        if pieces := _thinned(pieces):
            with contextlib.suppress(Exception):  # no line may cost a job its supervisor
                self._read_lines(pieces)

    def _read_lines(self, pieces: list[bytes]) -> None:
        texts = (_ESCAPES.sub("", piece[:MAX_LINE_BYTES].decode(errors="replace")) for piece in pieces)
        lines = [_LONG_RUNS.sub(lambda run: run[0][:MAX_RUN], text) for text in texts]
        self._find_stated_progress(lines)
        for line, piece in zip(lines, pieces, strict=True):
            update_metrics(self.metrics, line)
            if self._reader:
                self._reader.read(line, is_nested=piece.endswith(CURSOR_UP))
        if loss := next(filter(None, map(_LOSS.search, reversed(lines))), None):
            self._loss = parse_number(loss[1])

    def progress(self) -> dict[str, Any] | None:
        found = self._reader.progress() if self._reader else self._stated
        if found and not found["total"] and self._likely_epochs:
            found = found | {"likely_totals": self._likely_epochs()}
        return found and {"loss": self._loss} | found

    def _find_stated_progress(self, lines: list[str]) -> None:
        for strength, pattern in enumerate(self._patterns):
            match = next(filter(None, map(pattern.search, reversed(lines))), None)
            found = {name: parse_number(text) for name, text in _groups(match).items()} if match else {}
            if found.get("done") is not None and (found["done"] or 0) <= (found.get("total") or math.inf):
                del self._patterns[strength + 1 :]
                self._reader, self._stated = None, {"done": found["done"], "total": found.get("total") or None}
                self._stated |= {"loss": found["loss"]} if found.get("loss") else {}
                return

    def diagnosis(self) -> Facts:
        return diagnose(self._last_bytes)

    def reports_kill(self) -> bool:
        """Whether the log reports a SIGKILL, as shells, torchrun and data loaders do when a child is killed."""
        return bool(re.search(rb"\bKilled\b|SIGKILL|[Ss]ignal:? 9\b", self._last_bytes))


def _groups(match: re.Match[str]) -> dict[str, str | None]:
    """Return done and total: from named groups, or the first two groups, or a single group as a percentage."""
    if "done" in match.re.groupindex:
        return match.groupdict()
    return {"done": match[1], "total": match[2] if match.re.groups > 1 else "100"}


def _thinned(pieces: list[bytes]) -> list[bytes]:
    """Return at most MAX_LINES. Of lines that differ only in their numbers, a flood keeps the last."""
    pieces = [piece for piece in pieces if piece.strip()]
    if len(pieces) <= MAX_LINES:
        return pieces
    last_of_shape = {piece.translate(None, _CHANGING_BYTES): at for at, piece in enumerate(pieces)}
    kept = sorted(at for shape, at in last_of_shape.items() if b"=" in pieces[at] or b":" in shape or b"/" in shape)
    return [pieces[at] for at in sorted({*kept[-MAX_LINES:], *range(len(pieces) - 5, len(pieces))})]
