"""One attempt's way through a recording: what it does to its card at each moment, and what it has printed."""

from __future__ import annotations

import bisect

from gpuco.sim.scenario import INSTANT_S, Reading, Recording

UNSAMPLED = Reading(0.0, 0.0, 0.0, 2.0, None, None)  # stands for the readings of a run that has none


class Playback:
    def __init__(self, recording: Recording, t_s: float) -> None:
        self.recording = recording
        self.t_s = t_s  # negative during its set-up
        self.reading: Reading | None = None  # None during its set-up
        self.report = recording.report_at(-1.0)
        self._readings = recording.readings or (UNSAMPLED,)
        self._reading_ends_s = [each.until_s for each in self._readings[:-1]]  # the last one lasts to the end
        first_s = max(0.0, t_s)
        changes_s = {first_s, *self._reading_ends_s, *(each.t_s for each in recording.reports), recording.run_s}
        self._stops_s = sorted((each for each in changes_s if first_s <= each <= recording.run_s), reverse=True)

    @property
    def has_ended(self) -> bool:
        return not self._stops_s

    @property
    def work_to_next_stop_s(self) -> float:
        """The work until its reading or its report changes, or it ends."""
        return self._stops_s[-1] - self.t_s

    def advance(self, work_s: float) -> None:
        """Move on, no further than to the next stop."""
        if work_s < self.work_to_next_stop_s - INSTANT_S:
            self.t_s += work_s
            return
        self.t_s = self._stops_s.pop()
        self.report = self.recording.report_at(self.t_s)
        if not self.has_ended:
            self.reading = self._readings[bisect.bisect_right(self._reading_ends_s, self.t_s)]
