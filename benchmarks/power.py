"""Runs the real core, under `efficient`, on cards that follow measured curves of speed against power limit.

Each job is a first run, with a prior that was fitted without its model. Usage: python -m benchmarks.power FOLDER
"""

from __future__ import annotations

import argparse
import random
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.power_data import BINDS_BELOW, Curve, read_curves
from gpuco.common.paths import Home
from gpuco.learn import power_curve
from gpuco.model.config import Config
from gpuco.model.gpu import GpuInfo, GpuProcess, GpuSample
from gpuco.model.job import Job, JobClass, Kind, Progress, Request
from gpuco.schedule import actions, events
from gpuco.schedule.core import Core
from gpuco.settings.catalog import Catalog

SAMPLE_S, STEP_S = 2.0, 0.5
POWER_NOISE = 0.01  # of each sample
SPEED_NOISE, SPEED_NOISE_EVERY_S = 0.02, 30.0
FITTED_SHARES = (0.7, 0.9)  # of the unlimited power


class Ratios(NamedTuple):
    """To the same job at the card's own limit."""

    time: float
    energy: float


def fit_prior(curves: Sequence[Curve]) -> dict[JobClass, float]:
    """Return each class's steepness: the median of each source's median, so that the largest does not decide alone."""
    found: dict[JobClass, dict[str, list[float]]] = {}
    for curve in curves:
        for power_w, speed in zip(curve.power_w, curve.speed, strict=True):
            if FITTED_SHARES[0] <= (share := power_w / curve.power_w[-1]) <= FITTED_SHARES[1]:
                steepness = (1 / speed - 1) / power_curve.shape(share)
                found.setdefault(curve.job_class, {}).setdefault(curve.source, []).append(steepness)
    return {name: statistics.median(map(statistics.median, each.values())) for name, each in found.items()}


def run_job(curve: Curve, prior: dict[JobClass, float], options: argparse.Namespace) -> Ratios:
    policy = Catalog(Home("/nonexistent")).policy("efficient")
    core = Core(replace(policy, power=replace(policy.power, max_slowdown=options.bound)), Config())
    card = GpuInfo("gpu", 0, "card", least_power_limit_w=float(curve.limit_w[0]))
    job = Job(1, "job", Kind("", "", "", "job"), 0.0, Request(declared_class=curve.job_class))
    rng, limit_w = random.Random(curve.name), float(curve.limit_w[-1])
    idle = GpuSample("gpu", 0.0, power_w=10.0, power_limit_w=limit_w, utilization_pct=0.0, processes=())
    core.handle(0.0, events.Discovered((card,)), events.Sampled((idle,)), events.Submitted((job,)))
    now = done_s = unlimited_s = energy_j = 0.0
    with mock.patch.dict(power_curve.PRIOR_STEEPNESS, prior):
        while done_s < options.hours * 3600:
            if now % SPEED_NOISE_EVERY_S == 0:
                wobble = rng.gauss(1, SPEED_NOISE)
            speed, power_w = curve.at(curve.speed, limit_w), curve.at(curve.power_w, limit_w)
            now, unlimited_s, energy_j = now + SAMPLE_S, unlimited_s + SAMPLE_S * speed, energy_j + SAMPLE_S * power_w
            done_s += SAMPLE_S * speed * wobble
            batch: list[events.Event] = [events.Sampled((_sample(curve, now, limit_w, rng),))]
            if not options.silent:
                batch.insert(0, events.Progressed(1, Progress(done_s // STEP_S, options.hours * 3600 / STEP_S)))
            for action in core.apply(now, *batch):
                if isinstance(action, actions.SetPowerLimit):
                    limit_w = action.limit_w or float(curve.limit_w[-1])
    return Ratios(now / unlimited_s, energy_j / (unlimited_s * curve.power_w[-1]))


def _sample(curve: Curve, now: float, limit_w: float, rng: random.Random) -> GpuSample:
    power_w = curve.at(curve.power_w, limit_w)
    return GpuSample(
        "gpu",
        now,
        power_w=power_w * rng.gauss(1, POWER_NOISE),
        power_limit_w=limit_w,
        sm_clock_mhz=None if curve.clock_mhz is None else curve.at(curve.clock_mhz, limit_w),
        clock_limits=("power",) if power_w < BINDS_BELOW * curve.power_w[-1] else (),
        utilization_pct=100.0,
        memory_utilization_pct=None if curve.memory_pct is None else curve.at(curve.memory_pct, limit_w),
        processes=(GpuProcess(1, 1000, job_id=1),),
    )


def hindsight(curve: Curve, bound: float) -> tuple[Ratios, float]:
    """Return the best that any one limit within the bound would have given, and that limit."""
    choices = []
    for limit_w in range(round(curve.limit_w[0]), round(curve.limit_w[-1]) + 1):
        time = 1 / curve.at(curve.speed, limit_w)
        choices.append((Ratios(time, time * curve.at(curve.power_w, limit_w) / curve.power_w[-1]), float(limit_w)))
    return min((each for each in choices if each[0].time <= 1 + bound), key=lambda each: each[0].energy)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bound", type=float, default=0.05)
    parser.add_argument("--hours", type=float, default=2.0)
    parser.add_argument("--silent", action="store_true", help="the jobs print no progress")
    options = parser.parse_args()
    curves = read_curves(options.folder)
    priors = [fit_prior([other for other in curves if other.model != curve.model]) for curve in curves]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(run_job, curves, priors, [options] * len(curves)))
    print("Prior, from all:", {name: round(float(value), 2) for name, value in fit_prior(curves).items()})
    pairs = list(zip(curves, results, strict=True))
    groups = {"all": pairs, "a limit can bind": [p for p in pairs if p[0].power_w[0] < BINDS_BELOW * p[0].power_w[-1]]}
    for pair in pairs:
        groups.setdefault(pair[0].source, []).append(pair)
    for title, chosen in groups.items():
        best = [hindsight(curve, options.bound)[0] for curve, _ in chosen]
        print(f"{title}, {len(chosen)} jobs: {_means([each for _, each in chosen])}; in hindsight {_means(best)}")
    for measure in Ratios._fields:
        curve, worst = max(pairs, key=lambda pair: getattr(pair[1], measure))
        best_ratios, best_w = hindsight(curve, options.bound)
        print(f"Worst {measure}: {curve.name}, {_means([worst])}; in hindsight {_means([best_ratios])} at {best_w:g} W")
    over = sum(result.time > 1 + options.bound for result in results)
    print(f"Slower than the bound: {over} of {len(results)}")
    time, energy = map(statistics.fmean, zip(*results, strict=True))
    return 0 if time <= 1.03 and energy <= 0.92 else 1


def _means(results: Sequence[Ratios]) -> str:
    return "time {:.3f}, energy {:.3f}".format(*map(statistics.fmean, zip(*results, strict=True)))


if __name__ == "__main__":
    raise SystemExit(main())
