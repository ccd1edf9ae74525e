"""Measures what each heuristic of the scheduler gains, by running `balanced` without it.

python -m benchmarks.ablation [--only NAME]... [--command COMMAND]... [FOLDER]...

Each folder is one suite: of workload files, or of recorded or traces' labs, whose names give their numbers of cards.
The commands together are one more, which measures the real agent. Each must run the program that replaces `{gpuco}`
in it, and print lines of JSON that have `mean_completion_s`.

Each figure is the geometric mean of the suite's mean completion times without the heuristic, over that with it. So a
heuristic that gains has a figure above 1. One that gains under 2% in every suite is deleted, unless `heuristics.py`
says why it stays.
"""

from __future__ import annotations

import argparse
import functools
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, get_args

from benchmarks.heuristics import HEURISTICS, Input, names_in, switched_off
from benchmarks.labs import scenario_of
from gpuco.cli.analysis.recorded_work import recorded_scenario
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.settings.toml_file import build, read_table
from gpuco.sim.driver import simulate
from gpuco.sim.scenario import CardSpec, Scenario
from gpuco.sim.workloads import WorkloadFile, from_file

ROOT = Path(__file__).parents[1]
CATALOG = Catalog(Home("/nonexistent"))
WORKLOADS_LACK: frozenset[Input] = frozenset({"topology"})
RECORDINGS_LACK: frozenset[Input] = frozenset({"topology", "heat", "mixed cards", "multi-GPU jobs"})
TRACES_LACK: frozenset[Input] = frozenset(get_args(Input)) - {"multi-GPU jobs"}
SEEDS = 3  # of a workload file
# Only the agent is changed. The client starts as quickly as ever, so that jobs arrive at the same times.
WRAPPER = """#!/bin/sh
[ "$1" = agent ] && cd {root} && exec {python} -m benchmarks.heuristics {name} "$@"
exec {gpuco} "$@"
"""


class Suite(NamedTuple):
    name: str
    cases: Sequence[Any]
    completions_s: Callable[[Any, str], list[float]]  # of a case, without the heuristics that the text names
    lacks: frozenset[Input] = frozenset()

    def can_show(self, text: str) -> bool:
        return any(HEURISTICS[name].needs not in self.lacks for name in names_in(text))


def suite_in(folder: Path) -> Suite:
    if workloads := sorted(folder.glob("*.toml")):
        return Suite(folder.name, workloads, simulated_s, WORKLOADS_LACK)
    labs = sorted(folder.glob("*gpus*"), key=lambda path: -path.stat().st_size)
    return Suite(folder.name, labs, simulated_s, RECORDINGS_LACK if ".jsonl" in labs[0].suffixes else TRACES_LACK)


@functools.cache
def scenarios_in(path: Path) -> list[Scenario]:
    if path.suffix == ".toml":
        workload = build(WorkloadFile, read_table(path), path)
        return [from_file(workload, CATALOG.gpu, CATALOG.workload, seed) for seed in range(SEEDS)]
    if ".jsonl" not in path.suffixes:
        return [scenario_of(str(path))]
    cards = int(re.findall(r"(\d+)gpus", path.name)[0])
    return [recorded_scenario(str(path), [CardSpec(CATALOG.gpu("titan-v"))] * cards)[0]]


def simulated_s(path: Path, without: str) -> list[float]:
    with switched_off(without):
        policy, config = CATALOG.policy("balanced"), Config().for_simulation()
        return [simulate(scenario, policy, config).mean_completion_s for scenario in scenarios_in(path)]


def measured_s(command: str, without: str) -> list[float]:
    words = {"root": ROOT, "python": sys.executable, "name": without, "gpuco": Path(sys.executable).with_name("gpuco")}
    with tempfile.TemporaryDirectory() as folder:
        wrapper = Path(folder, "gpuco")
        wrapper.write_text(WRAPPER.format(**{key: shlex.quote(str(word)) for key, word in words.items()}))
        wrapper.chmod(0o755)
        output = subprocess.check_output(shlex.split(command.replace("{gpuco}", str(wrapper))), text=True)
    return [json.loads(line)["mean_completion_s"] for line in output.splitlines()]


def report(suite: Suite, texts: list[str], pool: ProcessPoolExecutor) -> None:
    shown = ["", *filter(suite.can_show, texts)]
    running = [[pool.submit(suite.completions_s, case, text) for case in suite.cases] for text in shown]
    results = ([seconds for case in cases for seconds in case.result()] for cases in running)
    whole_s = next(results)
    for text, without_s in zip(shown[1:], results, strict=True):
        ratios = [without / whole for without, whole in zip(without_s, whole_s, strict=True)]
        spread = f"from {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{suite.name:12}{text:31} {statistics.geometric_mean(ratios):.3f}  {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--command", action="append", default=[])
    parser.add_argument("--only", action="append", help="a heuristic, or several together, as 'one + other'")
    parser.add_argument("--workers", type=int, help="runs at a time; by default, one a core")
    options = parser.parse_args()
    texts = options.only or list(HEURISTICS)
    if unknown := {name for text in texts for name in names_in(text)} - HEURISTICS.keys():
        parser.error(f"no heuristic is called {min(unknown)!r}. There are: {', '.join(HEURISTICS)}")
    suites = [suite_in(folder) for folder in options.folders]
    suites += [Suite("agent", options.command, measured_s)] if options.command else []
    with ProcessPoolExecutor(options.workers) as pool:
        for suite in suites or [suite_in(ROOT / "fixtures/workloads")]:
            report(suite, texts, pool)


if __name__ == "__main__":
    main()
