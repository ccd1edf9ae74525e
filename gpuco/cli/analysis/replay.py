"""Drive the scheduler from an nvidia-smi log, and list when it would have cooled or held a hot job, and why.

A hot job is assumed to be waiting whenever a busy period ends. A recorded card does not react to decisions,
so this shows what a policy would have decided, and not what it would have gained.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from gpuco.cli import output
from gpuco.cli.log_options import add_log_options, analyse_timed_log
from gpuco.cli.parser import Parser
from gpuco.common.paths import Home
from gpuco.common.units import counted, duration_text, offset_text
from gpuco.settings.catalog import Catalog

if TYPE_CHECKING:
    from gpuco.cli.analysis.replay_json import Replay

EXAMPLES = """
gpuco replay gpu.csv
gpuco replay gpu.csv --policy benchmark --json
"""
CAVEAT = "A recorded card does not react to decisions: its temperatures and jobs stay as they were logged."


def configure(parser: Parser) -> None:
    parser.add_argument("log", metavar="LOG", help="a log, or - for standard input")
    parser.add_argument(
        "--policy", metavar="NAME", help="a name from `gpuco profiles`, or a file (default: the config's)"
    )
    add_log_options(parser)
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    from gpuco.recordings.replay import replay
    from gpuco.recordings.report.summary import warnings_of

    catalog = Catalog(Home())
    policy = catalog.policy(options.policy or catalog.config().policy)
    cards = analyse_timed_log(options.log, options)
    events_by_gpu = {card.trace.index: replay(card, policy) for card in cards}
    if options.json:
        decisions = [event for events in events_by_gpu.values() for event in events]
        result: Replay = {"policy": policy.name, "decisions": decisions, "warnings": [CAVEAT, *warnings_of(cards)]}
        output.print_json(result)
        return
    output.say(f"Under {policy.name}, with a hot job waiting whenever a busy period ends.", CAVEAT)
    for index, events in events_by_gpu.items():
        holds = sum(event.code == "held" for event in events)
        held = f"{counted(holds, 'hold')}, {duration_text(sum(event.held_s for event in events))} within the log"
        output.heading(
            f"GPU {index}: {held if holds else 'no job would have been held' if events else 'no busy period was found'}"
        )
        output.say(*(f"  {offset_text(event.at_s):>8}  {event.text}" for event in events))
    output.notes(warnings_of(cards))
