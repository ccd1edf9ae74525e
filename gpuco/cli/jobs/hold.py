"""Keep queued jobs from starting until `gpuco release`. They keep their place in the queue."""

from __future__ import annotations

import argparse

from gpuco.cli.jobs.changes import change_jobs
from gpuco.cli.parser import Parser
from gpuco.common.text import print_notice
from gpuco.protocol import requests

EXAMPLES = """
gpuco hold 50-60
gpuco hold g3
"""
COMPLETES = ("queued",)


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your queued jobs")
    parser.add_argument("--user", metavar="NAME", help="this user's; all of them, unless you name jobs")
    parser.add_reason()
    parser.add_json(items="jobs.Change")


def run(options: argparse.Namespace) -> int:
    status = change_jobs(requests.HOLD, options, "None of your jobs is queued.")
    if options.user and not (options.jobs or options.group or options.json):
        print_notice(f"{options.user}'s running jobs go on, and new jobs are not held. `gpuco cancel ID` ends a job.")
    return status
