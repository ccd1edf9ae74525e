"""Change what waiting jobs ask for. One that failed can be edited too, before `gpuco retry`.

A running job takes a new --time, --estimate, --name and --priority.
"""

from __future__ import annotations

import argparse

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.changes import ask_for_changes, report
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.edits import UNSETTABLE, edit_request
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco edit 42 --gpus 2 --time 12h
gpuco edit g3 --max-running 2 --priority -1
gpuco edit night --max-gpu-hours 20
gpuco edit 42 --front
gpuco edit g3 --current-code
gpuco edit 42 --unset time --unset on
"""
COMPLETES = ("queued", "held", "running", "failed", "cancelled")


def configure(parser: Parser) -> None:
    parser.add_jobs()
    job_options.add_options(parser, "edit")
    add = parser.add_argument
    add("--front", action="store_true", help="put it ahead of your other jobs")
    add("--current-code", action="store_true", help="run your code as it is now, and not as it was submitted")
    add("--unset", action="append", choices=UNSETTABLE, metavar="OPTION", help="as if never given")
    parser.add_reason()
    parser.add_json(items="jobs.Change")


def run(options: argparse.Namespace) -> int:
    request = edit_request(vars(options), options.unset or (), options.front, options.current_code)
    places = routes_with_selectors(Home(), chosen_jobs(options), options.cluster)
    changes = ask_for_changes(requests.EDIT, places, options.current_code, **request, reason=options.reason)
    return report(requests.EDIT, changes, options, "There is no such job.")
