"""Cancel jobs. A running job and all its descendants get SIGTERM, and SIGKILL after the grace period."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser, require_jobs_or_all, seconds
from gpuco.client.connection import call
from gpuco.client.paths import Home

EXAMPLES = """
gpuco cancel 41 42
gpuco cancel --grace 2m @
gpuco cancel --all
"""


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="all your jobs that run or wait")
    parser.add_argument("--grace", type=seconds, metavar="DURATION", help="time to end by itself (default: 10s)")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    require_jobs_or_all(options)
    results = call(Home(), "cancel", jobs=options.jobs, all_mine=options.all, grace_s=options.grace)
    if options.json:
        output.print_json(results)
        return
    for result in results:
        news = {"queued": "is cancelled", "running": "was told to end"}
        output.say(f"Job {result['id']} {news.get(result['was']) or 'had already ended: ' + result['was']}.")
    if not results:
        output.say("None of your jobs runs or waits.")
