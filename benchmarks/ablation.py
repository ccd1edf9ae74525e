"""Measures what each part of the scheduler gains, by simulating `balanced` with that part switched off."""

from __future__ import annotations

import statistics
from dataclasses import replace
from pathlib import Path

from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.settings.toml_file import build, read_table
from gpuco.sim.driver import simulate
from gpuco.sim.workloads import WorkloadFile, from_file

WORKLOADS = Path(__file__).parents[1] / "fixtures/workloads"
SEEDS = range(5)
METRICS = ("mean_completion_s", "makespan_s", "throttled_s")


def main() -> None:
    catalog = Catalog(Home("/nonexistent"))
    full, order = catalog.policy("balanced"), catalog.policy("balanced").order
    policies = {
        "fifo": catalog.policy("fifo"),
        "balanced": full,
        "no sharing": replace(full, share=replace(full.share, enabled=False)),
        "no prediction": replace(full, order=replace(order, rank_by="age")),
        "no interleaving": replace(full, order=replace(order, interleave=False)),
        "no contention": replace(full, order=replace(order, separate_memory_jobs=False)),
    }
    print("Mean completion / makespan / time throttled, as ratios to fifo")
    for name in ("morning", "unequal", "hot_then_cool"):
        path = WORKLOADS / f"{name}.toml"
        scenarios = [
            from_file(build(WorkloadFile, read_table(path), path), catalog.gpu, catalog.workload, seed)
            for seed in SEEDS
        ]
        references: list[float] = []
        for label, policy in policies.items():
            runs = [simulate(scenario, policy, Config()) for scenario in scenarios]
            means = [statistics.fmean(getattr(run, metric) for run in runs) for metric in METRICS]
            references = references or means
            ratios = (
                f"{mean / reference:.2f}" if reference else "-"
                for mean, reference in zip(means, references, strict=True)
            )
            print(f"{name:14}{label:17}{' / '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
