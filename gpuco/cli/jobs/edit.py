"""Change what waiting jobs ask for. One that failed can be edited too, before `gpuco retry`.

A running job takes a new --time, --estimate, --name and --priority.
"""

from __future__ import annotations

import argparse

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.changes import ask_each, report
from gpuco.cli.parser import Parser, chosen_jobs, given
from gpuco.client import resource_request
from gpuco.client.submission import to_wire
from gpuco.common.errors import InputError
from gpuco.protocol import requests

EXAMPLES = """
gpuco edit 42 --gpus 2 --time 12h
gpuco edit g3 --max-running 2 --priority -1
gpuco edit 42 --front
gpuco edit 42 --unset time --unset on
"""
COMPLETES = ("queued", "held", "running", "failed", "cancelled")
UNSETTABLE = ("on", "vram", "cpus", "mem", "class", "exclusive", "time", "estimate", "max-running", "project")


def configure(parser: Parser) -> None:
    parser.add_jobs()
    job_options.add_resources(parser)
    order = parser.add_argument_group("when it runs")
    job_options.add_timing(order)
    order.add_argument("--front", action="store_true", help="put it ahead of your other jobs")
    parser.add_argument("--unset", action="append", choices=UNSETTABLE, metavar="OPTION", help="as if never given")
    parser.add_reason()
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    request, unset = resource_request.resources(vars(options)), set(options.unset or ())
    dropped = (
        resource_request.FIELDS["job_class" if name == "class" else name.replace("-", "_")] for name in unset - {"on"}
    )
    request |= {"fields": [*request["resources"], *dropped]} | ({"on": []} if "on" in unset else {})
    request |= {"name": options.name and to_wire(options.name), "delay_s": options.at, "front": options.front}
    if not (unset or any(request.values()) or options.at is not None):
        raise InputError("Say what to change, as in `gpuco edit 42 --gpus 2`. See `gpuco edit --help`.")
    return report(
        requests.EDIT,
        ask_each(requests.EDIT, chosen_jobs(options), options, **request, **given(options, "reason")),
        options,
        "There is no such job.",
    )
