"""Reads a job's output for its progress and its metrics, and at the end for whether it finished or why it failed.

It takes bytes and makes no system call, so a recorded run's output is read by the same code as a live job's.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re

from gpuco.devices.cuda.messages import diagnose
from gpuco.supervisor.last_error import is_frame, last_error, may_be_source
from gpuco.supervisor.metrics import Metrics, update_metrics
from gpuco.supervisor.progress import ProgressReader, parse_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.messages import Facts

READ_INTERVAL_S = 1.0
MAX_READ_BYTES = 2 << 20
TAIL_BYTES = 128 << 10  # eight ranks and their launcher print much after the error that counts
KILL_REPORT_BYTES = 16 << 10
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
        self.has_shown_work = False  # a metric, or progress beyond zero
        self._unended = self._last_bytes = b""
        self._likely_epochs = likely_epochs and functools.cache(likely_epochs)
        self._patterns = [GPUCO_PATTERN, *([re.compile(pattern)] if pattern else [])]
        self._reader = None if pattern else ProgressReader()
        self._stated: dict[str, Any] | None = None  # by one of the patterns
        self._loss: float | None = None
        self._has_stated_an_end_too_soon = self._is_in_traceback = False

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
        lines = list(map(_text_of, pieces))
        self._find_stated_progress(lines)
        for line, piece in zip(lines, pieces, strict=True):
            self._is_in_traceback = is_frame(line) or (self._is_in_traceback and may_be_source(line))
            if self._is_in_traceback:  # it quotes the program's source
                continue
            self.has_shown_work |= update_metrics(self.metrics, line)
            if self._reader:
                self._reader.read(line, is_nested=piece.endswith(CURSOR_UP))
                self.has_shown_work = self.has_shown_work or _is_past_zero(self._reader.progress())
        if loss := next(filter(None, map(_LOSS.search, reversed(lines))), None):
            self._loss = parse_number(loss[1])

    def progress(self) -> dict[str, Any] | None:
        found = self._reader.progress() if self._reader else self._stated
        if found and not found["total"] and self._likely_epochs:
            found = found | {"likely_totals": self._likely_epochs()}
        return found and {"loss": self._loss} | found

    def _find_stated_progress(self, lines: list[str]) -> None:
        for line in lines:
            for strength, pattern in enumerate(self._patterns):
                if (match := pattern.search(line)) and (stated := _stated_by(match)):
                    del self._patterns[strength + 1 :]
                    self._take_stated(stated)
                    break

    def _take_stated(self, stated: dict[str, Any]) -> None:
        before = self._stated
        if before and before["total"] == stated["total"] and 2 * stated["done"] <= before["done"]:
            self._has_stated_an_end_too_soon |= before["done"] == before["total"]  # so it counts within each epoch
        self._reader, self._stated = None, stated
        self.has_shown_work |= _is_past_zero(stated)

    def note_signal(self) -> None:
        """Call it just before the job is told to save or to stop, once all that it has printed has been read."""
        if self._reader:
            self._reader.note_signal()

    def has_reached_end(self) -> bool | None:
        """Whether the count of the whole job has reached its end. None if there is no such count, or it is doubtful."""
        if self._reader:
            return self._reader.has_reached_end()
        if not self._stated or self._has_stated_an_end_too_soon:
            return None
        return bool(self._stated["done"] == self._stated["total"])

    def conclusions(self, exit_code: int | None) -> Facts:
        """Return what the whole output says of a job that has ended, as fields of its outcome."""
        facts: Facts = {
            "reached_end": self.has_reached_end(),
            "has_shown_work": self.has_shown_work,
        }
        if not exit_code:
            return facts
        error = last_error(list(map(_text_of, self._last_bytes.splitlines())), exit_code)
        return facts | diagnose(error.cause if error else "")

    def reports_kill(self) -> bool:
        """Whether the log reports a SIGKILL, as shells, torchrun and data loaders do when a child is killed."""
        return bool(re.search(rb"\bKilled\b|SIGKILL|[Ss]ignal:? 9\b", self._last_bytes[-KILL_REPORT_BYTES:]))


def _text_of(piece: bytes) -> str:
    text = _ESCAPES.sub("", piece[:MAX_LINE_BYTES].decode(errors="replace"))
    return _LONG_RUNS.sub(lambda run: run[0][:MAX_RUN], text)


def _is_past_zero(progress: dict[str, Any] | None) -> bool:
    return bool(progress and progress["done"] > 0)


def _stated_by(match: re.Match[str]) -> dict[str, Any] | None:
    found = {name: parse_number(text) for name, text in _groups(match).items()}
    done, total = found.get("done"), found.get("total") or None
    if done is None or (done > (total or math.inf) and match.re is not GPUCO_PATTERN):
        return None
    stated = {"done": min(done, total or done), "total": total}  # a count of tokens may pass its total
    return stated | ({"loss": found["loss"]} if found.get("loss") else {})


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
