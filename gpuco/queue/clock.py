"""The agent's clock: epoch seconds that never step, at GPUCO_SPEED."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from gpuco.supervisor import processes


@dataclass(frozen=True)
class Anchor:
    """At `wall` on the system's clock, the agent's clock read `at`."""

    at: float
    wall: float
    speed: float


class Clock:
    def __init__(
        self,
        speed: float,
        previous: Anchor | None = None,
        not_before: float = 0.0,
        wall_time: Callable[[], float] = time.time,
        uptime_s: Callable[[], float] = processes.uptime_s,
    ) -> None:
        self.wall_time, self._uptime_s = wall_time, uptime_s  # the system's clock, which can step, and one that cannot
        wall = wall_time()
        # A fast clock runs on while no agent does, as its jobs' time limits do.
        carried_on = previous.at + (wall - previous.wall) * previous.speed if previous else 0.0
        self.anchor = Anchor(max(wall, carried_on, not_before), wall, speed)
        self.speed = speed
        self._anchor_uptime_s = uptime_s()

    def now(self) -> float:
        return self.anchor.at + (self._uptime_s() - self._anchor_uptime_s) * self.speed

    def real_s(self, seconds: float) -> float:
        return seconds / self.speed
