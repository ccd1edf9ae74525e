"""Where an attempt stands in its suspensions. The fields are plain values, so that they can be stored."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpuco.model.config import SuspensionSettings
from gpuco.model.gpu import MOVE_S_PER_MIB
from gpuco.model.job import SuspensionPhase

RUN_PER_MOVE = 10  # so that the moves never take more than a tenth of a job's time


@dataclass(frozen=True)
class Suspension:
    phase: SuspensionPhase = "running"
    number: int = 0  # of the latest suspension
    since: float = 0.0  # when that began
    for_job: int | None = None  # the job that has, or is about to get, the card
    held_mib: int = 0  # the memory that was moved
    protected_until: float = 0.0

    @property
    def move_s(self) -> float:
        return self.held_mib * MOVE_S_PER_MIB

    def begun(self, now: float, for_job: int | None, held_mib: int) -> Suspension:
        return Suspension("suspending", self.number + 1, now, for_job, held_mib)

    def ended(self, now: float, settings: SuspensionSettings) -> Suspension:
        run_s = settings.max_s if self.is_overdue(now, settings) else settings.min_run_s
        return replace(
            self, phase="running", for_job=None, protected_until=now + max(run_s, RUN_PER_MOVE * 2 * self.move_s)
        )

    def is_overdue(self, now: float, settings: SuspensionSettings) -> bool:
        return now >= self.since + settings.max_s - 1e-3
