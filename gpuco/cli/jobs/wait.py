"""Wait until jobs have ended. Exits 0 only if every one is done, or was stopped early; Ctrl-C leaves them alone.

It also returns, with 1, if they are blocked by a sweep that is held because its first jobs failed.
"""

from __future__ import annotations

import argparse
import contextlib
import sys

from gpuco.cli import output
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.client.reconnect import wait_for_jobs
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.common.units import ranges_text
from gpuco.protocol import requests
from gpuco.protocol.rows import name_with_parameters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import JobId, JobView

EXAMPLES = """
gpuco wait 41 42 && python plot.py
gpuco wait g3
gpuco wait --all
"""
COMPLETES = ("queued", "held", "running")

FAILURES_LISTED = 10


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your jobs; those that ended earlier count too")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    everything: list[JobView] = []
    status = 0
    for home, references in routes_with_selectors(Home(), chosen_jobs(options), options.cluster, removed_too=True):
        jobs = await_jobs(home, references, all_of_them=options.json)
        unsuccessful = [job for job in jobs if not has_succeeded(job)]
        everything, status = everything + jobs, status | bool(unsuccessful)
        if not options.json:
            print_failures(home, unsuccessful)
        print_warnings(jobs)
    if options.json:
        output.print_json(everything)
    return status


def await_jobs(home: Home, references: list[str], all_of_them: bool = False) -> list[JobView]:
    """Wait for the jobs, or with no references for all the user's. Return all, or those not done or warned of."""
    return wait_for_jobs(home, jobs=references, all_mine=not references, unsuccessful_only=not all_of_them)


def has_succeeded(job: JobView) -> bool:
    return job["state"] == "done" or job["reason_code"] == "stopped_early"


def print_failures(home: Home, unsuccessful: list[JobView]) -> None:
    for line in _failure_lines(home, unsuccessful):
        print(printable(line), file=sys.stderr)


def print_warnings(jobs: list[JobView]) -> None:
    by_text: dict[str, list[JobId]] = {}
    for job in jobs:
        for warning in job["warnings"]:
            by_text.setdefault(warning["text"], []).append(job["id"])
    for text, ids in list(by_text.items())[:FAILURES_LISTED]:
        print(printable(f"Warning, {'jobs' if ids[1:] else 'job'} {ranges_text(ids)}: {text}."), file=sys.stderr)
    if len(by_text) > FAILURES_LISTED:
        print("There are more warnings. `gpuco show` lists each job's.", file=sys.stderr)


def _failure_lines(home: Home, jobs: list[JobView]) -> list[str]:
    failed = [job for job in jobs if job["state"] == "failed"]
    lines = [
        f"Job {job['id']} ({name_with_parameters(job)}) failed: {job['reason']}." for job in failed[:FAILURES_LISTED]
    ]
    if lines:
        with contextlib.suppress(GpucoError):  # it may have been removed, with its log
            lines[1:1] = [
                f"  | {line}" for line in call(home, requests.SHOW, job=reference_to(failed[0]))["last_lines"] or ()
            ]
    if rest := failed[FAILURES_LISTED:]:
        lines.append(f"Also failed: {ranges_text(job['id'] for job in rest)}.")
    by_reason: dict[str, list[JobView]] = {}
    for job in (job for job in jobs if job["state"] != "failed"):
        by_reason.setdefault(job["reason"], []).append(job)
    for reason, (first, *others) in by_reason.items():
        if others:
            lines.append(f"Jobs {ranges_text(job['id'] for job in (first, *others))}: {reason}.")
        else:
            joint = " was" if first["reason_code"] == "cancelled" else ":"
            lines.append(f"Job {first['id']} ({name_with_parameters(first)}){joint} {reason}.")
    return lines
