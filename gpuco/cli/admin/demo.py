"""Run a mixed workload through the real agent on simulated cards, and show each decision as it is made.

On a terminal it opens `gpuco top`. A second agent runs the same work under `fifo`, for comparison. It takes
about half a minute, needs no GPU, and leaves nothing behind.
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpuco.cli import output
from gpuco.cli.admin.demo_node import CARDS, SPEED, WORK, DemoNode
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.display.story import OBVIOUS_CODES, story_line
from gpuco.protocol import requests

EXAMPLES = """
gpuco demo
gpuco demo --policy throughput --json
"""
POLL_S = 0.1
METRICS = {
    "mean_completion_s": ("mean time from submission to result", " s"),
    "makespan_s": ("time until all were done", " s"),
    "mean_run_s": ("mean run time", " s"),
    "throttled_s": ("GPU time throttled by heat", " s"),
    "energy_wh": ("energy of the jobs", " Wh"),
}


def configure(parser: Parser) -> None:
    parser.add_argument("--policy", choices=("balanced", "throughput"), default="balanced", help="to compare with fifo")
    parser.add_argument("--plain", action="store_true", help="print the decisions, even on a terminal")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))  # so that the clean-up runs
    if not options.json:
        output.say(f"Simulated: {CARDS} mock Titan V cards, at {SPEED} times real speed. The agent and jobs are real.")
        output.say("The work, submitted in this order with no hints for the scheduler:")
        output.say(*(f"  {sweep.count} × {sweep.script:<12} {sweep.description}" for sweep in WORK), "")
    with tempfile.TemporaryDirectory(prefix="gpuco-demo-") as folder, contextlib.ExitStack() as running:
        nodes = {
            policy: running.enter_context(DemoNode(Path(folder, policy), policy)) for policy in (options.policy, "fifo")
        }
        for node in nodes.values():
            node.submit_work()
        if not (sys.stdin.isatty() and output.is_terminal()) or options.json or options.plain:
            _watch(nodes[options.policy], list(nodes.values()), quiet=options.json)
        elif not _watch_in_top(nodes[options.policy], list(nodes.values())):
            output.say("The demo was stopped before all its jobs were done, so there is nothing to compare.")
            return 0
        results = {policy: node.results() for policy, node in nodes.items()}
    if options.json:
        output.print_json({"simulated": True, "results": results})
    else:
        _compare(results, options.policy)
    return 0 if all(result["done"] == result["jobs"] for result in results.values()) else 1


def _watch_in_top(shown: DemoNode, nodes: list[DemoNode]) -> bool:
    """Show `top` until the user quits. Return whether all jobs are done."""
    from gpuco.tui.app import Top
    from gpuco.tui.sources.live import LiveSource

    app = Top(LiveSource(shown.home, interval_s=0.25))

    def update_hint() -> None:
        is_working = any(node.is_working() for node in nodes)
        app.dashboard.status.hint = "" if is_working else "Done: press q"

    app.call_later(app.set_interval, 1.0, update_hint)
    app.run()
    return all(job["state"] == "done" for node in nodes for job in call(node.home, requests.QUEUE, ended_too=True))


def _watch(shown: DemoNode, nodes: list[DemoNode], quiet: bool) -> None:
    last_id, working = 0, True
    while working:
        time.sleep(POLL_S)
        working = any(node.is_working() for node in nodes)
        for decision in [] if quiet else call(shown.home, requests.DECISIONS, after=last_id):
            last_id = decision["id"]
            if decision["topic"] in ("start", "end"):
                job = call(shown.home, requests.SHOW, job=str(decision["job"]))
                learned = f", classified as {job['class']}" if decision["topic"] == "end" else ""
                decision["text"] = f"({job['name']}) {decision['text']}{learned}"
            if decision["code"] not in OBVIOUS_CODES:
                minutes, seconds = divmod(round(decision["at"] - shown.began_at), 60)
                output.say(story_line(decision, f"{minutes:2}:{seconds:02}", with_subject=True))
        sys.stdout.flush()


def _compare(results: dict[str, dict[str, Any]], policy: str) -> None:
    ours, fifo = results[policy], results["fifo"]
    rows = [("jobs done", f"{ours['done']} of {ours['jobs']}", f"{fifo['done']} of {fifo['jobs']}", "")]
    for key, (label, unit) in METRICS.items():
        digits = 1 if unit == " Wh" else 0
        change = f"{ours[key] / fifo[key] - 1:+.0%}" if fifo[key] else ""
        rows.append((label, f"{ours[key]:.{digits}f}{unit}", f"{fifo[key]:.{digits}f}{unit}", change))
    output.say("")
    print_table(("measure", policy, "fifo", "change"), rows, title="Measured in this run, on simulated cards")
