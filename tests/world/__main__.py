"""Run seeds of the simulator, and say what they reached."""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.world import coverage, seeds

ENOUGH_SEEDS = 200  # for all to be reached
FAILURES_SHOWN = 3


def main():
    parser = argparse.ArgumentParser("python -m tests.world", description=__doc__)
    parser.add_argument("--seed", type=int, help="run this one, and print its digest")
    parser.add_argument("--story", action="store_true", help="with --seed: first print all that happened")
    parser.add_argument("--seeds", type=int, default=ENOUGH_SEEDS, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    return run_many(options) if options.seed is None else run_one(options.seed, options.story)


def run_one(seed, tells_story):
    result = seeds.run(seed)
    if tells_story:
        print(result.story)
    if result.problem:
        print(result.report(), file=sys.stderr)
    print(result.digest)
    return int(bool(result.problem))


def _collect_seldom():
    gc.freeze()
    gc.set_threshold(50_000)


def run_many(options):
    began_at, counts, failures, cpu_s, virtual_s = time.monotonic(), Counter(), [], 0.0, 0.0
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("fork"), _collect_seldom) as pool:
        for result in pool.map(seeds.run, range(options.first, options.first + options.seeds)):
            counts.update(result.counts)
            cpu_s, virtual_s = cpu_s + result.cpu_s, virtual_s + result.virtual_s
            if result.problem:
                failures.append(result.seed)
                print(result.report() if len(failures) <= FAILURES_SHOWN else result.headline, flush=True)
    for topic in ("fault", "message", "share", "transition"):
        print(f"\n{topic.capitalize()}s")
        for name, count in sorted((name, count) for (each, name), count in counts.items() if each == topic):
            print(f"{count:8,}  {name.replace('_', ' ')}")
    commands = sum(count for (topic, _), count in counts.items() if topic == "command")
    print(
        f"\n{options.seeds} seeds: {commands:,} commands and {counts['world', 'runs']:,} runs in "
        f"{virtual_s / 3600:.0f} simulated hours.\nThat took {time.monotonic() - began_at:.0f} s, "
        f"and {cpu_s:.0f} s of CPU."
    )
    missed = coverage.missed(counts) if options.seeds >= ENOUGH_SEEDS else []
    for topic, name in missed:
        print(f"FAILED: no seed reached the {topic} {name}")
    if failures:
        print(f"FAILED: seeds {' '.join(map(str, failures))}")
    return int(bool(failures or missed))


if __name__ == "__main__":
    sys.exit(main())
