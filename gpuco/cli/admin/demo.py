"""Watch the real agent work through some jobs on simulated cards, and compare it with a first-in, first-out queue.

It takes about half a minute, needs no GPU, and leaves nothing behind.
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuco.cli import output
from gpuco.cli.admin.demo_json import Demo, DemoResult
from gpuco.cli.admin.demo_node import CARDS, HANGING_SCRIPT, SPEED, WORK, DemoNode
from gpuco.cli.admin.demo_story import Story
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.common.errors import InputError

EXAMPLES = """
gpuco demo
gpuco demo --top
gpuco demo --policy throughput --json
"""
POLL_S = 0.2
AFTERWARDS = (("status",), ("results", WORK[0].group, "--columns", "val_loss"))
METRICS = {
    "mean_completion_s": ("mean time from submission to result", " s"),
    "makespan_s": ("time until all were done", " s"),
    "mean_run_s": ("mean run time", " s"),
    "throttled_s": ("GPU time throttled by heat", " s"),
    "energy_wh": ("energy of the jobs", " Wh"),
}


def configure(parser: Parser) -> None:
    parser.add_argument("--policy", choices=("balanced", "throughput"), default="balanced", help="to compare with fifo")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--top", action="store_true", help="watch it in `gpuco top`")
    form.add_argument("--plain", action="store_true", help="print every decision, and not only the main ones")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))  # so that the clean-up runs
    if options.top and not (sys.stdin.isatty() and output.is_terminal() and not options.json):
        raise InputError("--top needs a terminal, and does not go with --json. Drop it.")
    if not options.json:
        _introduce()
    with tempfile.TemporaryDirectory(prefix="gpuco-demo-") as folder, contextlib.ExitStack() as running:
        nodes = {
            policy: running.enter_context(DemoNode(Path(folder, policy), policy)) for policy in (options.policy, "fifo")
        }
        for node in nodes.values():
            node.submit_work()
        (shown := nodes[options.policy]).submit_hanging_job()
        if not options.top:
            _watch(list(nodes.values()), None if options.json else Story(shown, has_every_decision=options.plain))
        elif not _watch_in_top(shown, list(nodes.values())):
            output.say("The demo was stopped before all its jobs were done, so there is nothing to compare.")
            return 0
        for words in () if options.json else AFTERWARDS:
            output.say("", f"$ gpuco {' '.join(words)}", *shown.output_of(*words).splitlines())
        results = {policy: node.results() for policy, node in nodes.items()}
    if options.json:
        demo: Demo = {"simulated": True, "results": results}
        output.print_json(demo)
    else:
        _compare(results, options.policy)
    return 0 if all(result["done"] == result["jobs"] for result in results.values()) else 1


def _introduce() -> None:
    output.say(
        f"The agent and the jobs are real. The {CARDS} cards are simulated, and time runs {SPEED} times as fast."
    )
    output.say("You submit these, and tell gpuco nothing about them:")
    output.say(*(f"  {sweep.script:<12} {sweep.description}" for sweep in WORK))
    output.say(f"  {HANGING_SCRIPT:<12} one job that will hang", "")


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
    return not any(node.is_working() for node in nodes)


def _watch(nodes: list[DemoNode], story: Story | None) -> None:
    is_working = True
    while is_working:
        time.sleep(POLL_S)
        is_working = any(node.is_working() for node in nodes)
        for line in story.new_lines() if story else ():
            output.say(*line.splitlines())
        sys.stdout.flush()


def _compare(results: dict[str, DemoResult], policy: str) -> None:
    ours: Mapping[str, Any] = results[policy]
    fifo: Mapping[str, Any] = results["fifo"]
    rows = [("jobs done", f"{ours['done']} of {ours['jobs']}", f"{fifo['done']} of {fifo['jobs']}", "")]
    for key, (label, unit) in METRICS.items():
        digits = 1 if unit == " Wh" else 0
        change = f"{ours[key] / fifo[key] - 1:+.0%}" if fifo[key] else ""
        rows.append((label, f"{ours[key]:.{digits}f}{unit}", f"{fifo[key]:.{digits}f}{unit}", change))
    output.say("")
    print_table(
        ("measure", policy, "fifo", "change"),
        rows,
        title="Against a first-in, first-out queue, as measured in this run on simulated cards",
    )
