"""The median rule: from a quarter of the way, a run is hopeless if it is worse than most that got as far."""

from __future__ import annotations

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from gpuco.model.curve import Point

FROM_SHARE, UNTIL_SHARE = 0.25, 0.9  # of the way; after the second, too little is left to save
MIN_PEERS = 5
_ROUNDING = 1 + 1e-9


class Course:
    """A run's best value so far, along its way. Lower is better here, whatever the metric."""

    def __init__(self, points: Sequence[Point], maximizes: bool, has_finished: bool = False) -> None:
        self.has_finished = has_finished
        # Shares compare runs whose numbers of steps differ, as they do with the batch size.
        self.is_by_share = points[-1].share is not None
        marks = ((point.share or 0.0) if self.is_by_share else point.step for point in points)
        self.marks = list(itertools.accumulate(marks, max))
        values = (math.inf if each.value is None else -each.value if maximizes else each.value for each in points)
        self.bests = list(itertools.accumulate(values, min))

    def best_at(self, mark: float) -> float | None:
        count = bisect.bisect_right(self.marks, mark * _ROUNDING)
        return self.bests[count - 1] if count else None


class Hopeless(NamedTuple):
    share: float  # of the way
    best: float
    median: float
    peers: int


def judge(run: Course, others: Sequence[Course], maximizes: bool) -> Hopeless | None:
    peers = sorted((each for each in others if each.is_by_share == run.is_by_share), key=lambda each: -each.marks[-1])
    # Finished runs show how long the way is. A printed total may be missing, or far off if runs end by the clock.
    ends = [each.marks[-1] for each in peers if each.has_finished]
    way = statistics.median(ends) if ends else 1.0 if run.is_by_share else 0.0
    if len(peers) < MIN_PEERS or way <= 0 or run.marks[-1] > UNTIL_SHARE * way:
        return None
    # A run that is ahead of the others is compared with them where they are.
    mark = min(run.marks[-1], peers[MIN_PEERS - 1].marks[-1])
    as_far = (each.best_at(mark) for each in peers if each.marks[-1] * _ROUNDING >= mark)
    bests = [best for best in as_far if best is not None]
    if mark * _ROUNDING < FROM_SHARE * way or len(bests) < MIN_PEERS:
        return None
    median, sign = statistics.median(bests), -1 if maximizes else 1
    return Hopeless(mark / way, sign * run.bests[-1], sign * median, len(bests)) if run.bests[-1] > median else None
