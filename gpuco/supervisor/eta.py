"""Reads a program's own time left, and tells whether it covers the whole job or only an epoch or a bar."""

from __future__ import annotations

import math
import re

LEAST_TELLING_S = 30.0  # a smaller one is mostly rounding, and says nothing of what it covers
BEYOND_THE_COUNT = 3.0  # times the time for each step that an inner count had left

_ETA = re.compile(
    r"(?:eta|time left|time remaining|remaining time)(?<![a-z_]eta)['\"]?[:= ] *['\"]?"
    r"(?:(?P<d>\d{1,4}) ?(?:days?|d),? ?)?"
    r"(?:(?P<clock>\d{1,4}(?::\d\d){1,2})(?![\d:]| ?[ap]m)"
    r"|(?:(?P<h>\d{1,5}(?:\.\d+)?) ?h(?:ours?|rs?)?(?![a-z]),? ?)?"
    r"(?:(?P<m>\d{1,6}(?:\.\d+)?) ?m(?:in(?:ute)?s?)?(?![a-z]),? ?)?"
    r"(?:(?P<s>\d{1,8}(?:\.\d+)?) ?s(?:ec(?:ond)?s?)?(?![a-z]))?)"
)
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_TRAINS = re.compile(r"loss|iter|step|epoch")
_COUNT = re.compile(r"(?<![\d/.])(\d{1,12}) ?/ ?(\d{1,12})(?![\d/])")
_DATE = re.compile(r"\d\d/\d\d,? \d\d:\d\d")  # as in "[11/16 03:28:14]"


class Series:
    """The times left on one kind of line."""

    def __init__(self) -> None:
        self._seconds: float | None = None
        self._most_s = 0.0
        self._least_step_s = math.inf  # the time left for each step that the line's count had left
        self._epoch: int | None = None
        self._covers_job = self._has_started_again = False

    @property
    def job_s(self) -> float | None:
        return self._seconds if self._covers_job and not self._has_started_again else None

    def take(self, seconds: float, epoch: int | None, steps_left: int | None) -> None:
        before_s = self._seconds
        if before_s is not None and 4 * before_s < self._most_s < 2 * seconds:
            self._has_started_again = True
        if steps_left is not None:
            self._compare_with_count(seconds, steps_left)
        elif epoch is None or self._epoch is None:
            self._covers_job = epoch is None
        elif epoch != self._epoch and before_s is not None:  # an epoch's own would have risen
            self._covers_job = seconds <= before_s or (self._covers_job and seconds < 2 * before_s)
        self._seconds, self._most_s, self._epoch = seconds, max(self._most_s, seconds), epoch

    def _compare_with_count(self, seconds: float, steps_left: int) -> None:
        """The time left of Keras and of torchvision's `MetricLogger` runs out with their count. mmengine's does not."""
        if steps_left < 0 or seconds < LEAST_TELLING_S:
            return
        step_s = seconds / steps_left if steps_left else math.inf
        self._covers_job |= not steps_left or (step_s > BEYOND_THE_COUNT * self._least_step_s)
        self._least_step_s = min(self._least_step_s, step_s)


class Eta:
    def __init__(self) -> None:
        # They are kept apart since detectron2's evaluation, which has a count, prints a time left of its own.
        self._with_count, self._without_count = Series(), Series()

    @property
    def job_s(self) -> float | None:
        """The latest time left, if it is the whole job's."""
        seconds = self._without_count.job_s
        return self._with_count.job_s if seconds is None else seconds

    def read(self, lowered: str, epoch: int | None, epoch_end: int) -> None:
        """Take a line in lower case, the job's epoch, and where the line's own naming of that ends."""
        seconds = seconds_in(lowered)
        if seconds is None or not _TRAINS.search(lowered):
            return
        if count := _COUNT.search(_DATE.sub("", lowered[epoch_end:])):
            self._with_count.take(seconds, epoch, int(count[2]) - int(count[1]))
        else:
            self._without_count.take(seconds, epoch, None)


def seconds_in(lowered: str) -> float | None:
    """Return the time left that the line gives, as in `eta: 1 day, 2:03:04` or `time left: 1h 5m`."""
    for found in _ETA.finditer(lowered):
        if any(found.groups()):
            clock = reversed(found["clock"].split(":")) if found["clock"] else ()
            by_clock = sum(int(part) * 60.0**place for place, part in enumerate(clock))
            return by_clock + sum(float(found[unit] or 0) * seconds for unit, seconds in _SECONDS.items())
    return None
