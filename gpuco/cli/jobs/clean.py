"""Remove your ended jobs, with their logs. What was learned from them stays, and so does `gpuco stats`.

A job that others still wait for is kept, and so are those of a sweep that has not ended, unless you name them.
"""

from __future__ import annotations

import argparse
import sys

from gpuco.cli import output
from gpuco.cli.jobs.changes import all_in_a_lab
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.selectors import routes_with_selectors
from gpuco.client.values import duration_s
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.units import counted, ranges_text
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.client.selectors import Routes
    from gpuco.protocol.replies.jobs import Cleaned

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
    which: dict[str, Any] = {"older_than_s": options.older_than} | ({"states": ["done"]} if options.done else {})
    if (in_lab := all_in_a_lab(options, lambda job: bool(job["ended_at"]))) is not None:
        # Naming a job would override what keeps it.
        going = set(map(str, _clean([(Home(), [])], which, dry_run=True)["removed"]))
        places = [(home, own) for home, words in in_lab if (own := [w for w in words if w in going]) or not words]
    elif len(places) > 1 and not Home().is_in_lab():
        raise InputError("Clean one queue at a time: this node's, or the cluster's.")
    if sys.stdin.isatty() and sys.stdout.isatty() and not (options.yes or options.dry_run or options.json):
        found = [(home, _clean([(home, words)], which, dry_run=True)["removed"]) for home, words in places]
        ids = [job_id for _, its in found for job_id in its]
        if ids and not _confirmed(f"Remove {counted(len(ids), 'job')} ({ranges_text(ids)}) with the logs?"):
            output.say("Nothing was removed.")
            return 1
        if ids:  # not what ended while the question stood
            places = [(home, list(map(str, its))) for home, its in found if its]
    result = _clean(places, which, options.dry_run)
    if options.json:
        output.print_json(result)
        return 0
    removed, verb = result["removed"], "Would remove" if options.dry_run else "Removed"
    output.say(f"{verb} {counted(len(removed), 'job')}{': ' if removed else ''}{ranges_text(removed)}.")
    if result["kept"]:
        output.say(f"Kept, since a group, another job or the cluster still needs them: {ranges_text(result['kept'])}.")
    return 0


def _clean(places: Routes, which: dict[str, Any], dry_run: bool) -> Cleaned:
    replies = [call(home, requests.CLEAN, None, jobs=words, **which, dry_run=dry_run) for home, words in places]
    return {
        "removed": [job_id for reply in replies for job_id in reply["removed"]],
        "kept": [job_id for reply in replies for job_id in reply["kept"]],
    }


def _confirmed(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
