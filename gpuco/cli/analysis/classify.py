"""Classify jobs from Nsight Compute's CSV or nvprof's utilisation levels, one file per job.

A job is compute-intensive if its busiest functional unit is more utilised than DRAM, and memory-intensive
otherwise. Kernels are weighted by duration. If a file lacks a metric, the command that collects it is printed.
"""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from gpuco.cli import output
from gpuco.cli.analysis import plots
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.learn.classify import by_counters

if TYPE_CHECKING:
    from gpuco.cli.analysis.classify_json import Classification

EXAMPLES = """
ncu --import report.ncu-rep --csv | gpuco classify -
gpuco classify bert.csv resnet.csv --png classes.png
"""


def configure(parser: Parser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="an export, or - for standard input")
    parser.add_png("also save the plot")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    from gpuco.recordings.profilers import read_profile

    output.refuse_to_overwrite((options.png,), options.files)
    jobs = {path: read_profile(path) for path in options.files}
    if options.png:
        from gpuco.recordings.report.drawing import format_of
        from gpuco.recordings.report.figure import draw_classes

        points = [(os.path.basename(path), job.counters) for path, job in jobs.items()]
        output.write_file(options.png, draw_classes(points, format_of(options.png)))
    results: dict[str, Classification] = {
        path: {
            "class": by_counters(job.counters).job_class,
            "compute_pct": job.counters.compute_pct,
            "memory_pct": job.counters.memory_pct,
            "kernels": job.kernels,
            "warnings": job.warnings,
        }
        for path, job in jobs.items()
    }
    if options.json:
        several: list[Classification] = [{"file": path, **result} for path, result in results.items()]
        output.print_json(several if len(options.files) > 1 else results[options.files[0]])
        return
    if plots.can_draw():
        plots.print_classes([job.counters for job in jobs.values()])
        output.say("")
    rows = [
        (
            plots.POINT_NAMES[number : number + 1],
            r["class"],
            f"{r['compute_pct']:.2f}%",
            f"{r['memory_pct']:.2f}%",
            r["kernels"],
            path,
        )
        for number, (path, r) in enumerate(results.items())
    ]
    print_table(("", "class", "functional unit", "dram", "kernels", "file"), rows, wrapping=("file",))
    output.notes([f"{path}: {warning}" for path, job in jobs.items() for warning in job.warnings])
