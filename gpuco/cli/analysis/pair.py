"""Times two commands alone and together, for `profile --pair`. This module is itself run as the job.

There is no cooldown between the runs, so on a card that throttles the later ones are a little slower.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from gpuco.cli import output
from gpuco.cli.table import print_table
from gpuco.client.programs.variables import VISIBLE
from gpuco.display import figures

if TYPE_CHECKING:
    from gpuco.cli.analysis.profile_json import PairTimes, PairTrial, RunTogether

NAMES = ("A", "B")

Timing = tuple[float, int]  # seconds and exit status


def run_experiment(results_path: str, commands: list[list[str]]) -> int:
    cards = os.environ[VISIBLE].split(",")
    results = {"alone": [_timed(command, cards[0]) for command in commands]}
    for name, (_, status) in zip(NAMES, results["alone"], strict=True):
        if status:
            print(f"gpuco: command {name} failed when run alone, with status {status}.", file=sys.stderr)
            return 1
    with ThreadPoolExecutor(2) as pool:
        results["one_card"] = list(pool.map(_timed, commands, [cards[0]] * 2))
        if len(cards) > 1:
            results["two_cards"] = list(pool.map(_timed, commands, cards))
    with open(results_path, "w") as file:
        json.dump(results, file)
    return 0


def summarise(results: dict[str, list[Timing]], clock_speed: float) -> PairTimes:
    alone_s = [seconds * clock_speed for seconds, _ in results["alone"]]
    return {
        "alone_s": alone_s,
        "one_card": _compared(results["one_card"], alone_s, clock_speed),
        "two_cards": _compared(results["two_cards"], alone_s, clock_speed) if "two_cards" in results else None,
    }


def print_summary(summary: PairTrial) -> None:
    rows = [("each alone", *(f"{seconds:.1f} s" for seconds in summary["alone_s"]), "1.00")]
    for label, result in (("both on one card", summary["one_card"]), ("on two cards", summary["two_cards"])):
        if result and result["slowdown"]:
            times = (
                f"{s:.1f} s ({factor - 1:+.0%})" for s, factor in zip(result["run_s"], result["slowdown"], strict=True)
            )
            rows.append((label, *times, f"{result['throughput']:.2f}"))
        elif result:
            rows.append((label, *(f"failed with {code}" if code else "finished" for code in result["exit_codes"]), "-"))
    print_table(
        ("", *NAMES, "throughput"), rows, title=f"Job {summary['id']}, on GPU {figures.listed(summary['gpus'])}"
    )
    output.say("Throughput is relative to running one after the other. Each figure is from a single run.")
    if not summary["two_cards"]:
        output.say("Only one card could be used, so two cards were not tried.")
    output.notes(summary["warnings"])


def _timed(command: list[str], card: str) -> Timing:
    began = time.monotonic()
    status = subprocess.call(command, env=os.environ | {VISIBLE: card})
    return time.monotonic() - began, status


def _compared(timings: list[Timing], alone_s: list[float], clock_speed: float) -> RunTogether:
    run_s, codes = [seconds * clock_speed for seconds, _ in timings], [code for _, code in timings]
    return {
        "run_s": run_s,
        "exit_codes": codes,
        "slowdown": None if any(codes) else [together / alone for together, alone in zip(run_s, alone_s, strict=True)],
        "throughput": None if any(codes) else sum(alone_s) / max(run_s),
    }


if __name__ == "__main__":
    sys.exit(run_experiment(sys.argv[1], json.loads(sys.argv[2])))
