"""Report what a job or a period came to: failures, warnings, GPU time wasted, best runs and curves.

The cards' heat and power follow, from the agent's own telemetry, with jobs and cooldowns marked.
"""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.client.selectors import route_with_selectors
from gpuco.client.values import positive, positive_duration_s
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.units import duration_text
from gpuco.protocol import requests

EXAMPLES = """
gpuco report @
gpuco report --since 7d --html week.html
"""
DEFAULT_SINCE_S = 86400.0


def configure(parser: Parser) -> None:
    parser.add_job(otherwise="without one, a period")
    parser.add_argument(
        "--since", type=positive_duration_s, metavar="DURATION", help="all jobs and cards, this far back (default: 1d)"
    )
    parser.add_argument("--power-limit", type=positive(float, 10_000), metavar="W", help="for cards that report none")
    parser.add_report_options()


def run(options: argparse.Namespace) -> None:
    if options.job and options.since:
        raise InputError("Give either a job or --since.")
    output.refuse_to_overwrite((options.html, options.png), ())
    home, reference = route_with_selectors(Home(), options.job) if options.job else (Home(), None)
    last_s = options.since or DEFAULT_SINCE_S
    job = call(home, requests.SHOW, job=reference) if options.job else None
    subject = f"job {job['id']} ({job['name']})" if job else f"the last {duration_text(last_s)}"
    if job and not job["attempts"]:
        raise GpucoError(f"Job {job['id']} has not run, so there is nothing to report. Try `gpuco why {job['id']}`.")
    from gpuco.cli.analysis.findings import present
    from gpuco.cli.analysis.outcomes.job import outcomes_of_job
    from gpuco.cli.analysis.outcomes.period import outcomes_of_period
    from gpuco.recordings.analysis import AnalysisOptions, analyse
    from gpuco.recordings.telemetry import from_telemetry

    agent = call(home, requests.PING)
    outcomes = outcomes_of_job(home, job) if job else outcomes_of_period(home, last_s, agent["now"], agent["user"])
    if job:
        has_cards = job["attempts"][-1]["gpus"] and not job.get("parts")
        cards = call(home, requests.TELEMETRY, job=reference_to(job)) if has_cards else []
    else:
        cards = call(home, requests.TELEMETRY, last_s=last_s)
    if not cards and (options.png or not outcomes):
        remedy = "--png draws the cards, so use --html" if outcomes else "Try a longer --since"
        raise GpucoError(f"The agent has no readings for {subject}. {remedy}.")
    analyses = []
    if cards:
        recording = from_telemetry(subject, cards)
        if agent["backend"] in ("mock", "replay"):
            recording.warnings.append(
                f"The agent's backend is {agent['backend']}, so these readings are not from live cards."
            )
        analyses = analyse(recording, AnalysisOptions(options.power_limit))
    present(analyses, f"GPU report: {subject}", options, outcomes)
