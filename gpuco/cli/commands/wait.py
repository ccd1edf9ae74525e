"""Wait until jobs have ended. Exits 0 only if every one is done; Ctrl-C leaves them alone.

It also returns, with 1, if the rest of a sweep is held because its first jobs failed.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.connection import call
from gpuco.client.paths import Home
from gpuco.client.patience import call_across_restarts
from gpuco.client.text import printable
from gpuco.model.units import ranges_text

EXAMPLES = """
gpuco wait 41 42 && python plot.py
gpuco wait g3
gpuco wait --all
"""
COMPLETES = ("queued", "held", "running")

FAILURES_TOLD = 10


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your jobs; those that ended earlier count too")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    home, references = Home(), chosen_jobs(options)
    call(home, "ping")
    # After a restart of the agent, @ must still mean the same jobs.
    references = [call(home, "last_submission") if job == "@" else job for job in references]
    jobs = call_across_restarts(home, "wait", jobs=references, all_mine=options.all, unsuccessful_only=not options.json)
    unsuccessful = [job for job in jobs if job["state"] != "done"]
    if options.json:
        output.print_json(jobs)
    else:
        for line in _account_of(home, unsuccessful):
            print(printable(line), file=sys.stderr)
    return 1 if unsuccessful else 0


def _account_of(home: Home, jobs: list[dict[str, Any]]) -> list[str]:
    failed = [job for job in jobs if job["state"] == "failed"]
    lines = [f"Job {job['id']} ({job['name']}) failed: {job['reason']}." for job in failed[:FAILURES_TOLD]]
    if lines:
        lines[1:1] = [f"  | {line}" for line in call(home, "show", job=str(failed[0]["id"]))["last_lines"] or ()]
    if rest := failed[FAILURES_TOLD:]:
        lines.append(f"Also failed: {ranges_text(job['id'] for job in rest)}.")
    by_reason: dict[str, list[dict[str, Any]]] = {}
    for job in (job for job in jobs if job["state"] != "failed"):
        by_reason.setdefault(job["reason"], []).append(job)
    for reason, (first, *others) in by_reason.items():
        if others:
            lines.append(f"Jobs {ranges_text(job['id'] for job in (first, *others))}: {reason}.")
        else:
            lines.append(f"Job {first['id']} ({first['name']}){' was' if reason == 'cancelled' else ':'} {reason}.")
    return lines
