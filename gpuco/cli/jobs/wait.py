"""Wait until jobs have ended. Exits 0 only if every one is done, or was stopped early; Ctrl-C leaves them alone.

It also returns, with 1, if gpuco has held what is left, as when a sweep's first jobs have failed.
"""

from __future__ import annotations

import argparse
import contextlib
import sys

from gpuco.cli import output
from gpuco.cli.jobs.changes import all_in_a_lab
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.client.selectors import routes_with_selectors
from gpuco.client.values import seconds
from gpuco.client.waiting import Waited, wait_in_queues
from gpuco.common.errors import GpucoError, InputError, WaitTimeoutError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice, printable
from gpuco.common.units import ranges_text
from gpuco.protocol import requests
from gpuco.protocol.rows import has_succeeded, name_with_parameters, needs_attention

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.protocol.replies.jobs import JobId, JobView

EXAMPLES = """
gpuco wait 41 42 && python plot.py
gpuco wait g3 --brief --timeout 10m
gpuco wait --any 41 42 43
gpuco wait --all
"""
COMPLETES = ("queued", "held", "running")

FAILURES_LISTED = 10


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your jobs; without --any, those that ended earlier count too")
    add = parser.add_argument
    add("--timeout", type=seconds, metavar="DURATION", help="stop waiting after this long, such as 10m, and exit 124")
    add("--any", action="store_true", help="only until one has ended or has a warning, and print which")
    add("--brief", action="store_true", help="print a verdict: outcome, time, key metrics, warnings, error and log")
    parser.add_json(items="jobs.JobView")


def run(options: argparse.Namespace) -> int:
    """Wait, and return the exit status.

    - `--timeout` takes a bare number as seconds, and `0` only looks. An agent that hangs can add 10 s.
    - `--any` returns once a job has ended, or runs with a warning: `stalled`, `not_finite`, `starved`, or that a rule
      is about to end it. It prints the ids of all such jobs, and exits with 0 only if they have all succeeded.
    - What happened before the call counts too, so nothing is missed between two calls. Leave those jobs out of the next
      call. Only `--any --all` leaves out the jobs that had already ended.
    """
    if options.brief and options.json:
        raise InputError("--brief is text. For short JSON, give --fields id,state,metrics in its place.")
    references = chosen_jobs(options)
    if (places := all_in_a_lab(options, lambda job: not (options.any and job["ended_at"]))) is None:
        places = routes_with_selectors(Home(), references, options.cluster, removed_too=True)
    unsuccessful_only = not (options.json or options.brief or options.any)
    waited = wait_in_queues(places, options.timeout, options.any, unsuccessful_only)
    told = (options.any and list(filter(needs_attention, waited.jobs))) or waited.jobs
    if options.brief:
        print_verdict(waited, told)
    elif options.json:
        output.print_json(told, options.fields)
        print_warnings(told)
    else:
        output.say(*(str(job["id"]) for job in told if options.any and needs_attention(job)))
        has_stopped = not waited.is_timed_out and told is waited.jobs  # so a job that is left open is blocked
        print_failures(waited, [job for job in told if not has_succeeded(job) and (job["ended_at"] or has_stopped)])
        print_warnings(told)
    if options.brief and len(told) < len(waited.jobs):
        others = (job["id"] for job in waited.jobs if not needs_attention(job))
        output.say(f"Still to come: {ranges_text(others, max_ranges=40)}")
    return exit_status(waited, told)


def exit_status(waited: Waited, told: Sequence[JobView]) -> int:
    if not waited.is_timed_out:
        return int(not all(map(has_succeeded, told)))
    ids = [job["id"] for job in waited.jobs if job["ended_at"] is None]
    print_notice(f"the time is up, and {'jobs' if ids[1:] else 'job'} {ranges_text(ids)} will go on.")
    return WaitTimeoutError.exit_status


def print_verdict(waited: Waited, jobs: Sequence[JobView]) -> None:
    from gpuco.display.brief import verdict

    for line in verdict(jobs, lambda job: _with_error(waited, job)):
        print(line)  # not wrapped, or the log's path could not be copied


def print_failures(waited: Waited, unsuccessful: list[JobView]) -> None:
    for line in _failure_lines(waited, unsuccessful):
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


def _with_error(waited: Waited, job: JobView) -> JobView:
    """Take only the error from `show`, whose parameters are not masked."""
    with contextlib.suppress(GpucoError):  # it may have been removed, with its log
        if job["state"] == "failed":
            shown = call(waited.home_of(job), requests.SHOW, job=reference_to(job))
            return job | {"error": shown["error"], "last_lines": shown["last_lines"]}
    return job


def _failure_lines(waited: Waited, jobs: list[JobView]) -> list[str]:
    failed = [job for job in jobs if job["state"] == "failed"]
    lines = [
        f"Job {job['id']} ({name_with_parameters(job)}) failed: {job['reason']}." for job in failed[:FAILURES_LISTED]
    ]
    if lines:
        lines[1:1] = [f"  | {line}" for line in _with_error(waited, failed[0])["last_lines"] or ()]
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
