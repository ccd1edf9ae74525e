"""Tell what has happened to your jobs since you last looked, on one screen.

It lists what needs you, failures by cause, each sweep's best run, what runs and when it ends, and the GPU hours that
were wasted. With --json or --since it does not count as a look. Before your first look, the period is 24 hours.
"""

from __future__ import annotations

import argparse
import os

from gpuco.cli import output
from gpuco.cli.inspect.status_screen import print_screen
from gpuco.cli.parser import Parser
from gpuco.client.connection import call, stream
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.display.status_summary import summarise
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.runs import StatusPart

EXAMPLES = """
gpuco status
gpuco status --since 3d
gpuco status --json | jq '.attention[].text'
"""
HEAD_TIMEOUT_S = 15.0


def configure(parser: Parser) -> None:
    parser.add_argument("--since", metavar="DATE", help="from the start of 2031-03-01, or this far back, such as 12h")
    parser.add_cluster("also your jobs that were submitted on the cluster's other nodes")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    query: dict[str, object] = {"is_look": not options.json}
    if options.since is not None:
        from gpuco.cli.inspect.period import period_arguments

        query = dict(period_arguments(options))
    home = Home()
    if options.cluster:
        status = summarise(stream(home.cluster(), requests.STATUS, query=query, nodes_too=True))
    elif os.path.exists(home.cluster().socket):
        status = summarise(_with_the_clusters_jobs(home, query))
    else:
        status = summarise(stream(home, requests.STATUS, query=query))
    if status["since_at"] > status["now"]:
        raise InputError(f"{options.since} is in the future. Give a past date, or a duration such as 12h.")
    if options.json:
        output.print_json(status)
    else:
        print_screen(status)


def _with_the_clusters_jobs(home: Home, query: dict[str, object]) -> list[StatusPart]:
    """Add the cluster's queue to this node's. If its head does not answer, the node tells of those that it has."""
    try:
        heads_now = call(home.cluster(), requests.PING, HEAD_TIMEOUT_S)["now"]
    except GpucoError as error:
        # It is no look, or what has happened in the cluster meanwhile would never be told.
        parts = call(home, requests.STATUS, query=query | {"is_look": False})
        return [*parts, {"problems": [{"code": "node_lost", "text": str(error), "node": "the cluster", "gpus": []}]}]
    parts = call(home, requests.STATUS, query=query | {"from_clusters_too": False})
    lead_s = heads_now - parts[0]["period"]["now"]
    theirs = call(
        home.cluster(), requests.STATUS, query={"since_at": max(0.0, parts[0]["period"]["since_at"] + lead_s)}
    )
    for part in theirs:
        _move_times(part, -lead_s)
    return parts + theirs


def _move_times(part: StatusPart, by_s: float) -> None:
    def moved(at: float | None) -> float | None:
        return None if at is None else at + by_s

    for job in part.get("runs", ()):
        job["ended_at"], job["expected_end_at"] = moved(job["ended_at"]), moved(job.get("expected_end_at"))
    for sweep in part.get("sweeps", ()):
        sweep["expected_end_at"] = moved(sweep["expected_end_at"])
    for queued in part.get("queued", ()):
        queued["expected_start_at"] = moved(queued["expected_start_at"])
