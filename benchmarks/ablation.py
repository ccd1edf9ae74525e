"""Measures what each heuristic of the scheduler gains, by simulating `balanced` without it.

python -m benchmarks.ablation [--only NAME]... [FOLDER]...

Each folder is one suite: of recorded labs or of traces' labs, whose names give their numbers of cards. The made-up
workloads, which alone have heat and contention, are always a suite. Each figure is the geometric mean of the suite's
mean completion times without the heuristic, over that with it. So a heuristic that gains has a figure above 1.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.labs import scenario_of
from gpuco.cli.analysis.recorded_work import recorded_scenario
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.policy import Policy
from gpuco.schedule.rules import CARD_SCORERS, JOB_SCORERS
from gpuco.settings.catalog import Catalog
from gpuco.settings.toml_file import build, read_table
from gpuco.sim.driver import simulate
from gpuco.sim.scenario import CardSpec, Scenario
from gpuco.sim.workloads import WorkloadFile, from_file

WORKLOADS = Path(__file__).parents[1] / "fixtures/workloads"
CATALOG = Catalog(Home("/nonexistent"))
Change = Callable[[Policy, contextlib.ExitStack], Policy]


def with_keys(section: str, **keys: Any) -> Change:
    return lambda policy, _: replace(policy, **{section: replace(getattr(policy, section), **keys)})


def patched(target: str, value: object) -> Change:
    def change(policy: Policy, undo: contextlib.ExitStack) -> Policy:
        undo.enter_context(mock.patch(f"gpuco.{target}", value))
        return policy

    return change


def without_scorer(name: str) -> Change:
    listed, scorers = ("JOB", JOB_SCORERS) if "_" in name else ("CARD", CARD_SCORERS)
    others = [each for each in scorers if each.name != name]
    assert len(others) < len(scorers), name
    return patched(f"schedule.rules.{listed}_SCORERS", others)


WITHOUT: dict[str, Change] = {
    "sharing": with_keys("share", enabled=False),
    "own settled peak": patched("learn.footprint.Footprint.is_settled", False),
    "siblings' memory": patched("schedule.estimator.Estimator._with_siblings_memory", lambda _, job, known: known),
    "joining without history": patched("schedule.state.claims.UNKNOWN_SHARE", 2.0),
    "joining briefly": patched("schedule.rules.gain._quick_enough_s", lambda *_: 0.0),
    "keeping cards for jobs ahead": patched("schedule.cycle.MOST_PROTECTED", 0),
    "best sharer first": without_scorer("shares_best"),
    "shortest first": with_keys("order", rank_by="age"),
    "trying new kinds early": with_keys("order", try_unknown_early=False),
    "ageing": with_keys("order", ageing=0.0),
    "wide jobs taking free cards": patched("schedule.rules.overdue.WITH_ARRIVALS", 0.0),
    "wide jobs overdue sooner": with_keys("order", max_multi_gpu_overtakes=10_000),
    "weight of cards held": patched("schedule.rules.order.WEIGHT_PER_CARD", 0.0),
    "run time by user": patched("schedule.estimator.Estimator.user_duration", lambda *_: None),
    "run time by sibling": patched("schedule.estimator.SIBLINGS_CONSULTED", 0),
    "run time by progress": patched("schedule.estimator.Estimator._left_by_progress", lambda *_: None),
    "scattered run times": patched("learn.duration.SCATTERED_SPREAD", math.sqrt(10)),
    "scaling by work counts": patched("learn.kinds.work_ratio", lambda *_: 1.0),
    "harmless arguments": patched("learn.kinds.KindHistory.harmless_arguments", frozenset()),
    "regression tree": patched("sim.driver.fit_tree", lambda _: None),
    "interleaving": with_keys("order", interleave=False),
    "contention": with_keys("order", separate_memory_jobs=False),
    "cooldowns": with_keys("cooldown", mode="none"),
    **{name: without_scorer(name) for name in ("fastest", "closest cards", "away from memory jobs")},
    **{name: without_scorer(name) for name in ("settles coolest", "thermal headroom")},
}


@functools.lru_cache(maxsize=1)
def scenario_in(path: Path) -> Scenario:
    if path.suffix == ".toml":
        return from_file(build(WorkloadFile, read_table(path), path), CATALOG.gpu, CATALOG.workload, 0)
    if ".jsonl" not in path.suffixes:
        return scenario_of(str(path))
    cards = int(re.findall(r"(\d+)gpus", path.name)[0])
    return recorded_scenario(str(path), [CardSpec(CATALOG.gpu("titan-v"))] * cards)[0]


def completion_s(path: Path, name: str | None) -> float:
    with contextlib.ExitStack() as undo:
        policy = WITHOUT[name](CATALOG.policy("balanced"), undo) if name else CATALOG.policy("balanced")
        return simulate(scenario_in(path), policy, Config().for_simulation()).mean_completion_s


def ratios(path: Path, names: list[str]) -> list[float]:
    whole_s = completion_s(path, None)
    return [completion_s(path, name) / whole_s for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--only", action="append", choices=WITHOUT)
    options = parser.parse_args()
    names = options.only or list(WITHOUT)
    suites = {"workloads": sorted(WORKLOADS.glob("*.toml"))}
    suites |= {folder.name: sorted(folder.glob("*gpus*")) for folder in options.folders}
    with ProcessPoolExecutor() as pool:
        for suite, paths in suites.items():
            by_path = list(pool.map(functools.partial(ratios, names=names), paths))
            for name, its in zip(names, zip(*by_path, strict=True), strict=True):
                spread = f"from {min(its):.2f} to {max(its):.2f}"
                print(f"{suite:12}{name:32}{statistics.geometric_mean(its):.3f}  {spread}", flush=True)


if __name__ == "__main__":
    main()
