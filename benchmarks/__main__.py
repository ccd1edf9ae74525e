"""Runs the benchmarks named on the command line, or all. Exits 1 if one fails."""

from __future__ import annotations

import importlib
import sys

from benchmarks.harness import report

SUITES = (
    "overhead",
    "turnover",
    "code",
    "output",
    "scale",
    "decision",
    "head",
    "reservations",
    "month",
    "top",
    "web",
    "results",
    "hook",
    "unified_memory",
    "executor",
    "time_left",
    "logs",
    "pipelines",
    "network",
    "fleet",
    "lab_nodes",
    "airflow",
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(SUITES)}.")
    suites = (importlib.import_module(f"benchmarks.{name}") for name in names or SUITES)
    return 1 if report(result for suite in suites for result in suite.measure()) else 0


raise SystemExit(main(sys.argv[1:]))
