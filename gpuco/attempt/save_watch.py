"""Tells whether a job that has been told to end is still writing its save."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.attempt.host import Host

MAX_SAVE_S = 600.0  # from its first signal
QUIET_S, LOOK_S = 10.0, 1.0  # the first allows for a pause between two files, and for its exit
# In real time
MIN_QUIET_S, MIN_LOOK_S = 2.0, 0.1
MORE_THAN_A_LOG_BYTES_PER_S = 64 << 10


class SaveWatch:
    """Create it just before the signal.

    A job that ignores the signal goes on writing its logs. So a save is any growth of a file that it has opened since,
    or else more than a log would take.
    """

    def __init__(self, host: Host[Any], speed: float, now: float) -> None:
        self.writes_until = -math.inf  # how long to leave it alone, as far as is known
        self._host, self._speed, self._gives_up_at = host, speed, now + MAX_SAVE_S
        self._looked_at = now
        self._files, self._written_bytes = self._measure()
        self._old_files = set(self._files)

    @property
    def next_look_at(self) -> float:
        is_over = self._looked_at >= self._gives_up_at
        return math.inf if is_over else self._looked_at + max(LOOK_S, MIN_LOOK_S * self._speed)

    def step(self, now: float) -> None:
        if now < self.next_look_at:
            return
        files, written_bytes = self._measure()
        changed = {file for file, state in files.items() if state != self._files.get(file) or state[2]}
        grown_bytes = sum(files[file][0] - self._files[file][0] for file in changed & self._files.keys())
        real_s = (now - self._looked_at) / self._speed
        is_heavy = max(grown_bytes, written_bytes - self._written_bytes) > MORE_THAN_A_LOG_BYTES_PER_S * real_s
        if is_heavy or changed - self._old_files:
            self.writes_until = min(now + max(QUIET_S, MIN_QUIET_S * self._speed), self._gives_up_at)
        self._looked_at, self._files, self._written_bytes = now, files, written_bytes

    def _measure(self) -> tuple[dict[object, tuple[int, int, bool]], int]:
        family = self._host.family()
        return self._host.files_being_written(family), sum(self._host.disk_bytes(each.pid)[1] for each in family)
