"""List the jobs that run and wait, with their progress, expected start and end, and the reason for each wait.

On a terminal a sweep is one row; name it to see its jobs. A pipe or --json gets every job.
"""

from __future__ import annotations

import argparse
import math
import os

from gpuco.cli import output
from gpuco.cli.jobs.changes import ask_each
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.client.lab_nodes import of_lab_or_node
from gpuco.common.errors import HeadDownError
from gpuco.common.paths import Home
from gpuco.common.units import tally_text
from gpuco.display import figures
from gpuco.display.job import BEING_ENDED
from gpuco.display.queue_row import known_state
from gpuco.protocol import requests
from gpuco.protocol.rows import job_row, short_names
from gpuco.protocol.troubles import TROUBLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from gpuco.protocol.replies.jobs import JobView
    from gpuco.protocol.replies.live import Overview, Row

EXAMPLES = """
gpuco queue
gpuco queue --all g3
gpuco queue --all --json | jq '.[] | select(.state == "failed") | .id'
"""

FOLDED_ROWS, ROWS_ON_A_TERMINAL = 50, 200
HEADERS = ("id", "name", "user", "state", "class", "gpus", "time", "expected", "reason")
NO_JOBS = "No job runs or waits. `gpuco queue --all` lists those that ended."


def configure(parser: Parser) -> None:
    parser.add_jobs()
    parser.add_argument("-a", "--all", action="store_true", help="add the jobs that have ended")
    parser.add_argument("--user", metavar="NAME", help="only this user's")
    parser.add_json(items="jobs.JobView")


def run(options: argparse.Namespace) -> None:
    home, named = Home(), options.jobs + (options.group or [])
    is_folded = output.is_terminal() and not (options.json or options.all or named or options.user)
    if is_folded and _print_overview(home, options.cluster):
        return
    most = ROWS_ON_A_TERMINAL + 1 if output.is_terminal() and not options.json else None
    which: dict[str, Any] = {"ended_too": options.all, "user": options.user, "most": most}
    if named:
        jobs = ask_each(requests.QUEUE, named, options, **which)
    else:
        jobs = of_lab_or_node(home, lambda queue: call(queue, requests.QUEUE, **which), options.cluster)
    if options.all and home.is_in_lab() and not named:  # the nodes' own jobs come last, however old they are
        jobs.sort(key=lambda job: job["submitted_at"])
    if options.json:
        output.print_json(jobs, options.fields)
        return
    if not jobs:
        output.say("No jobs yet." if options.all else NO_JOBS)
        return
    if not options.all:
        jobs.sort(key=_place)
    shown = jobs
    if output.is_terminal():
        shown = jobs[-ROWS_ON_A_TERMINAL:] if options.all else jobs[:ROWS_ON_A_TERMINAL]
    names: Sequence[str | None] = short_names(shown) if output.is_terminal() else [None] * len(shown)
    _print(list(map(_as_row, shown, names)), max(job["now"] or 0.0 for job in shown))
    if len(shown) < len(jobs):
        output.say(f"Only {len(shown)} jobs are shown. A pipe or --json gets them all.")


def _print_overview(home: Home, cluster: bool) -> bool:
    """Return False where a lab's node has only its own jobs to show, whose ids need its name."""
    queue = home.cluster() if cluster else home.default_queue()
    if home.is_in_lab() and not queue.is_lab:
        output.say("This node works alone, so this shows only its jobs.")
        return False
    try:
        _print_folded(call(queue, requests.OVERVIEW, most=FOLDED_ROWS))
    except HeadDownError:
        return False
    if not queue.is_cluster and os.path.exists(home.cluster().socket):
        output.say("This is one node of a cluster. --cluster shows all of it.")
    return True


def _print_folded(overview: Overview) -> None:
    if not overview["rows"]:
        output.say(NO_JOBS)
        return
    _print(overview["rows"], overview["now"])
    if len(overview["rows"]) >= FOLDED_ROWS:
        output.say(f"In all: {tally_text(overview['counts'])}. A pipe or --json gets every job.")


def _print(rows: list[Row], now: float) -> None:
    several_users = len({row["user"] for row in rows}) > 1
    kept = [position for position, header in enumerate(HEADERS) if header != "user" or several_users]
    table = [[cells[position] for position in kept] for cells in (_cells(row, now) for row in rows)]
    print_table(
        [HEADERS[position] for position in kept],
        table,
        cut=("name",),
        last_may_move=True,
        optional=("class", "time", "user", "gpus"),
    )


def _place(job: JobView) -> tuple[object, ...]:
    rank = {"queued": 1, "held": 2}.get(job["state"], 0)
    return rank, -job["priority"], job["expected_start_at"] or math.inf


def _as_row(job: JobView, name: str | None) -> Row:
    places = [(part["node"], part["gpus"]) for part in job.get("parts", ())] or [(job["node"] or "", job["gpus"])]
    on_nodes = [f"{node}:{index}" for node, gpus in places for index in gpus]
    return job_row(job, on_nodes if isinstance(job["id"], str) else job["gpus"], name)


def _cells(row: Row, now: float) -> tuple[object, ...]:
    outlook = [] if row["progress"] is None else [f"{row['progress']:.0%}"]
    if row["start_at"]:
        outlook.append(f"starts in {figures.wait(now, row['start_at'], row['start_low_at'], row['start_high_at'])}")
    if row["end_at"]:
        outlook.append(f"ends in {figures.roughly(row['end_at'] - now)}")
    return (
        row["id"] or row["group"],
        row["name"],
        row["user"],
        known_state(row),
        row["class"],
        figures.listed(row["gpus"]),
        figures.duration(row["wait_s"] if row["state"] in ("queued", "held") else row["run_s"]),
        ", ".join(outlook) or None,
        ""
        if known_state(row) == "running" and row["id"] and row["reason_code"] not in (*BEING_ENDED, *TROUBLES)
        else row["reason"],
    )
