"""What held one attempt back, so that its run time can be corrected and its slowdowns learned from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from gpuco.learn.mean import Mean

INDEPENDENT_EVERY_S = 10.0  # samples closer than this tell the same
LEAST_NOISE = 0.03
RUN_TIME_NOISE = 0.2  # between two runs of a kind
LEAST_PRESSURE_CHANGE = 0.1
LEAST_CROWD = 0.3  # one busy neighbour


@dataclass
class Trend:
    """A straight line through the logarithm of utilisation against pressure."""

    x: Mean = field(default_factory=Mean)
    y: Mean = field(default_factory=Mean)
    xx: Mean = field(default_factory=Mean)
    xy: Mean = field(default_factory=Mean)
    yy: Mean = field(default_factory=Mean)

    def add(self, pressure: float, utilization: float, seconds: float) -> None:
        x, y = pressure, math.log(utilization)
        for mean, value in ((self.x, x), (self.y, y), (self.xx, x * x), (self.xy, x * y), (self.yy, y * y)):
            mean.add(value, seconds)

    def contention(self) -> tuple[float, float] | None:
        """Its value and precision, if the pressure changed enough during the run to tell."""
        x, y, xx, xy, yy = (mean.value or 0.0 for mean in (self.x, self.y, self.xx, self.xy, self.yy))
        if xx - x * x < (LEAST_PRESSURE_CHANGE / 4) ** 2 or self.x.seconds < 2 * INDEPENDENT_EVERY_S:
            return None
        slope = (xy - x * y) / (xx - x * x)
        noise = max(LEAST_NOISE**2, yy - y * y - slope * (xy - x * y))
        return -slope / max(0.3, 1 + slope * x), self.x.seconds / INDEPENDENT_EVERY_S * (xx - x * x) / noise


@dataclass
class Pace:
    was_shared: bool = False
    shared_s: float = 0.0
    lost_to_sharing_s: float = 0.0
    lost_to_ceiling_s: float = 0.0
    lost_otherwise_s: float = 0.0  # to throttling, and to pauses for other jobs
    pressure: Mean = field(default_factory=Mean)
    trend: Trend = field(default_factory=Trend)
    crowd: Mean = field(default_factory=Mean)  # the pressures of jobs on other cards, while there were some
    utilization_in_crowd: Mean = field(default_factory=Mean)

    def add_crowd(self, crowd: float, utilization: float, seconds: float) -> None:
        if crowd >= LEAST_CROWD:
            self.crowd.add(crowd, seconds)
            self.utilization_in_crowd.add(utilization, seconds)

    @property
    def most_pressure(self) -> float | None:
        """Neighbours slow a job by making its card wait for the host, so a card that stayed busy sets a limit."""
        crowd, utilization = self.crowd.value, self.utilization_in_crowd.value
        if not (crowd and utilization) or self.crowd.seconds < 2 * INDEPENDENT_EVERY_S:
            return None
        return max(0.0, 1 / utilization - 1) / crowd

    @property
    def lost_s(self) -> float:
        return self.lost_to_sharing_s + self.lost_to_ceiling_s + self.lost_otherwise_s


def contention_between(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float] | None:
    """From two runs of a kind, each a run time and a pressure. This also sees what utilisation does not."""
    (time_s, pressure), (other_s, other_pressure) = sorted((one, other), key=lambda run: -run[1])
    if pressure - other_pressure < LEAST_PRESSURE_CHANGE or min(time_s, other_s) <= 0:
        return None
    ratio = time_s / other_s
    return (ratio - 1) / max(0.05, pressure - ratio * other_pressure), (
        (pressure - other_pressure) / RUN_TIME_NOISE
    ) ** 2 / 2
