"""Change what waiting jobs ask for. One that failed can be edited too, before `gpuco retry`.

A running job takes a new --time, --estimate, --name and --priority.
"""

from __future__ import annotations

import argparse

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.changes import ask_each, ask_with_current_code, report
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client import resource_request
from gpuco.client.option_table import stored_in
from gpuco.client.submission import to_wire
from gpuco.common.errors import InputError
from gpuco.protocol import requests

EXAMPLES = """
gpuco edit 42 --gpus 2 --time 12h
gpuco edit g3 --max-running 2 --priority -1
gpuco edit 42 --front
gpuco edit g3 --current-code
gpuco edit 42 --unset time --unset on
"""
COMPLETES = ("queued", "held", "running", "failed", "cancelled")
# The fields that --unset resets, by flag
UNSETTABLE = {option.flag[2:]: option.field for option in stored_in("Request") if "edit" in option.places}


def configure(parser: Parser) -> None:
    parser.add_jobs()
    job_options.add_options(parser, "edit")
    add = parser.add_argument
    add("--front", action="store_true", help="put it ahead of your other jobs")
    add("--current-code", action="store_true", help="run your code as it is now, and not as it was submitted")
    add("--unset", action="append", choices=("on", *UNSETTABLE), metavar="OPTION", help="as if never given")
    parser.add_reason()
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    request, unset = resource_request.resources(vars(options)), set(options.unset or ())
    dropped = (UNSETTABLE[name] for name in unset - {"on"})
    request |= {"fields": [*request["resources"], *dropped]} | ({"on": []} if "on" in unset else {})
    request |= {"name": options.name and to_wire(options.name), "delay_s": options.at, "front": options.front}
    if not (unset or options.current_code or any(request.values()) or options.at is not None):
        raise InputError("Say what to change, as in `gpuco edit 42 --gpus 2`. See `gpuco edit --help`.")
    ask = ask_with_current_code if options.current_code else ask_each
    changes = ask(requests.EDIT, chosen_jobs(options), options, **request, reason=options.reason)
    return report(requests.EDIT, changes, options, "There is no such job.")
