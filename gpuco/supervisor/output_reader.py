"""Reads a job's output for its progress, its metrics and its health, and at the end for how it finished.

It takes bytes and makes no system call, so a recorded run's output is read by the same code as a live job's.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re

from gpuco.common.limits import MAX_METRIC_NAME, MAX_METRICS
from gpuco.devices.cuda.messages import diagnose
from gpuco.supervisor import stated
from gpuco.supervisor.curves import Curves
from gpuco.supervisor.last_error import is_frame, last_error, may_be_source
from gpuco.supervisor.lines import positions_to_read, text_of
from gpuco.supervisor.losses import LossWatch, is_held_out
from gpuco.supervisor.metrics import MetricReader, Metrics
from gpuco.supervisor.progress import ProgressReader, parse_number
from gpuco.supervisor.silence import SilenceWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.messages import Facts
    from gpuco.supervisor.hints import LikelyTotals

READ_INTERVAL_S = 1.0
MAX_READ_BYTES = 2 << 20  # of more than this at once, the earlier part is only searched for what the job states
TAIL_BYTES = 128 << 10  # eight ranks and their launcher print much after the error that counts
KILL_REPORT_BYTES = 16 << 10
CURSOR_UP = b"\x1b[A"  # tqdm ends a nested bar with it
OWN_NOTICE = b"[gpuco: "

_LOSS = re.compile(r"""(?i)(?<![a-z_])(?:train(?:ing)?[_ /]?)?loss['"]?\s*[=:]?\s*['"]?(-?\d*\.?\d+(?:e[-+]?\d+)?)""")


class OutputReader:
    """Reads one attempt's output.

    gpuco reads the job's log. So it finds nothing under `gpuco run`, or in output that goes elsewhere, as after
    `> train.log`. Use `--output` or `tee`.
    """

    def __init__(self, pattern: str | None, likely_totals: Callable[[], LikelyTotals] | None = None) -> None:
        """A user's `pattern`, or a call of `gpuco.progress`, takes the place of the usual reading of progress.

        `likely_totals` is called once, and only if the job prints progress that has no total.
        """
        self._likely_totals = functools.cache(likely_totals or dict)
        self._pattern = re.compile(pattern) if pattern else None
        self._reader = None if pattern else ProgressReader(self._likely_totals)
        self._printed, self._curves = MetricReader(), Curves()
        self._losses, self._silence = LossWatch(), SilenceWatch()
        self._reported: Metrics = {}
        self._stated: dict[str, Any] | None = None  # by the pattern, or by `gpuco.progress`
        self._loss: float | None = None
        self._unended = self._last_bytes = b""
        self._t_s, self._names_epochs = 0.0, False
        self._has_progressed = self._has_stated_loss = self._has_stated_an_end_too_soon = self._is_in_traceback = False

    def feed(self, data: bytes, t_s: float, to_the_end: bool = False) -> None:
        """Read what the job has printed since the last call, by this time of its work. No data means it is quiet."""
        self._t_s = round(t_s, 2)
        self._silence.take(data, self._t_s)
        self._last_bytes = (self._last_bytes + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if len(data) > MAX_READ_BYTES:
            self.skim(data[:-MAX_READ_BYTES], t_s)
        pieces = self._split(data[-MAX_READ_BYTES:])
        # A bar ends no line, and only what follows it shows whether it is nested. So it counts once all is quiet.
        if to_the_end or (not data and self._unended.rstrip().endswith((b"]", CURSOR_UP))):
            pieces, self._unended = [*pieces, self._unended], b""
        pieces = [piece for piece in pieces if piece.strip() and not piece.startswith(OWN_NOTICE)]
        own = {at for at, piece in enumerate(pieces) if stated.is_stated(piece)}
        self._read_pieces([pieces[at] for at in sorted(own | positions_to_read(pieces))])

    def skim(self, data: bytes, t_s: float) -> None:
        """Take output of which there is too much to read, for `gpuco.report` and `gpuco.progress` alone."""
        self._t_s = round(t_s, 2)
        if not stated.is_stated(self._unended + data):  # splitting it would take far longer
            data = data[max(0, data.rfind(b"\n")) :]
        self._read_pieces(list(filter(stated.is_stated, self._split(data))))

    def _split(self, data: bytes) -> list[bytes]:
        """Return the lines that have ended, and keep the rest. Of a very long one, its two ends are enough."""
        *pieces, rest = (self._unended + data).replace(b"\r", b"\n").split(b"\n")
        most = stated.MAX_STATED_BYTES
        self._unended = rest if len(rest) <= 2 * most else rest[:most] + rest[-most:]
        return pieces

    def _read_pieces(self, pieces: list[bytes]) -> None:
        lines = [None if stated.is_stated(piece) else text_of(piece) for piece in pieces]
        matches = self._matches_of_pattern(lines) if self._pattern else [None] * len(lines)
        for piece, line, match in zip(pieces, lines, matches, strict=True):
            with contextlib.suppress(Exception):  # no line may cost a job its supervisor
                if line is None:
                    self._read_stated(piece.decode(errors="replace"))
                else:
                    self._read_line(line, match, is_nested=piece.endswith(CURSOR_UP))
        losses = (_LOSS.search(line) for line in reversed(lines) if line and not self._has_stated_loss)
        if loss := next(filter(None, losses), None):
            self._loss = parse_number(loss[1])
        self._curves.bound_to({*self._reported, *self._printed.values})

    def _matches_of_pattern(self, lines: list[str | None]) -> list[re.Match[str] | None]:
        return [self._pattern.search(line) if line and self._pattern else None for line in lines]

    def _read_line(self, line: str, match: re.Match[str] | None, is_nested: bool) -> None:
        if match and self._pattern and (found := stated.progress_by(match)):
            self._take_stated(*found)
        self._is_in_traceback = is_frame(line) or (self._is_in_traceback and may_be_source(line))
        if self._is_in_traceback:  # it quotes the program's source
            return
        if self._reader:
            self._reader.read(line, is_nested)
            self._names_epochs = self._names_epochs or "poch" in line
            self._has_progressed = self._has_progressed or _is_past_zero(self._reader.progress())
        before = self._printed.values.copy() if "%|" in line else None
        if measured := [pair for pair in self._printed.read(line) if pair[0] not in self._reported]:
            self._add_to_history(measured, drawn_before=before)

    def _read_stated(self, line: str) -> None:
        reported = stated.reported_in(line)
        if found := stated.progress_in(line):
            self._pattern = None
            self._take_stated(*found)
            reported = reported if found[1] is None else [("loss", found[1]), *reported]
        reported = [(name, value) for name, value in reported if len(name) <= MAX_METRIC_NAME]
        for name, value in reported:
            if name not in self._reported:  # what was printed under that name may be something else
                self._curves.forget(name)
                self._losses.forget(name)
            self._reported[name] = value if math.isfinite(value) else None
        if len(self._reported) > MAX_METRICS:
            self._reported = {name: self._reported[name] for name in stated.most_distinct(list(self._reported))}
        self._add_to_history(reported)

    def _add_to_history(self, measured: list[tuple[str, float]], drawn_before: Metrics | None = None) -> None:
        """A bar draws its values again and again, and only a change is a new point."""
        count = self._reader.progress() if self._reader else self._stated
        count = count if count and count.get("scope", "job") == "job" else None
        place = self._curves.place_of(count["done"], count["total"]) if count else None
        self._losses.take(measured, self._t_s, place[1] if place else None, is_bar=drawn_before is not None)
        if self._reader and (step := self._reader.step_without_total()) is not None:
            place = self._curves.place_of(step, None)
        for name, value in measured:
            kept = value if math.isfinite(value) else None
            if drawn_before is None or drawn_before.get(name, math.nan) != kept:
                # Steps may turn out to be only the first epoch's, unless epochs are named, or it validates among them.
                is_sure = not self._reader or self._names_epochs or is_held_out(name)
                self._curves.add(name, self._t_s, kept, place if is_sure or not place else (*place[:2], None))

    def _take_stated(self, count: dict[str, Any], loss: float | None) -> None:
        before = self._stated
        if before and before["total"] == count["total"] and 2 * count["done"] <= before["done"]:
            self._has_stated_an_end_too_soon |= before["done"] == before["total"]  # so it counts within each epoch
        self._reader, self._stated = None, count
        self._has_progressed |= _is_past_zero(count)
        if loss is not None:
            self._loss, self._has_stated_loss = parse_number(str(loss)), True

    @property
    def has_shown_work(self) -> bool:
        """Whether it has printed a metric, or progress beyond zero."""
        return self._has_progressed or bool(self._reported) or self._printed.has_shown_work

    @property
    def metrics(self) -> Metrics:
        """The last value of each. What the job has reported comes first, and nothing that it prints replaces that."""
        printed = [pair for pair in self._printed.values.items() if pair[0] not in self._reported]
        return self._reported | dict(printed[: MAX_METRICS - len(self._reported)])

    def curves(self) -> dict[str, str]:
        return self._curves.texts(list(self.metrics))

    def progress(self) -> dict[str, Any] | None:
        found = self._reader.progress() if self._reader else self._stated
        if found and not (self._reader or found["total"]):
            found = found | {"likely_totals": self._likely_totals().get("epochs", [])}
        return found and {"loss": self._loss} | found

    def findings(self) -> Facts:
        """Return what it has found so far, but for the curves. The agent makes its own types of the dictionaries."""
        found: Any = {
            "progress": self.progress(),
            "metrics": self.metrics,
            "silence": self._silence.finding(self._t_s),
            "bad_loss": self._losses.finding(self._t_s),
        }
        return found  # type: ignore[no-any-return]

    def note_other_output(self) -> None:
        self._silence.note_other_output(self._t_s)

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

    def conclusions(self, exit_code: int | None, was_stopped: bool = False) -> Facts:
        """Return what the whole output says of a job that has ended."""
        bad_loss: Any = self._losses.finding(self._t_s, has_succeeded=exit_code == 0 or was_stopped)
        facts: Facts = {
            "reached_end": self.has_reached_end(),
            "has_shown_work": self.has_shown_work,
            "bad_loss": bad_loss,
            "had_finite_loss": self._losses.has_been_finite,
        }
        if not exit_code:
            return facts
        error = last_error(list(map(text_of, self._last_bytes.splitlines())), exit_code)
        return facts | diagnose(error.cause if error else "")

    def reports_kill(self) -> bool:
        """Whether the log reports a SIGKILL, as shells, torchrun and data loaders do when a child is killed."""
        return bool(re.search(rb"\bKilled\b|SIGKILL|[Ss]ignal:? 9\b", self._last_bytes[-KILL_REPORT_BYTES:]))


def _is_past_zero(progress: dict[str, Any] | None) -> bool:
    return bool(progress and progress["done"] > 0)
