"""Checks that two jobs can share the card, and measures how much they slow each other."""

from __future__ import annotations

import statistics
import time

from gpuco.selftest.bench import Bench, Program
from gpuco.selftest.checks import needs
from gpuco.selftest.results import require

LEAST_FRACTION, MOST_FRACTION = 0.05, 0.4
WARM_UP_S, MEASURE_S = 3.0, 6.0


def kernels_share(bench: Bench) -> str:
    """Two jobs run on the card at once. It measures how much longer a step then takes."""
    return pair(bench, bench.kernels("compute"))


def pair(bench: Bench, program: Program) -> str:
    needs.sharing(bench)
    needs.room(bench, jobs=2)
    # No more than a job needs, since a desktop or the host may hold much of the memory.
    fraction = round(min(max(needs.JOB_MIB / (bench.info.capacity_mib or 1), LEAST_FRACTION), MOST_FRACTION), 2)
    job_ids = [bench.submit(program, "--gpus", fraction)]
    (alone_s,) = _seconds_a_step(bench, job_ids)
    job_ids.append(bench.submit(program, "--gpus", fraction))
    together_s = statistics.mean(_seconds_a_step(bench, job_ids))
    require(sorted(bench.card()["jobs"]) == job_ids, "they were not on the card together")
    for job_id in job_ids:
        bench.finish(job_id)
    return (
        f"both ran at once, and a step took {together_s / alone_s:.2f} times as long as alone "
        f"({1000 * together_s:.1f} ms against {1000 * alone_s:.1f}{', simulated' if bench.is_mock else ''})"
    )


def _seconds_a_step(bench: Bench, job_ids: list[int]) -> list[float]:
    """Time the jobs over the same seconds, once the newest of them has warmed up."""
    bench.work_for(job_ids[-1], WARM_UP_S)
    firsts = [bench.step_after(job_id, time.monotonic()) for job_id in job_ids]
    ends_at_s = firsts[-1].at_s + MEASURE_S / bench.agent.clock_speed
    lasts = [bench.step_after(job_id, ends_at_s) for job_id in job_ids]
    return [(last.at_s - first.at_s) / (last.number - first.number) for first, last in zip(firsts, lasts, strict=True)]
