"""Queue jobs that failed or were cancelled again, under the same ids. Each attempt keeps its log.

What could not run because of them comes back too, as does the rest of a sweep that their failures got held. All of
them run your code as it is now.
"""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.jobs.changes import all_in_a_lab, ask_for_changes, report
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco retry 42
gpuco retry --failed g3
gpuco retry g3 lr=0.1 model=big
gpuco retry --same-code 42
"""
COMPLETES = ("failed", "cancelled")


def configure(parser: Parser) -> None:
    parser.add_jobs(all_means="among all your jobs")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--failed", action="store_true", help="only those that failed; without ids, all of yours")
    which.add_argument("--done", action="store_true", help="also those that succeeded")
    parser.add_argument("--same-code", action="store_true", help="run the code that they had, not your current code")
    parser.add_reason()
    parser.add_json(items="jobs.Change")


def run(options: argparse.Namespace) -> int:
    options.all |= options.failed and not (options.jobs or options.group)
    states = (
        ["failed"] if options.failed else ["failed", "cancelled", "done"] if options.done else ["failed", "cancelled"]
    )
    references = chosen_jobs(options)
    places = all_in_a_lab(options, lambda job: job["state"] in states and job["reason_code"] != "stopped_early")
    places = routes_with_selectors(Home(), references, options.cluster) if places is None else places
    changes = ask_for_changes(requests.RETRY, places, not options.same_code, reason=options.reason, states=states)
    status = report(requests.RETRY, changes, options, "You have no such job.")
    has_cancelled = any(each["state"] == "cancelled" and not each.get("stopped_early") for each in changes)
    if options.failed and has_cancelled and not options.json:
        output.say("To retry cancelled jobs too, leave out --failed.")
    return 0 if options.failed else status  # that none had failed is no failure
