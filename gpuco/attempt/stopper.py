"""The steps by which a job's processes are ended: its program first, then the rest, and at last by force."""

from __future__ import annotations

import math
import signal

from gpuco.attempt.held_script import HeldScript

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.host import Host

# In real time
LINGER_S = 1.0  # for helpers such as `tee` to finish by themselves after the program
CONTAINER_LINGER_S = 5.0  # for its engine to clean up after it
POLL_S = 0.05
UNKILLABLE_AFTER_S = 30.0


class Stopper:
    def __init__(self, host: Host[Any], speed: float) -> None:
        self.kill_at = math.inf
        self.was_killed_saving = False
        self._host, self._speed = host, speed
        self._first: list[Any] = []  # they have had SIGTERM, and the rest has not
        self._script: HeldScript | None = None
        self._grace_s, self._hard_kill_at = 0.0, math.inf

    @property
    def linger_s(self) -> float:
        """How long the rest of a job is left alone after its main process has been killed."""
        return (CONTAINER_LINGER_S if self._host.has_container else LINGER_S) * self._speed

    def begin(self, all_at_once: bool, has_finished: Callable[[], bool] | None) -> None:
        """Send SIGTERM: to the job's program, if that handles it, and else to all."""
        self._first = [] if all_at_once else self._host.savers(signal.SIGTERM)
        self._script = HeldScript(self._host, self._first, has_finished)
        self._host.terminate(self._first or self._host.family(), kill=False)

    def kill_within(self, grace_s: float, now: float, hard_grace_s: float | None = None) -> None:
        """Set the time of the kill, which can only come nearer. A save may put it off, up to `hard_grace_s`."""
        if hard_grace_s is not None or not grace_s:
            self._hard_kill_at = min(self._hard_kill_at, now + (hard_grace_s or 0.0))
        if now + grace_s < self.kill_at:
            self.kill_at, self._grace_s = now + grace_s, grace_s

    def has_given_up(self, now: float) -> bool:
        return now > self.kill_at + UNKILLABLE_AFTER_S * self._speed

    def step(self, now: float, writes_until: float) -> float:
        """Send whatever is due. Return when to call again."""
        host = self._host
        self.kill_at = max(self.kill_at, min(writes_until, self._hard_kill_at))
        if now >= self.kill_at and host.kill_container():
            self.kill_at = now + CONTAINER_LINGER_S * self._speed
        state = self._script.step(now, self._speed) if self._script and self._first and now < self.kill_at else None
        if self._script and state == "goes_on":  # for the rest of the grace period
            self._first, self._script = self._script.shells, None
        if self._first and (now >= self.kill_at or (state != "saving" and not host.still_alive(self._first))):
            host.terminate(late := host.still_alive(self._first), kill=True)
            self.was_killed_saving = bool(late and self._grace_s)
            if not host.has_container:
                host.terminate(host.family(), kill=False)
            self._first, self.kill_at = [], max(self.kill_at, now + min(LINGER_S * self._speed, self._grace_s))
        if now >= self.kill_at:
            host.terminate(host.family(), kill=True)
        return now + POLL_S * self._speed if self._first or now >= self.kill_at else self.kill_at
