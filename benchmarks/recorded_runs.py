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
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import Result, report
from gpuco.cli.analysis.recorded_work import recorded_scenario
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import Measures, simulate_in_detail
from gpuco.sim.scenario import CardSpec, Scenario
from gpuco.sim.stories import AttemptStory, Story

POLICIES = ("fifo", "balanced")
CARDS_FOR_ALL = 8  # as many as its widest run has
SHORT_S = 300.0
LAB_CPU_S, ALL_CPU_S = 60.0, 300.0


@dataclass(frozen=True)
class Play:
    measures: Measures
    runs: int
    cpu_s: float
    stories: list[Story]


def play(path: Path, cards: int, policy: str, in_turn: bool = False) -> Play:
    began_s, catalog = time.process_time(), Catalog(Home("/nonexistent"))
    scenario, _ = recorded_scenario(str(path), [CardSpec(catalog.gpu("titan-v"))] * cards)
    scenario = one_after_another(scenario) if in_turn else scenario
    measures, stories = simulate_in_detail(scenario, catalog.policy(policy), Config().for_simulation())
    return Play(measures, len(stories), time.process_time() - began_s, stories)


def one_after_another(scenario: Scenario) -> Scenario:
    times_s = itertools.accumulate((each.run_s + 1 for each in scenario.jobs), initial=0.0)
    arrivals = zip(scenario.jobs, times_s, strict=False)
    return replace(
        scenario, jobs=tuple(replace(each, job=replace(each.job, submitted_at=at_s)) for each, at_s in arrivals)
    )


def lab_results(labs: dict[Path, int]) -> Iterator[Result]:
    print(f"{'':16}{'policy':10}runs  mean completion  longest wait  out of memory  unfinished  CPU time")
    plays: dict[str, list[Play]] = {policy: [] for policy in POLICIES}
    cases = [(path, cards, policy) for path, cards in labs.items() for policy in POLICIES]
    with ProcessPoolExecutor() as pool:
        played = list(pool.map(play, *zip(*cases, strict=True)))
    for (path, _, policy), each in zip(cases, played, strict=True):
        plays[policy].append(each)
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
    yield from against_fifo(plays["balanced"], plays["fifo"])
    yield from of_sharing([each.stories for each in plays["balanced"]])
    for policy, its in plays.items():
        slowest_s = max(each.cpu_s for each in its)
        yield Result(f"CPU seconds of the slowest lab under {policy}", slowest_s, LAB_CPU_S, f"of {len(its)} labs")


def against_fifo(ours: list[Play], fifos: list[Play]) -> Iterator[Result]:
    completions, waits = (
        [
            max(1.0, getattr(one.measures, name)) / max(1.0, getattr(fifo.measures, name))
            for one, fifo in zip(ours, fifos, strict=True)
        ]
        for name in ("mean_completion_s", "longest_wait_s")
    )
    mean = statistics.geometric_mean(completions)
    yield Result("mean completion / fifo's", mean, 0.58, f"geometric mean of {len(ours)} labs: {mean:.3f}")
    yield Result("the worst lab's", max(completions), 1.05, f"the best lab's is {min(completions):.2f}")
    yield Result("longest wait / fifo's", statistics.geometric_mean(waits), 0.9, f"at most {max(waits):.2f}")


def of_sharing(labs: list[list[Story]]) -> Iterator[Result]:
    stories = [story for lab in labs for story in lab]
    short = [each for each in stories if each.sim_job.workload.work_s <= SHORT_S and each.attempts]
    soon_pct = 100 * statistics.fmean(s.attempts[-1].start_s - s.sim_job.job.submitted_at < SHORT_S for s in short)
    yield Result("% of jobs of up to 5 min that wait under 5", soon_pct, 64, f"of {len(short)}", is_floor=True)
    ended = [(story, each) for story in stories for each in story.attempts if each.out_of_memory]
    harmed = [(s, each) for s, each in ended if not (s.sim_job.recording and s.sim_job.recording.outcome.out_of_memory)]
    failed = sum(each is story.attempts[-1] for story, each in harmed)
    lengths_s = [(each.end_s or each.start_s) - each.start_s for _, each in harmed]
    shared = sum(
        any(_overlap(own, other) for own in s.attempts for t in lab if t is not s for other in t.attempts)
        for lab in labs
        for s in lab
    )
    detail = (
        f"{failed} of {len(stories):,}; {shared / len(stories):.0%} shared; "
        f"{sum(each is not story.attempts[-1] for story, each in ended)} ran again; "
        f"{sum(lengths_s):.0f} s of work lost; the longest run that sharing ended was {max(lengths_s, default=0):.0f} s"
    )
    yield Result("jobs that fail because of sharing, in 1,683", failed * 1683 / len(stories), 4, detail)


def _overlap(one: AttemptStory, other: AttemptStory) -> bool:
    both_s = min(one.end_s or 0.0, other.end_s or 0.0) - max(one.start_s, other.start_s)
    return both_s > 0 and not set(one.gpus).isdisjoint(other.gpus)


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
