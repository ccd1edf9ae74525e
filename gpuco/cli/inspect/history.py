"""List the jobs that have ended, with their waiting, GPU hours, energy and throttling.

A row is of the whole job, with all its attempts. In the CSV, `started_at` is its first start, and `run_s` the sum of
its attempts. The table ends with the sum of the GPU hours, so `gpuco history NAME` gives those of a name or a group.
"""

from __future__ import annotations

import argparse
from typing import Any

from gpuco.cli import output
from gpuco.cli.inspect.period import period_arguments
from gpuco.cli.jobs.changes import ask_each
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.client.lab_nodes import of_lab_or_node, on_every_node
from gpuco.client.selectors import as_typed
from gpuco.client.values import positive
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import counted
from gpuco.display import figures
from gpuco.protocol import requests
from gpuco.protocol.rows import name_with_parameters, short_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import JobView

EXAMPLES = """
gpuco history --since 7d --state failed
gpuco history g3 --csv > sweep.csv
"""
COMPLETES = ("done", "failed", "cancelled")

ROWS_ON_A_TERMINAL = 50
TIMES = ("submitted_at", "started_at", "ended_at")
COLUMNS = ("id", "name", "user", "group", "node", "state", "exit_code", "class", "gpus", *TIMES, "wait_s", "run_s")
COLUMNS_OF_USE = ("gpu_hours", "energy_wh", "throttled_s", "peak_memory_mib", "reason", "attempts")


def configure(parser: Parser) -> None:
    parser.add_jobs()
    parser.add_accounting_options()
    parser.add_fields("jobs.JobView")
    parser.add_argument("--project", metavar="NAME", help="only those that were charged to it")
    parser.add_argument("--state", choices=COMPLETES, help="only those that ended so")
    parser.add_argument(
        "-n", "--last", type=positive(int, 1e9), metavar="N", help="only the latest N (default on a terminal: 50)"
    )


def run(options: argparse.Namespace) -> None:
    is_brief = output.is_terminal() and not (options.json or options.csv or options.last)
    which: dict[str, Any] = {**period_arguments(options), "user": options.user, "state": options.state}
    named = options.jobs + (options.group or [])  # the sum of these must be whole, however few are listed
    which |= {"most": ROWS_ON_A_TERMINAL if is_brief and not named else options.last, "project": options.project}
    if named:
        jobs = ask_each(requests.HISTORY, as_typed(named), options, **which)
    else:
        jobs = of_lab_or_node(Home(), lambda queue: _history_of(queue, which), options.cluster)
    if options.json:
        output.print_json(jobs, options.fields)
    elif options.csv:
        names = list({name: None for job in jobs for name in job["parameters"]})
        headers = (*COLUMNS, *COLUMNS_OF_USE, *(f"param_{name}" for name in names))
        output.print_csv(headers, ([*_cells(job), *map(job["parameters"].get, names)] for job in jobs))
    elif jobs:
        headers = ("id", "name", "user", "state", "ended", "waited", "ran", "gpu hours", "energy", "throttled")
        listed = jobs[-ROWS_ON_A_TERMINAL:] if is_brief else jobs
        names = short_names(listed) if output.is_terminal() else list(map(name_with_parameters, listed))
        rows = list(map(_row, listed, names))
        print_table(
            headers, rows, cut=("name",), optional=("throttled", "energy", "gpu hours", "user", "waited", "ended")
        )
        if is_brief and len(listed) == ROWS_ON_A_TERMINAL:
            output.say(f"These are the last {len(listed)}. --last N, a pipe or --csv gets more.")
        if named or jobs[1:]:
            output.say(f"{counted(len(jobs), 'job')} used {sum(job['gpu_hours'] for job in jobs):,.2f} GPU hours.")
    else:
        output.say("No such job has ended.")


def _history_of(queue: Home, which: dict[str, Any]) -> list[JobView]:
    """A lab's has the jobs of its nodes' own queues too."""
    jobs, most = call(queue, requests.HISTORY, **which), which["most"]
    if not queue.is_lab:
        return jobs
    which = which | {"most": None}  # or the copies of the lab's jobs would use up the number
    if len(jobs) == most:
        which |= {"last_s": None, "since_at": jobs[0]["ended_at"]}
    by_node, problems = on_every_node(queue.node, lambda node: call(node, requests.HISTORY, **which))
    if problems:
        print_notice(f"some nodes' own jobs are missing: {'; '.join(problems)}.")
    jobs += [job for its in by_node.values() for job in its if not job["origin"]]
    return sorted(jobs, key=lambda job: job["ended_at"] or 0.0)[-(most or 0) :]


def _cells(job: JobView) -> list[object]:
    cells: dict[str, Any] = {**job, "gpus": " ".join(map(str, job["gpus"]))}
    cells |= {"run_s": job["total_run_s"], "attempts": len(job["attempts"])}
    cells |= {"started_at": job["attempts"][0]["started_at"]} if job["attempts"][1:] else {}
    cells |= {name: figures.moment(cells[name]) for name in TIMES}
    return [cells[name] for name in (*COLUMNS, *COLUMNS_OF_USE)]


def _row(job: JobView, name: str) -> tuple[object, ...]:
    return (
        job["id"],
        name,
        job["user"],
        job["state"],
        figures.moment(job["ended_at"], "%b %d %H:%M"),
        figures.briefly(job["wait_s"]),
        job["total_run_s"] and figures.briefly(job["total_run_s"]),
        figures.quantity(job["gpu_hours"], "", 2),
        figures.quantity(job["energy_wh"], " Wh"),
        (job["throttled_s"] and figures.briefly(job["throttled_s"])) or None,
    )
