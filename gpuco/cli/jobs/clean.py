"""Remove your ended jobs, with their logs. What was learned from them stays, and so does `gpuco stats`.

A job that others still wait for is kept, and so are those of a sweep that has not ended, unless you name them.
"""

from __future__ import annotations

import argparse
import sys

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.selectors import routes_with_selectors
from gpuco.client.values import duration_s
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.units import counted, ranges_text
from gpuco.protocol import requests

EXAMPLES = """
gpuco clean --done --older-than 7d
gpuco clean g3
"""
COMPLETES = ("done", "failed", "cancelled")


def configure(parser: Parser) -> None:
    parser.add_jobs()
    add = parser.add_argument
    add("--done", action="store_true", help="only those that succeeded")
    add("--older-than", type=duration_s, default=0.0, metavar="DURATION", help="only those that ended this long ago")
    add("--dry-run", action="store_true", help="say what would go")
    add("-y", "--yes", action="store_true", help="do not ask, even on a terminal")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    places = routes_with_selectors(Home(), options.jobs + (options.group or []), options.cluster)
    if len(places) > 1:
        raise InputError("Clean one queue at a time: this node's, or the cluster's.")
    home, which = places[0][0], {"jobs": places[0][1], "older_than_s": options.older_than}
    which |= {"states": ["done"]} if options.done else {}
    if sys.stdin.isatty() and sys.stdout.isatty() and not (options.yes or options.dry_run or options.json):
        going = call(home, requests.CLEAN, None, **which, dry_run=True)["removed"]
        if going and not _confirmed(f"Remove {counted(len(going), 'job')} ({ranges_text(going)}) with the logs?"):
            output.say("Nothing was removed.")
            return 1
        which |= {"jobs": list(map(str, going))} if going else {}  # not what ended while the question stood
    result = call(home, requests.CLEAN, None, **which, dry_run=options.dry_run)
    if options.json:
        output.print_json(result)
        return 0
    removed, verb = result["removed"], "Would remove" if options.dry_run else "Removed"
    output.say(f"{verb} {counted(len(removed), 'job')}{': ' if removed else ''}{ranges_text(removed)}.")
    if result["kept"]:
        output.say(f"Kept, since a group, another job or the cluster still needs them: {ranges_text(result['kept'])}.")
    return 0


def _confirmed(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
