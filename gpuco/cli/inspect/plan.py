"""Show when and where the running and the next waiting jobs are expected to run.

It is a forecast by the scheduler's own rules, from the learned run times and slowdowns. About four jobs in five
start within the range in brackets. Each job is taken to run for its median time. Where runs differ widely,
that is less than their mean, which `gpuco why` gives. The plan changes as jobs arrive and as gpuco learns.
"""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.client.lab_nodes import node_name
from gpuco.common.paths import Home
from gpuco.common.units import counted, ranges_text
from gpuco.display import figures
from gpuco.display.reservations import describe
from gpuco.protocol import requests
from gpuco.protocol.node_labels import labelled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import JobId, PlannedJob

EXAMPLES = """
gpuco plan
gpuco plan --json | jq '.jobs[-1].end_at'
"""
MARGIN = 8
MAX_REASONS = 8


def configure(parser: Parser) -> None:
    parser.add_cluster("of all its nodes")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    plan = call(Home().cluster() if options.cluster else Home().default_queue(), requests.PLAN)
    if not options.cluster and (home := Home()).is_in_lab() and not home.default_queue().is_lab:
        plan["jobs"] = [labelled(job, node_name(home)) for job in plan["jobs"]]
    if options.json:
        output.print_json(plan)
        return
    jobs, now = plan["jobs"], plan["now"]
    if jobs:
        _print_lanes(jobs, now)
        rows = [
            (
                job["id"],
                job["name"],
                figures.listed(job["gpus"]),
                _start(job, now),
                _end(job, now),
                _work_left(job),
            )
            for job in jobs
        ]
        print_table(("id", "name", "gpus", "starts", "ends", "work left"), rows, ("name", "work left"))
        _print_waits(jobs)
    output.say(*map(describe, plan["reservations"]))
    if plan["unplanned"]:
        causes = "held, waiting for --after or --at, over a limit, behind work with no end, or far back in line"
        count = counted(plan["unplanned"], "more job" if jobs else "job")
        output.say(f"{count} not planned: {causes}. `gpuco queue` gives each reason.")
    elif not jobs:
        output.say("No job runs or waits.")


def _start(job: PlannedJob, now: float) -> str:
    if job["is_suspended"]:
        return f"suspended; back in {figures.roughly(at - now)}" if (at := job["restored_at"]) else "suspended"
    if job["state"] != "queued":
        return str(job["state"])
    return f"in {figures.wait(now, job['start_at'], job['start_low_at'], job['start_high_at'])}"


def _end(job: PlannedJob, now: float) -> str:
    if job["end_at"] is None:
        return "never"
    end = f"in {figures.roughly(job['end_at'] - now)}"
    return f"{end}, after a checkpoint" if job["preempted_at"] else end


def _work_left(job: PlannedJob) -> str:
    """Give the time that the job's end in the plan rests on."""
    if job["end_at"] is None:
        return "a service"
    work = job["work_left"]
    return figures.estimate(work | {"seconds": job.get("typical_work_s", work["seconds"])})


def _print_waits(jobs: list[PlannedJob]) -> None:
    """Print what the jobs wait for now, one line for each reason."""
    by_reason: dict[str, list[JobId]] = {}
    for job in (job for job in jobs if job["reason"]):
        by_reason.setdefault(job["reason"] or "", []).append(job["id"])
    for reason, ids in list(by_reason.items())[:MAX_REASONS]:
        output.say(f"Job{'s' if len(ids) > 1 else ''} {ranges_text(ids)}: {reason}")
    if len(by_reason) > MAX_REASONS:
        output.say("`gpuco why ID` shows what the others wait for.")


def _place_of_card(index: int | str) -> tuple[str, int]:
    node, _, number = str(index).rpartition(":")
    return node, int(number)


def _print_lanes(jobs: list[PlannedJob], now: float) -> None:
    """Print a line for each card, and further lines where jobs share it."""
    cards = sorted({index for job in jobs for index in job["gpus"]}, key=_place_of_card)
    margin = max([MARGIN, *(len(f"GPU {index} ") for index in cards)])
    columns, span_s = (
        min(output.width(), 120) - margin,
        max(1.0, *((job["end_at"] or job["start_at"] + 60) - now for job in jobs)),
    )
    for index in cards:
        lines: list[str] = []
        for job in (job for job in jobs if index in job["gpus"]):
            times = (
                (job["is_suspended"] and job["restored_at"]) or job["start_at"],
                job["preempted_at"] or job["end_at"] or now + span_s,
            )
            first, last = (round(max(0.0, at - now) / span_s * columns) for at in times)
            bar = (
                f"|{job['id']}".ljust(last - first, "=")
                if last - first > len(str(job["id"]))
                else "|".ljust(last - first, "=")
            )
            if all(len(line) > first for line in lines):
                lines.append("")
            at = next(at for at, line in enumerate(lines) if len(line) <= first)
            lines[at] = lines[at].ljust(first) + bar[: last - first]
        for at, line in enumerate(lines):
            print(f"{'' if at else f'GPU {index}':{margin}}{line}")
    is_endless = all(job["end_at"] is None and job["state"] != "queued" for job in jobs)
    print(f"{'':{margin}}now{'no end' if is_endless else f'in {figures.roughly(span_s)}':>{columns - 3}}\n")
