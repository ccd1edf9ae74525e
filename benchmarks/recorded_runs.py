"""Plays recorded runs under `fifo` and `balanced`, and times the simulator.

python -m benchmarks.recorded_runs FOLDER

The folder has labs, whose names give their numbers of cards, as in `lab-0-2gpus.jsonl.gz`, and may have
`all.jsonl.gz`, whose runs are played one after another. Every completion time is simulated. Each play is timed as
`gpuco simulate --details` does it, from the reading of the file on, in CPU time. It exits 1 if a target is missed.
"""

from __future__ import annotations

import itertools
import re
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import Result, report
from gpuco.cli.analysis.recorded_work import recorded_scenario
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import Measures, simulate_in_detail
from gpuco.sim.scenario import CardSpec, Scenario

POLICIES = ("fifo", "balanced")
CARDS_FOR_ALL = 8  # as many as its widest run has
LAB_CPU_S, ALL_CPU_S = 60.0, 300.0


@dataclass(frozen=True)
class Play:
    measures: Measures
    runs: int
    cpu_s: float


def play(path: Path, cards: int, policy: str, in_turn: bool = False) -> Play:
    began_s, catalog = time.process_time(), Catalog(Home("/nonexistent"))
    scenario, _ = recorded_scenario(str(path), [CardSpec(catalog.gpu("titan-v"))] * cards)
    scenario = one_after_another(scenario) if in_turn else scenario
    measures, stories = simulate_in_detail(scenario, catalog.policy(policy), Config().for_simulation())
    return Play(measures, len(stories), time.process_time() - began_s)


def one_after_another(scenario: Scenario) -> Scenario:
    times_s = itertools.accumulate((each.run_s + 1 for each in scenario.jobs), initial=0.0)
    arrivals = zip(scenario.jobs, times_s, strict=False)
    return replace(
        scenario, jobs=tuple(replace(each, job=replace(each.job, submitted_at=at_s)) for each, at_s in arrivals)
    )


def lab_results(labs: dict[Path, int]) -> Iterator[Result]:
    print(f"{'':16}{'policy':10}runs  mean completion  longest wait  out of memory  unfinished  CPU time")
    plays: dict[str, list[Play]] = {policy: [] for policy in POLICIES}
    for (path, cards), policy in itertools.product(labs.items(), POLICIES):
        plays[policy].append(each := play(path, cards, policy))
        figures = each.measures
        print(
            f"{path.name.partition('.')[0]:16}{policy:10}{each.runs:4}{figures.mean_completion_s / 3600:15.2f} h"
            f"{figures.longest_wait_s / 3600:12.2f} h{figures.out_of_memory:15}{figures.unfinished:12}"
            f"{each.cpu_s:8.1f} s",
            flush=True,
        )
    for policy, its in plays.items():
        completion_h, wait_h = (
            statistics.geometric_mean(max(1.0, getattr(each.measures, name)) for each in its) / 3600
            for name in ("mean_completion_s", "longest_wait_s")
        )
        print(f"{policy}, geometric means: mean completion {completion_h:.3f} h, longest wait {wait_h:.3f} h")
    for policy, its in plays.items():
        slowest_s = max(each.cpu_s for each in its)
        yield Result(f"CPU seconds of the slowest lab under {policy}", slowest_s, LAB_CPU_S, f"of {len(its)} labs")


def all_results(path: Path) -> Iterator[Result]:
    for policy in POLICIES:
        each = play(path, CARDS_FOR_ALL, policy, in_turn=True)
        detail = f"{each.runs:,} runs on {CARDS_FOR_ALL} cards, {each.measures.unfinished} unfinished"
        yield Result(f"CPU seconds of all runs in turn under {policy}", each.cpu_s, ALL_CPU_S, detail)


def main(folder: Path) -> int:
    labs = {
        path: int(cards[1]) for path in sorted(folder.glob("*.jsonl*")) if (cards := re.search(r"(\d+)gpus", path.name))
    }
    if not labs:
        sys.exit(f"{folder} has no lab. A lab's name must give its number of cards, as in lab-0-2gpus.jsonl.gz.")
    missed = report(lab_results(labs))
    if (every_run := folder / "all.jsonl.gz").exists():
        missed += report(all_results(every_run))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
