"""Compares `balanced` with `fifo` on lab-sized traces in which every single-GPU job is suspendable.

python -m benchmarks.suspension TRACE...

The traces are named as for `benchmarks.labs`. Every figure is simulated. It exits 1 if a target is missed.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Result, report
from benchmarks.labs import scenario_of
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import simulate

TARGETS = {"mean_completion_s": 0.75, "mean_slowdown": 0.42, "longest_delay_s": 1.9}


def ratios_of(path: str) -> list[float]:
    catalog, scenario = Catalog(Home("/nonexistent")), scenario_of(path).all_suspendable()
    ours, fifo = (simulate(scenario, catalog.policy(name), Config().for_simulation()) for name in ("balanced", "fifo"))
    if ours.unfinished or fifo.unfinished:
        sys.exit(f"{path}: not every job finished.")
    return [max(1.0, getattr(ours, name)) / max(1.0, getattr(fifo, name)) for name in TARGETS]


def main(paths: Sequence[str]) -> int:
    with ProcessPoolExecutor() as pool:
        labs = list(pool.map(ratios_of, paths))
    print(f"{'As ratios to fifo':24}mean completion  slowdown longest delay")
    for path, ratios in zip(paths, labs, strict=True):
        print("{:24}{:15.2f}{:10.2f}{:14.2f}".format(Path(path).stem, *ratios))
    results = (
        Result(f"{name} / fifo's", statistics.geometric_mean(ratios), most, f"the worst lab has {max(ratios):.2f}")
        for (name, most), ratios in zip(TARGETS.items(), zip(*labs, strict=True), strict=True)
    )
    return 1 if report(results) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
