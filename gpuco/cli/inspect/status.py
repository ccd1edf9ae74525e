"""Tell what has happened to your jobs since you last looked, on one screen.

It lists what needs you, failures by cause, each sweep's best run, what runs and when it ends, and the GPU hours that
were wasted. With --json or --since it does not count as a look. Before your first look, the period is 24 hours.
"""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.inspect.status_screen import print_screen
from gpuco.cli.parser import Parser
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.display.status_query import status_of

EXAMPLES = """
gpuco status
gpuco status --since 3d
gpuco status --json | jq '.attention[].text'
"""


def configure(parser: Parser) -> None:
    parser.add_argument("--since", metavar="DATE", help="from the start of 2031-03-01, or this far back, such as 12h")
    parser.add_cluster("also your jobs that were submitted on the cluster's other nodes")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    query: dict[str, object] = {"is_look": not options.json}
    if options.since is not None:
        from gpuco.cli.inspect.period import period_arguments

        query = dict(period_arguments(options))
    status = status_of(Home(), query, options.cluster or None)
    if status["since_at"] > status["now"]:
        raise InputError(f"{options.since} is in the future. Give a past date, or a duration such as 12h.")
    if options.json:
        output.print_json(status)
    else:
        print_screen(status)
