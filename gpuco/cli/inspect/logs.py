"""Print what a job has written to its standard output and error. Ctrl-C leaves the job alone.

Your own job's comes byte for byte. Anyone else's comes as plain text, so that it cannot steer your terminal.
"""

from __future__ import annotations

import argparse
import sys

from gpuco.cli.parser import Parser
from gpuco.client import logs, part_logs
from gpuco.client.connection import call
from gpuco.client.selectors import route_with_selectors
from gpuco.client.values import positive
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import counted
from gpuco.protocol import requests

EXAMPLES = """
gpuco logs 42
gpuco logs -f --tail 20 @
gpuco logs g3 lr=0.1 seed=2
gpuco logs --plain 42 | grep loss
"""


def configure(parser: Parser) -> None:
    parser.add_job()
    add = parser.add_argument
    add("-f", "--follow", action="store_true", help="wait for it to start, and go on until it ends")
    add("-n", "--tail", type=_line_count, metavar="N", help="only the last N lines; quick however large the log")
    add("--plain", action="store_true", help="without colours, and only the last state of each progress bar")
    add("--node", metavar="NAME", help="of a job across nodes: only this one's (default: all, with a prefix)")
    add("--attempt", type=positive(int, 1e6), metavar="N", help="of a job that ran again (default: the last)")


def run(options: argparse.Namespace) -> None:
    home, reference = route_with_selectors(Home(), options.job)
    job = call(home, requests.SHOW, job=reference)
    if (options.attempt or 0) > len(job["attempts"]):
        raise InputError(f"Job {job['id']} has had {counted(len(job['attempts']), 'attempt')}. Leave out --attempt.")
    if not job["attempts"]:
        print_notice(f"Job {job['id']} has not started: {job['reason']}.")
    pieces = part_logs.output_of(home, job, options.attempt, options.tail, options.follow, options.node)
    if options.plain or not logs.is_own(home, job):
        pieces = (f"{line}\n".encode() for line in logs.plain_lines(pieces))
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        if options.follow:
            sys.stdout.buffer.flush()


def _line_count(text: str) -> float:
    return 0 if text == "0" else positive(int, 1e9)(text)
