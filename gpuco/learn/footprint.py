"""Follows one attempt's own memory and activity on its card, whoever else is there.

The fields are plain, so that it survives a restart of the agent. Its times stand still while the job is paused.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from gpuco.learn.mean import Mean

# Of the recorded runs, one in 60 outgrows the margin on the peak of its first two minutes of work, and one in 20 on
# that of its first minute. One that has not begun to work says little for much longer.
SETTLES_AFTER_S, SETTLES_UNUSED_AFTER_S = 120.0, 1800.0
STEADY_S = 60.0
SHOWS_USE_AFTER_S = 30.0
GROWTH = 0.05  # less is noise
AT_WORK_PCT = 5.0
IDLE_BELOW_PCT = 1.0
IDLE_AFTER_S = 15.0  # since work comes in bursts


@dataclass
class Footprint:
    watched_s: float = 0.0
    began_work_at_s: float | None = None
    idle_s: float = 0.0  # since it last ran a kernel
    grown_to_mib: int = 0
    grew_at_s: float = 0.0
    settled_mib: int | None = None  # its peak when that first counted as evidence
    settled_at_s: float = 0.0
    utilization_pct: Mean = field(default_factory=Mean)  # as it would be alone, since it began to work

    def note_activity(self, utilization_pct: float | None, elapsed_s: float) -> None:
        """Take its use of the card. Use that cannot be measured is not idle."""
        is_idle = utilization_pct is not None and utilization_pct < IDLE_BELOW_PCT
        self.idle_s = self.idle_s + elapsed_s if is_idle else 0.0
        if self.began_work_at_s is None and (utilization_pct or 0.0) >= AT_WORK_PCT:
            self.began_work_at_s, self.utilization_pct = self.watched_s, Mean()
        self.utilization_pct.add(utilization_pct, elapsed_s)

    def note_memory(self, peak_mib: int, elapsed_s: float, is_service: bool) -> None:
        self.watched_s += elapsed_s
        if peak_mib > self.grown_to_mib * (1 + GROWTH):
            self.grown_to_mib, self.grew_at_s = peak_mib, self.watched_s
        has_shown_enough = is_service or self.worked_s >= SETTLES_AFTER_S or self.watched_s >= SETTLES_UNUSED_AFTER_S
        if self.settled_mib is None and has_shown_enough and self.watched_s - self.grew_at_s >= STEADY_S:
            self.settled_mib, self.settled_at_s = peak_mib, self.watched_s

    @property
    def worked_s(self) -> float:
        """The time since it first worked on the card."""
        return 0.0 if self.began_work_at_s is None else self.watched_s - self.began_work_at_s

    @property
    def usual_pct(self) -> float | None:
        """Its utilisation, once it has worked for a while, or has not for longer than a set-up takes."""
        needed_s = SETTLES_AFTER_S if self.began_work_at_s is None else SHOWS_USE_AFTER_S
        return self.utilization_pct.value if self.utilization_pct.seconds >= needed_s else None

    @property
    def is_idle(self) -> bool:
        return self.idle_s >= IDLE_AFTER_S

    @property
    def is_settled(self) -> bool:
        """Whether its peak is evidence now. A job that was idle until now may be about to fill its card."""
        has_just_begun = self.settled_at_s < (self.began_work_at_s or 0.0) and self.worked_s < STEADY_S
        return self.settled_mib is not None and self.watched_s - self.grew_at_s >= STEADY_S and not has_just_begun

    @property
    def growth_mib_s(self) -> float:
        """The rate at which its peak has grown since it settled; 0 if it has not in the latter half of that time."""
        since_s, steady_s = self.watched_s - self.settled_at_s, self.watched_s - self.grew_at_s
        if self.settled_mib is None or steady_s >= since_s / 2:
            return 0.0
        return max(0, self.grown_to_mib - self.settled_mib) / (since_s or math.inf)
