"""List the jobs that run and wait, with their progress, expected start and end, and the reason for each wait."""

from __future__ import annotations

import argparse
import math
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.paths import Home

EXAMPLES = """
gpuco queue
gpuco queue --all --json | jq '.[] | select(.state == "failed") | .id'
"""
ROWS_ON_A_TERMINAL = 200


def configure(parser: Parser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="add the jobs that have ended")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    jobs = call(Home(), "queue", ended_too=options.all)
    if options.json:
        output.print_json(jobs)
        return
    if not jobs:
        output.say(
            "No jobs yet." if options.all else "No job runs or waits. `gpuco queue --all` lists those that ended."
        )
        return
    if not options.all:
        jobs.sort(
            key=lambda job: (
                job["state"] == "queued",
                -job["priority"],
                job["expected_start_at"] or math.inf,
                job["id"],
            )
        )
    shown = jobs
    if output.is_rich():
        shown = jobs[-ROWS_ON_A_TERMINAL:] if options.all else jobs[:ROWS_ON_A_TERMINAL]
    headers = ("id", "name", "state", "class", "gpus", "time", "expected", "reason")
    output.print_table(headers, [_row(job) for job in shown], wrapping=("name", "expected", "reason"))
    if len(shown) < len(jobs):
        output.say(f"And {len(jobs) - len(shown)} more. A pipe or --json gets them all.")


def _row(job: dict[str, Any]) -> tuple[object, ...]:
    time = output.duration(job["wait_s"] if job["state"] == "queued" else job["run_s"])
    return (
        job["id"],
        job["name"],
        job["state"],
        job["class"],
        output.listed(job["gpus"]),
        time,
        _outlook(job),
        "" if job["state"] == "running" else job["reason"],
    )


def _outlook(job: dict[str, Any]) -> str | None:
    progress, parts = job["progress"], []
    if progress and progress["total"]:
        parts.append(f"{min(1.0, progress['done'] / progress['total']):.0%}")
    for verb in ("start", "end"):
        if at := job[f"expected_{verb}_at"]:
            parts.append(f"{verb}s in {output.roughly(at - job['now'])}")
    return ", ".join(parts) or None
