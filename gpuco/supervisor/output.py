"""Passes a job's log to the reader as it grows, and bounds the time that a user's pattern may take."""

from __future__ import annotations

import math
import os
import signal

from gpuco.attempt.background import TICKS_PER_S
from gpuco.supervisor import processes
from gpuco.supervisor.output_files import bytes_cut
from gpuco.supervisor.output_reader import MAX_READ_BYTES, OutputReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Callable

    from gpuco.supervisor.hints import LikelyTotals

SCAN_TIMEOUT_S = 0.5


class LogScanner(OutputReader):
    def __init__(
        self,
        log_fd: int,
        worked_s: Callable[[], float],
        pattern: str | None = None,
        likely_totals: Callable[[], LikelyTotals] | None = None,
        limit_bytes: int = 0,
    ) -> None:
        super().__init__(pattern, likely_totals)
        self._log_fd, self._read_to, self._worked_s = log_fd, 0, worked_s
        self._limit_bytes, self._bytes_cut = limit_bytes, 0
        self._count: object = None
        # Since boot. A count's last step may be read only after the next program has begun, but not the step before.
        self._last_step_at_s = self._step_before_at_s = math.inf
        self._savers_began_at_s = 0.0

    def scan(self, to_the_end: bool = False) -> None:
        """Read what the job has printed since the last call."""
        self._follow_cuts()
        t_s, size = self._worked_s(), self._size()
        self._read_to = min(self._read_to, size)
        while size - self._read_to > MAX_READ_BYTES and (data := self._read(size - self._read_to - MAX_READ_BYTES)):
            self.skim(data, t_s)
        self.feed(self._read(size - self._read_to), t_s, to_the_end)
        if (found := self.progress()) and (count := (found["done"], found["total"])) != self._count:
            self._count, self._step_before_at_s = count, self._last_step_at_s
            self._last_step_at_s = processes.uptime_s()

    def _follow_cuts(self) -> None:
        """Keep its place when the middle of the log is cut out, or old lines would be read again."""
        before, self._bytes_cut = self._bytes_cut, bytes_cut(self._log_fd, self._limit_bytes)
        if self._read_to > (head_bytes := self._limit_bytes // 2):
            self._read_to = max(head_bytes, self._read_to - (self._bytes_cut - before))

    def note_signal(self) -> None:
        self.scan()
        super().note_signal()

    def note_savers(self, savers: list[processes.Process]) -> None:
        self._savers_began_at_s = min((each.started_ticks for each in savers), default=0) / TICKS_PER_S

    def has_reached_end(self) -> bool | None:
        self.scan(to_the_end=True)
        is_an_earlier_programs = self._savers_began_at_s > self._step_before_at_s
        return None if is_an_earlier_programs else super().has_reached_end()

    def _matches_of_pattern(self, lines: list[str | None]) -> list[re.Match[str] | None]:
        signal.signal(signal.SIGVTALRM, _give_up)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SCAN_TIMEOUT_S)
            return super()._matches_of_pattern(lines)
        except TimeoutError:  # a user's pattern can backtrack for ever
            self._pattern = None
            return [None] * len(lines)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _size(self) -> int:
        try:
            return os.fstat(self._log_fd).st_size
        except OSError:
            return self._read_to

    def _read(self, most: int) -> bytes:
        try:
            data = os.pread(self._log_fd, min(most, MAX_READ_BYTES), self._read_to)
        except OSError:
            return b""
        self._read_to += len(data)
        return data


def _give_up(*_: object) -> None:
    raise TimeoutError
