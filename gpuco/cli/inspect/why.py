"""Tell why a job waits, or why it ran where and when it did. Without an id, list the latest decisions."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.routing import route
from gpuco.common.paths import Home
from gpuco.display.story import dated_lines, why_lines

EXAMPLES = """
gpuco why 42
gpuco why @ --json
gpuco why
"""
LATEST = 40


def configure(parser: Parser) -> None:
    parser.add_argument("job", metavar="ID", nargs="?", help="a job's id, or @ for your last job")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    home, reference = route(Home(), options.job) if options.job else (Home(), None)
    answer = call(home, "why", job=reference) if reference else call(home, "decisions", most=LATEST)
    if options.json:
        output.print_json(answer)
    elif options.job:
        output.say(*why_lines(answer))
    else:
        output.say(*dated_lines(answer, with_subject=True) if answer else ["Nothing has been decided yet."])
