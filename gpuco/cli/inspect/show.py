"""Show one job: its command, result, class, and what it used. One that failed shows the error that ended it."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_facts
from gpuco.client.connection import call
from gpuco.client.routing import route
from gpuco.common.paths import Home
from gpuco.display.job import job_facts
from gpuco.protocol import requests

EXAMPLES = """
gpuco show 42
gpuco show @ --json | jq .exit_code
"""


def configure(parser: Parser) -> None:
    parser.add_job()
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    home, reference = route(Home(), options.job)
    job = call(home, requests.SHOW, job=reference)
    if options.json:
        output.print_json(job)
        return
    print_facts(f"Job {job['id']} ({job['name']})", job_facts(job))
    if job["last_lines"]:
        output.heading("Its log, where it failed")
        output.say(*(f"  {line}" for line in job["last_lines"]))
