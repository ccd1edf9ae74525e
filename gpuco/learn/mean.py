"""A time-weighted mean."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Mean:
    total: float = 0.0
    seconds: float = 0.0

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None:
            self.total += value * seconds
            self.seconds += seconds

    @property
    def value(self) -> float | None:
        return self.total / self.seconds if self.seconds else None
