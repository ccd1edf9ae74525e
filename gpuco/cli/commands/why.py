"""Tell why a job waits, or why it ran where and when it did. Without an id, list the latest decisions."""

from __future__ import annotations

import argparse
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.story import story_line
from gpuco.client.connection import call
from gpuco.client.paths import Home
from gpuco.model.units import counted

EXAMPLES = """
gpuco why 42
gpuco why @ --json
gpuco why
"""
LATEST = 40


def configure(parser: Parser) -> None:
    parser.add_argument("job", metavar="ID", nargs="?", help="a job's id, or @ for your last job")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    answer = call(Home(), "why", job=options.job) if options.job else call(Home(), "decisions", most=LATEST)
    if options.json:
        output.print_json(answer)
    elif options.job:
        output.say(_headline(answer), *(f"  GPU {card['index']}  {card['text']}" for card in answer["gpus"]))
        _tell(answer["decisions"], with_subject=False)
        if answer["work_left"]:
            output.say(f"  Work left, alone on a card: {output.estimate(answer['work_left'])}")
    elif answer:
        _tell(answer, with_subject=True)
    else:
        output.say("Nothing has been decided yet.")


def _headline(answer: dict[str, Any]) -> str:
    known_class = "" if answer["class"] == "unknown" else f", {answer['class']}"
    subject = f"Job {answer['id']} ({answer['name']}{known_class})"
    if answer["state"] == "queued":
        cards_tell_all = any(card["code"] != "free" for card in answer["gpus"])
        ahead = f"behind {counted(answer['jobs_ahead'], 'job')}" if answer["jobs_ahead"] else "first in line"
        if answer["expected_start_at"]:
            ahead += f", expected to start in about {output.roughly(answer['expected_start_at'] - answer['now'])}"
        return f"{subject} is waiting, {ahead}" + ("." if cards_tell_all else f": {answer['reason'].rstrip('.')}.")
    if answer["state"] == "paused":
        return f"{subject} is {answer['reason']}."
    verb = {"running": "is running", "done": "is done", "failed": "failed", "cancelled": "was cancelled"}
    return f"{subject} {verb[answer['state']]}."


def _tell(decisions: list[dict[str, Any]], with_subject: bool) -> None:
    for decision in decisions:
        output.say(story_line(decision, f"  {output.moment(decision['at'], '%b %d %H:%M:%S')}", with_subject))
