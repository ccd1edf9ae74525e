"""Passes a job's log to the reader as it grows, and bounds the time that a user's pattern may take."""

from __future__ import annotations

import math
import os
import signal

from gpuco.attempt.background import TICKS_PER_S
from gpuco.supervisor import processes
from gpuco.supervisor.output_reader import MAX_READ_BYTES, TAIL_BYTES, OutputReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SCAN_TIMEOUT_S = 0.5


class LogScanner(OutputReader):
    def __init__(self, log_fd: int, pattern: str | None, likely_epochs: Callable[[], list[int]] | None = None) -> None:
        super().__init__(pattern, likely_epochs)
        self._log_fd, self._read_to = log_fd, 0
        self._count: object = None
        # Since boot. A count's last step may be read only after the next program has begun, but not the step before.
        self._last_step_at_s = self._step_before_at_s = math.inf
        self._savers_began_at_s = 0.0

    def scan(self, to_the_end: bool = False) -> None:
        """Read what the job has printed since the last call."""
        data, self._read_to = self._read(self._read_to, MAX_READ_BYTES)
        self.feed(data, to_the_end)
        if (found := self.progress()) and (count := (found["done"], found["total"])) != self._count:
            self._count, self._step_before_at_s = count, self._last_step_at_s
            self._last_step_at_s = processes.uptime_s()

    def note_signal(self) -> None:
        self.scan()
        super().note_signal()

    def note_savers(self, savers: list[processes.Process]) -> None:
        self._savers_began_at_s = min((each.started_ticks for each in savers), default=0) / TICKS_PER_S

    def has_reached_end(self) -> bool | None:
        self.scan(to_the_end=True)
        is_an_earlier_programs = self._savers_began_at_s > self._step_before_at_s
        return None if is_an_earlier_programs else super().has_reached_end()

    def _read_lines(self, pieces: list[bytes]) -> None:
        signal.signal(signal.SIGVTALRM, _give_up)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SCAN_TIMEOUT_S)
            super()._read_lines(pieces)
        except TimeoutError:  # a user's pattern can backtrack for ever
            del self._patterns[1:]
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _tail(self) -> bytes:
        return self._read(0, TAIL_BYTES)[0]

    def _read(self, start: int, most: int) -> tuple[bytes, int]:
        """Return the log from `start` on, but only its last `most` bytes, and where that ends."""
        try:
            size = os.fstat(self._log_fd).st_size
            start = max(start if start <= size else 0, size - most)
            data = os.pread(self._log_fd, size - start, start)
        except OSError:
            return b"", start
        return data, start + len(data)


def _give_up(*_: object) -> None:
    raise TimeoutError
