"""Change what waiting jobs ask for. One that failed can be edited too, before `gpuco retry`.

A running job takes a new --time, --estimate, --name and --priority.
"""

from __future__ import annotations

import argparse
import math
import shlex

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.changes import ask_each, ask_for_changes, report
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.edits import UNSETTABLE, edit_request
from gpuco.client.selectors import routes_with_selectors
from gpuco.client.values import positive_duration_s
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.units import duration_text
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
    job_options.add_options(parser, "edit", {"time": _time_limit})
    add = parser.add_argument
    add("--front", action="store_true", help="put it ahead of your other jobs")
    add("--current-code", action="store_true", help="run your code as it is now, and not as it was submitted")
    add("--unset", action="append", choices=UNSETTABLE, metavar="OPTION", help="as if never given")
    parser.add_reason()
    parser.add_json(items="jobs.Change")


def run(options: argparse.Namespace) -> int:
    if isinstance(options.time, str):
        raise InputError(f"--time is a job's whole limit, counted from its start. {_how_to_add(options)}")
    request = edit_request(vars(options), options.unset or (), options.front, options.current_code)
    places = routes_with_selectors(Home(), chosen_jobs(options), options.cluster)
    changes = ask_for_changes(requests.EDIT, places, options.current_code, **request, reason=options.reason)
    return report(requests.EDIT, changes, options, "There is no such job.")


def _time_limit(text: str) -> float | str:
    """Leave +2h as text, for its refusal. It could count from now, as for --at, or from the job's present limit."""
    seconds = positive_duration_s(text.removeprefix("+"))
    return text if text.startswith("+") else seconds


def _how_to_add(options: argparse.Namespace) -> str:
    more = options.time[1:]
    jobs = ask_each(requests.QUEUE, chosen_jobs(options), options, ended_too=True)
    limits_s = {job["request"]["time_limit_s"] for job in jobs}
    if len(limits_s) != 1 or not (limit_s := limits_s.pop()):
        return f"Give that without the +, as in `--time {more}`. `gpuco show ID` has a job's present limit."
    whole_s = math.ceil(limit_s + positive_duration_s(more))
    whole = next(f"{whole_s // s}{unit}" for unit, s in (("h", 3600), ("m", 60), ("s", 1)) if not whole_s % s)
    words = shlex.join([*options.jobs, *(options.group or ()), *["--cluster"] * options.cluster, "--time", whole])
    return f"To add {more} to the present {duration_text(limit_s)}, type `gpuco edit {words}`."
