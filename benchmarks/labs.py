"""Compares `balanced` with `fifo` on lab-sized traces, and counts how often a job starts in its predicted range.

python -m benchmarks.labs TRACE...

Each trace's name ends in its number of cards, as in `philly-1-8gpus.txt`. Every figure is simulated, and the
scheduler predicts from the past alone. It exits 1 if a target is missed.
"""

from __future__ import annotations

import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Result, report
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.job import Job
from gpuco.recordings.job_traces import read_job_trace
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import Driver, simulate
from gpuco.sim.scenario import CardSpec, Scenario
from gpuco.sim.workloads import from_trace

METRICS = ("mean_completion_s", "mean_slowdown", "longest_wait_s")
MIN_WAIT_S = 60.0  # in a ratio of two waits, each counts as at least this


@dataclass(frozen=True)
class WaitForecast:
    """The wait that was predicted at a job's submission, and its actual wait."""

    low_s: float
    expected_s: float
    high_s: float
    true_s: float


@dataclass(frozen=True)
class Lab:
    name: str
    jobs: int
    ratios: dict[str, float]  # to fifo, by metric
    waited: int  # jobs that did not start at once
    forecasts: list[WaitForecast]


def scenario_of(path: str) -> Scenario:
    if not (cards := re.search(r"(\d+)gpus", Path(path).name)):
        sys.exit(f"{path}: the name must give the number of cards, as in lab-8gpus.txt.")
    jobs, _ = read_job_trace(path, int(cards[1]), None)
    return from_trace([CardSpec(Catalog(Home("/nonexistent")).gpu("titan-v"))] * int(cards[1]), jobs)


def run_lab(path: str) -> Lab:
    catalog, scenario, config = Catalog(Home("/nonexistent")), scenario_of(path), Config().for_simulation()
    driver, predicted, waiting = Driver(scenario, catalog.policy("balanced"), config), {}, []

    def record_forecast(job: Job) -> None:
        if job.id in driver.node.backlog.jobs:
            waiting.append(job.id)
            if job.id in (plan := driver.core.plan).slots:
                low_at, high_at = plan.start_ranges[job.id]
                predicted[job.id] = (job.submitted_at, (low_at, plan.slots[job.id].start_at, high_at))

    ours, fifo = driver.play(scenario.jobs, record_forecast), simulate(scenario, catalog.policy("fifo"), config)
    if ours.unfinished or fifo.unfinished:
        sys.exit(f"{path}: not every job finished.")
    forecasts = [
        WaitForecast(*(at - submitted_at for at in (*times, driver.started_at[job_id])))
        for job_id, (submitted_at, times) in predicted.items()
    ]
    ratios = {name: max(1.0, getattr(ours, name)) / max(1.0, getattr(fifo, name)) for name in METRICS}
    return Lab(Path(path).stem, len(scenario.jobs), ratios, len(waiting), forecasts)


def results(labs: Sequence[Lab]) -> Iterator[Result]:
    means = {name: statistics.geometric_mean(lab.ratios[name] for lab in labs) for name in METRICS}
    over = f"geometric mean of {len(labs)} labs"
    slowdown = f"{over}; mean slowdown {means['mean_slowdown']:.2f}"
    yield Result("mean completion / fifo's", means["mean_completion_s"], 0.69, slowdown)
    yield Result("longest wait / fifo's", means["longest_wait_s"], 1.2, over)
    worst = max(labs, key=lambda lab: lab.ratios["mean_completion_s"])
    yield Result("the worst lab's mean completion / fifo's", worst.ratios["mean_completion_s"], 1.15, worst.name)
    if forecasts := [forecast for lab in labs for forecast in lab.forecasts]:
        yield _ranges(forecasts, sum(lab.waited for lab in labs), sum(lab.jobs for lab in labs))


def _ranges(forecasts: Sequence[WaitForecast], waited: int, jobs: int) -> Result:
    def share_pct(is_true: Iterator[bool]) -> float:
        return 100 * statistics.fmean(is_true)

    def ratio(one_s: float, other_s: float) -> float:
        return max(one_s, MIN_WAIT_S) / max(other_s, MIN_WAIT_S)

    early = share_pct(each.true_s < each.low_s - 1e-3 for each in forecasts)
    late = share_pct(each.true_s > each.high_s + 1e-3 for each in forecasts)
    far_off = share_pct(not 0.5 <= ratio(each.true_s, each.expected_s) <= 2 for each in forecasts)
    widths = "{:.1f}, {:.1f} and {:.1f}".format(
        *statistics.quantiles([ratio(p.high_s, p.low_s) for p in forecasts] * 2)
    )
    hours = statistics.median(each.high_s - each.low_s for each in forecasts) / 3600
    detail = (
        f"{100 - early - late:.1f}% inside, {early:.1f}% before and {late:.1f}% after, of the {len(forecasts):,} jobs "
        f"that got a range; {waited:,} of {jobs:,} waited; the end of a range over its beginning has the quartiles "
        f"{widths}, and the median range is {hours:.1f} h wide; {far_off:.0f}% of the single expected waits are off "
        "by more than a factor of 2"
    )
    return Result("starts inside their range, in points away from 80%", abs(20 - early - late), 5, detail)


def main(paths: Sequence[str]) -> int:
    with ProcessPoolExecutor() as pool:
        labs = list(pool.map(run_lab, paths))
    print(f"{'As ratios to fifo':24}mean completion  slowdown  longest wait")
    for lab in labs:
        print("{:24}{:15.2f}{:10.2f}{:14.2f}".format(lab.name, *lab.ratios.values()))
    return 1 if report(results(labs)) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
