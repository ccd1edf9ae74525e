"""Simulated makespan of generated graphs under gpuco's placement, a METIS partition, and round robin.

All three run ready steps critical path first, on the same simulated nodes, and know only estimates of the work.
"""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Callable, Iterator
from multiprocessing import Pool

import pymetis

from benchmarks.harness import Result
from gpuco.learn.slowdown import PRESSURE
from gpuco.pipeline.graph import Graph, Task, topological_order
from gpuco.pipeline.homes import best_affinities
from gpuco.pipeline.simulator import PipelineSimulator

SIZES, SEEDS, CARDS = (50, 200, 2000), (0, 1), dict.fromkeys("0123", 2)
TRANSFER_SHARES = (0.1, 1.0, 3.0)  # a mean output's transfer, as a share of a mean step's work
WORK_S, WORK_SPREAD, DATA_SPREAD, ESTIMATE_ERROR = 100.0, 0.5, 1.0, 0.2  # the last three of the logarithm

Needs = list[list[int]]


def chains(size: int, rng: random.Random) -> Needs:
    """Generate chains of unequal lengths, between one first and one last step."""
    needs: Needs = [[]]
    ends = []
    while len(needs) < size - 1:
        for link in range(min(size - 1 - len(needs), rng.randint(2, 2 + int(size**0.5)))):
            needs.append([len(needs) - 1 if link else 0])
        ends.append(len(needs) - 1)
    return [*needs, ends]


def fan_outs(size: int, rng: random.Random) -> Needs:
    """Generate a few sources, each of which repeatedly fans out and is joined again."""
    needs: Needs = [[] for _ in range(max(1, int(size**0.5) // 4))]
    hubs = list(range(len(needs)))
    while len(needs) < size - 2:
        hub, width = hubs.pop(0), min(size - 1 - len(needs), rng.randint(4, 24))
        needs += [[hub]] * width
        needs.append(list(range(len(needs) - width, len(needs))))
        hubs.append(len(needs) - 1)
    return needs


def layers(size: int, rng: random.Random) -> Needs:
    width = int(size**0.5 * 1.5)
    return [
        rng.sample(range(step // width * width - width, step // width * width), rng.randint(1, 3))
        if step >= width
        else []
        for step in range(size)
    ]


FAMILIES: dict[str, Callable[[int, random.Random], Needs]] = {"chains": chains, "fan-outs": fan_outs, "layers": layers}


def measure() -> Iterator[Result]:
    cases = list(itertools.product(FAMILIES, SIZES, TRANSFER_SHARES, SEEDS))
    with Pool() as pool:
        ratios = dict(zip(cases, pool.starmap(_ratios, cases, chunksize=1), strict=True))
    for family in (*FAMILIES, None):
        pairs = [pair for case, pair in ratios.items() if family in (None, case[0])]
        to_metis, to_round_robin = map(statistics.geometric_mean, zip(*pairs, strict=True))
        detail = f"simulated; the worst graph {max(pairs)[0]:.2f}; {to_round_robin:.2f} of round robin's"
        yield Result(f"makespan of {family or 'all graphs'} / METIS's", to_metis, 1 if family else 0.85, detail)


def _ratios(family: str, size: int, transfer_share: float, seed: int) -> tuple[float, float]:
    rng = random.Random(f"{family} {size} {seed}")
    graph = {
        str(step): Task(
            tuple(map(str, needs)),
            WORK_S * rng.lognormvariate(-(WORK_SPREAD**2) / 2, WORK_SPREAD),
            WORK_S * transfer_share * rng.lognormvariate(-(DATA_SPREAD**2) / 2, DATA_SPREAD),
            PRESSURE["memory"] if rng.random() < 0.5 else PRESSURE["compute"],
        )
        for step, needs in enumerate(FAMILIES[family](size, rng))
    }
    true_s = {name: task.work_s * rng.lognormvariate(0, ESTIMATE_ERROR) for name, task in graph.items()}
    run, order = (
        PipelineSimulator(graph, CARDS, true_s),
        topological_order({name: task.needs for name, task in graph.items()}),
    )
    ours_s = run.makespan_s(best_affinities(graph, CARDS))
    round_robin = dict(zip(order, itertools.cycle(CARDS)))
    return ours_s / run.makespan_s(assigned=_partition(graph)), ours_s / run.makespan_s(assigned=round_robin)


def _partition(graph: Graph) -> dict[str, str]:
    """Partition the graph with METIS, for equal work on each node and minimal transfer between nodes."""
    weights: list[dict[int, int]] = [{} for _ in graph]
    for name, needed in ((name, needed) for name, task in graph.items() for needed in task.needs):
        weights[int(name)][int(needed)] = weights[int(needed)][int(name)] = 1 + round(10 * graph[needed].transfer_s)
    adjacency = pymetis.CSRAdjacency([0, *itertools.accumulate(map(len, weights))], [n for row in weights for n in row])
    work, data = [1 + round(task.work_s) for task in graph.values()], [w for row in weights for w in row.values()]
    parts = pymetis.part_graph(len(CARDS), adjacency, vweights=work, eweights=data)[1]
    return dict(zip(graph, map(str, parts), strict=True))
