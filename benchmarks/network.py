"""Simulated mean completion of jobs across nodes under gpuco's placement, against first fit and least loaded."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator
from multiprocessing import Pool

from benchmarks.harness import KnownMiss, Result
from gpuco.sim.network_fleet import STRATEGIES, NetworkFleet, arrivals, unequal_links

JOBS, SEEDS = {4: 400, 32: 150}, range(6)  # the jobs are by the number of nodes
# The mean traffic, the share of the cards that the jobs' work alone would fill, and the target
REGIMES = {
    "bound by the network, one at a time": (1000.0, 0.0001, 1.0),  # what the choice of nodes alone is worth
    "bound by the network, few": (1000.0, 0.05, 0.85),
    "bound by the network, many": (1000.0, 0.2, 0.85),
    "that hardly send": (10.0, 0.6, 1.0),
}
MISSED_ON_FOUR_NODES = {
    "bound by the network, few": KnownMiss(
        "on four idle nodes the best placement gives 0.90, as in the row above, and at this load jobs seldom meet.", 0.9
    ),
    "that hardly send": KnownMiss(
        "gpuco fills nodes up, to keep whole ones free, and on this mix of sizes spreading happens to do better.", 1.03
    ),
}


def measure() -> Iterator[Result]:
    for nodes, (name, (traffic_mib_s, load, target)) in itertools.product(JOBS, REGIMES.items()):
        with Pool() as pool:
            runs = pool.starmap(_ratios, [(nodes, load, traffic_mib_s, seed) for seed in SEEDS], chunksize=1)
        ratios = list(map(statistics.geometric_mean, zip(*runs, strict=True)))
        detail = f"simulated; {ratios[0]:.2f} of first fit's, {ratios[1]:.2f} of least loaded's"
        title, miss = f"{nodes} nodes, jobs {name}", MISSED_ON_FOUR_NODES.get(name) if nodes == 4 else None
        yield Result(f"{title}: completion / the better rule's", max(ratios), target, detail, known_miss=miss)


def _ratios(nodes: int, load: float, traffic_mib_s: float, seed: int) -> list[float]:
    settings, jobs = unequal_links(nodes, seed), arrivals(nodes, JOBS[nodes], load, traffic_mib_s, seed)
    ours_s, *others_s = (NetworkFleet(settings, strategy).mean_completion_s(jobs) for strategy in STRATEGIES)
    return [ours_s / other_s for other_s in others_s]
