"""Explain why a job waits, or why it ran where and when it did. Without an id, list the latest decisions."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.selectors import route_with_selectors
from gpuco.common.paths import Home
from gpuco.display.story import dated_lines, why_lines
from gpuco.protocol import requests

EXAMPLES = """
gpuco why 42
gpuco why @ --json
gpuco why
"""
LATEST = 40


def configure(parser: Parser) -> None:
    parser.add_job(otherwise="without one, the latest decisions")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    if options.job:
        home, reference = route_with_selectors(Home(), options.job)
        answer = call(home, requests.WHY, job=reference)
        output.print_json(answer) if options.json else output.say(*why_lines(answer))
    elif options.json:
        output.print_json(call(Home().default_queue(), requests.DECISIONS, most=LATEST))
    else:
        lines = list(dated_lines(call(Home().default_queue(), requests.DECISIONS, most=LATEST), with_subject=True))
        output.say(*lines or ["Nothing has been decided yet."])
