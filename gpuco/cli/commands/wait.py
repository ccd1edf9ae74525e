"""Wait until jobs have ended. Exits 0 only if every one is done; Ctrl-C leaves them alone."""

from __future__ import annotations

import argparse
import sys

from gpuco.cli import output
from gpuco.cli.parser import Parser, require_jobs_or_all
from gpuco.client.connection import call
from gpuco.client.paths import Home
from gpuco.client.patience import call_across_restarts
from gpuco.client.text import printable

EXAMPLES = """
gpuco wait 41 42 && python plot.py
gpuco wait --all
"""


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your jobs; those that ended earlier count too")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    require_jobs_or_all(options)
    home = Home()
    call(home, "ping")
    # After a restart of the agent, @ must still mean the same job.
    references = [str(call(home, "show", job=job)["id"]) if job == "@" else job for job in options.jobs]
    jobs = call_across_restarts(home, "wait", jobs=references, all_mine=options.all)
    unsuccessful = [job for job in jobs if job["state"] != "done"]
    if options.json:
        output.print_json(jobs)
    else:
        for job in unsuccessful:
            outcome = "was cancelled" if job["state"] == "cancelled" else f"failed: {job['reason']}"
            print(printable(f"Job {job['id']} ({job['name']}) {outcome}."), file=sys.stderr)
    return 1 if unsuccessful else 0
