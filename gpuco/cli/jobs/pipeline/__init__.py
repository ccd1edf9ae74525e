"""Run a graph of steps from a TOML file, check it, or draw it with its state.

Each step runs in the file's folder once those that it needs have succeeded, and the critical path goes first.
`run` waits for the end; Ctrl-C leaves the jobs alone. docs/reference/formats.md has the format.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from gpuco.cli import output
from gpuco.cli.jobs import wait
from gpuco.cli.jobs.pipeline import runs
from gpuco.cli.jobs.pipeline.file import Pipeline, read_pipeline
from gpuco.cli.jobs.pipeline.pipeline_json import PipelineCheck, PipelineView, QueuedPipeline, StepView
from gpuco.cli.jobs.submit.notices import print_notices
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client import standard_input
from gpuco.client.connection import call
from gpuco.client.queue_choice import choose_queue
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.capture import is_kept
from gpuco.client.snapshot.several import Snapshots
from gpuco.client.waiting import wait_in_queues
from gpuco.common.paths import Home
from gpuco.common.units import counted, tally_text
from gpuco.display import graph
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import GroupState
from gpuco.protocol.rows import has_succeeded

EXAMPLES = """
gpuco pipeline check train.toml
gpuco pipeline run train.toml --cluster
gpuco pipeline show train.toml
gpuco pipeline run --resume train.toml
"""


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("action", choices=("run", "check", "show", "cancel"))
    add("file", metavar="FILE", type=Path, help="the pipeline's TOML file")
    add("--resume", action="store_true", help="repeat only what failed or has changed, and what comes after that")
    add("--no-wait", action="store_true", help="print the ids, and return")
    parser.add_cluster("across the cluster's nodes")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    pipeline, home = read_pipeline(options.file), Home()
    in_cluster = options.cluster or pipeline.has_pinned_steps
    if options.action == "check":
        jobs = sum(len(step["jobs"]) for step in pipeline.request(in_cluster)["steps"])
        if options.json:
            checked: PipelineCheck = {"steps": len(pipeline.steps), "jobs": jobs}
            output.print_json(checked)
        else:
            output.say(f"The file is valid: {counted(len(pipeline.steps), 'step')}, {counted(jobs, 'job')}.")
        return 0
    is_fresh = options.action == "run" and not options.resume
    if in_cluster or is_fresh:
        has_service = any(step.options.get("service") for step in pipeline.steps.values())
        queue = choose_queue(home, {"cluster": in_cluster, "service": has_service})
    else:
        queue = runs.where_it_ran(home, pipeline)
    if options.action == "run":
        return _run(home, queue, pipeline, options)
    if options.action == "cancel":
        states = runs.own_states(queue, pipeline)
        if groups := [group for group, state in states.items() if not state["job"]["removed"] or runs.is_open(state)]:
            call(queue, requests.CANCEL, jobs=groups)
    _show(queue, pipeline, options.json)
    return 0


def _run(home: Home, queue: Home, pipeline: Pipeline, options: argparse.Namespace) -> int:
    groups = list(map(pipeline.group_of, pipeline.steps))
    with Snapshots(queue) as snapshots:
        request = pipeline.request(
            queue.is_cluster, snapshots.take, may_run_here=queue.is_lab and not queue.is_asked_for
        )
        if stdin := standard_input.capture(sum(len(step["jobs"]) for step in request["steps"]), str(options.file)):
            request["context"]["stdin"] = stdin
        runs.check_no_conflicting_run(home, queue, pipeline)
        reply = call_or_start(queue, requests.PIPELINE, request | {"resume": options.resume}, None, is_kept)
    print_notices(reply)
    runs.note_run(home, pipeline, queue.is_cluster)
    queued = f"{counted(len(reply['ids']), 'job')} for {len(reply['steps'])} of {counted(len(groups), 'step')}"
    print(f"gpuco: queued {queued}.", file=sys.stderr)
    if options.no_wait:
        new: QueuedPipeline = {"ids": reply["ids"]}
        output.print_json(new) if options.json else output.say(*map(str, reply["ids"]))
        return 0
    waited = wait_in_queues([(queue, groups)], unsuccessful_only=True)
    unsuccessful = [job for job in waited.jobs if not has_succeeded(job)]
    _show(queue, pipeline, options.json)
    wait.print_failures(waited, [job for job in unsuccessful if job["state"] != "cancelled"])
    wait.print_warnings(waited.jobs)
    return 1 if unsuccessful else 0


def _show(home: Home, pipeline: Pipeline, as_json: bool) -> None:
    states = runs.own_states(home, pipeline)
    steps = [_step_view(pipeline, name, states.get(pipeline.group_of(name))) for name in pipeline.steps]
    if as_json:
        view: PipelineView = {"name": pipeline.name, "steps": steps}
        output.print_json(view)
        return
    drawing = graph.draw({name: step.needs for name, step in pipeline.steps.items()})
    rows = [
        (row, s["name"], s["state"], s["id"], *[s["node"]] * home.is_cluster, _few(s["needs"]), s["detail"])
        for row, s in zip(drawing, steps, strict=True)
    ]
    print_table(("", "step", "state", "job", *["node"] * home.is_cluster, "needs", "detail"), rows, ("needs", "detail"))


def _step_view(pipeline: Pipeline, name: str, found: GroupState | None) -> StepView:
    view: StepView = {
        "name": name,
        "group": pipeline.group_of(name),
        "needs": pipeline.steps[name].needs,
        "state": "not run",
        "id": None,
        "node": None,
        "counts": {},
        "detail": "",
    }
    if not found:
        return view
    job, is_sweep = found["job"], sum(found["counts"].values()) > 1
    detail = tally_text(found["tally"]) if is_sweep else "" if job["state"] == "done" else job["reason"]
    return view | {
        "state": job["state"],
        "id": job["id"],
        "node": job["node"],
        "counts": found["counts"],
        "detail": detail,
    }


def _few(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
