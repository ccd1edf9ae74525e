"""Finds the processes that can save when a job is told to, and follows what they then write."""

from __future__ import annotations

import math
import signal

from gpuco.attempt.save_watch import SaveWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.host import Host, Output
    from gpuco.attempt.messages import Facts


class Saving:
    def __init__(self, host: Host[Any], speed: float, report: Callable[[Facts], None]) -> None:
        self.lacks_handler = False  # at the last look for one
        self._host, self._speed, self._report = host, speed, report
        self._watch: SaveWatch | None = None

    @property
    def writes_until(self) -> float:
        return self._watch.writes_until if self._watch else -math.inf

    @property
    def next_look_at(self) -> float:
        return self._watch.next_look_at if self._watch else math.inf

    def find(self, name: str | None) -> list[Any]:
        number = getattr(signal, name or "SIGTERM")
        return self._host.savers(number) or self._host.trapping_shells(number)

    def handlers(self, name: str | None) -> list[Any]:
        """Return the processes that handle the signal. Without any, it would kill the job, and the agent is told."""
        handlers = self.find(name)
        if self.lacks_handler == bool(handlers):
            self.lacks_handler = not handlers
            self._report({"lacks_handler": self.lacks_handler})
        return handlers

    def watch(self, savers: list[Any], output: Output | None, now: float) -> None:
        """Call it just before a signal to save or to stop."""
        if self._watch:
            return
        if output:
            output.note_signal()
            output.note_savers(savers)
        self._watch = SaveWatch(self._host, self._speed, now)

    def step(self, now: float) -> None:
        if self._watch:
            had_written = self.writes_until > -math.inf
            self._watch.step(now)
            if self.writes_until > -math.inf and not had_written:
                self._report({"has_begun_to_write": True})
