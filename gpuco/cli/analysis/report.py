"""Analyse the agent's own telemetry, as `analyze` does a log, with jobs and cooldowns marked."""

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
    parser.add_argument(
        "job", metavar="JOB", nargs="?", help="report on this job's cards while it ran; @ is your last job"
    )
    parser.add_argument(
        "--since", type=positive_duration_s, metavar="DURATION", help="all cards, this far back (default: 1d)"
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
    cards = (
        call(home, requests.TELEMETRY, job=reference_to(job)) if job else call(home, requests.TELEMETRY, last_s=last_s)
    )
    subject = f"job {job['id']} ({job['name']})" if job else f"the last {duration_text(last_s)}"
    if not cards:
        raise GpucoError(f"The agent has no readings for {subject}. Try a longer --since.")
    from gpuco.cli.analysis.findings import present
    from gpuco.recordings.analysis import AnalysisOptions, analyse
    from gpuco.recordings.telemetry import from_telemetry

    recording = from_telemetry(subject, cards)
    if (backend := call(home, requests.PING)["backend"]) in ("mock", "replay"):
        recording.warnings.append(f"The agent's backend is {backend}, so these readings are not from live cards.")
    present(analyse(recording, AnalysisOptions(options.power_limit)), f"GPU report: {subject}", options)
