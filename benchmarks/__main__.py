"""Runs the benchmarks named on the command line, or all. Exits 1 if a target is missed."""

from __future__ import annotations

import importlib
import sys

SUITES = ("overhead", "turnover", "scale", "decision", "month", "top", "logs", "pipelines", "fleet")


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(SUITES)}.")
    missed = 0
    for name in names or SUITES:
        for result in importlib.import_module(f"benchmarks.{name}").measure():
            verdict = "ok" if result.value <= result.target else "MISSED"
            missed += result.value > result.target
            print(
                f"{verdict:<7}{result.name}: {result.value:.2f} (at most {result.target:g}; {result.detail})",
                flush=True,
            )
    return 1 if missed else 0


raise SystemExit(main(sys.argv[1:]))
