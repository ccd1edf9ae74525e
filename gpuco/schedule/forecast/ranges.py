"""Estimates the range of each planned start, by replaying the plan's order with randomly drawn run times."""

from __future__ import annotations

import functools
import heapq
import math
import statistics
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from gpuco.learn.duration import Duration
from gpuco.model.job import Kind

REPLAYS = 20
# The range runs from the earliest replay to the last but one. On real traces jobs start early more often than the
# replays do, which cannot change the order, and this holds about four starts in five.
LOW, HIGH = 0, -2
SHARED_BY_A_KIND = 0.8  # of the variance: a wrong guess for one job of a kind is wrong for the others too
_SCORES = [statistics.NormalDist().inv_cdf((number + 0.5) / REPLAYS) for number in range(REPLAYS)]


class Run(NamedTuple):
    """A job's run in the plan."""

    kind: Kind
    left: Duration
    start_at: float
    ends_before: int  # jobs that end between now and its start
    delay_s: float  # from the last of those to its start, as for a cooldown
    end_at: float | None = None


def _replayed_waits_s(runs: Mapping[int, Run]) -> dict[int, list[float]]:
    """Return each job's waits over the replays, sorted. A job starts when as many jobs have ended as in the plan."""
    waits_s: dict[int, list[float]] = {job_id: [] for job_id in runs}
    steps = [(waits_s[job_id], run, _lengths_s(job_id, run)) for job_id, run in runs.items()]
    for replay in range(REPLAYS):
        ends_s: list[float] = []
        ended, last_end_s = 0, 0.0
        for its_waits_s, run, lengths_s in steps:
            while ended < run.ends_before:
                ended, last_end_s = ended + 1, heapq.heappop(ends_s)
            its_waits_s.append(last_end_s + run.delay_s)
            heapq.heappush(ends_s, its_waits_s[-1] + lengths_s[replay])
    return {job_id: sorted(each) for job_id, each in waits_s.items()}


def start_ranges(
    now: float, runs: Mapping[int, Run], planned_at: Mapping[int, float]
) -> dict[int, tuple[float, float]]:
    """Return the range in which each job should start. It always includes the planned start."""
    waits_s = _replayed_waits_s(runs)
    return {
        job_id: (min(at, now + waits_s[job_id][LOW]), max(at, now + waits_s[job_id][HIGH]))
        for job_id, at in planned_at.items()
    }


def _lengths_s(job_id: int, run: Run) -> list[float]:
    """Return the job's run time in each replay."""
    median_s = (run.end_at or run.start_at) - run.start_at
    spread, longest_s = run.left.spread, max(median_s, run.left.limit_s)
    shared, own = spread * math.sqrt(SHARED_BY_A_KIND), spread * math.sqrt(1 - SHARED_BY_A_KIND)
    scores = zip(_shuffled(run.kind.short_id), _shuffled(str(job_id)), strict=True)
    return [min(longest_s, median_s * math.exp(shared * of_kind + own * of_job)) for of_kind, of_job in scores]


@functools.lru_cache(maxsize=512)
def _shuffled(key: str) -> list[float]:
    """Return evenly spread normal scores, in an order that depends only on the key, so that ranges are stable."""
    return sorted(_SCORES, key=lambda score: hash((zlib.crc32(key.encode()), score)))
