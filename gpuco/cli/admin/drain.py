"""Start no new job on these cards, or on the whole node, until `gpuco resume`. Running jobs may finish.

Cards stay drained when the agent restarts.
"""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.values import indices
from gpuco.common.paths import Home
from gpuco.common.units import ranges_text
from gpuco.protocol import requests

EXAMPLES = """
gpuco drain 0 2-3
gpuco drain
"""


def configure(parser: Parser) -> None:
    parser.add_argument("cards", metavar="GPU", type=indices, nargs="*", help="indices (default: the whole node)")
    parser.add_json()


def run(options: argparse.Namespace, on: bool = True) -> None:
    state = call(Home(), requests.DRAIN, indices=[index for group in options.cards for index in group], on=on)
    if options.json:
        output.print_json(state)
    elif state["whole_node"] or state["gpus"]:
        running = f" Still running there: job {ranges_text(state['running'])}." if state["running"] else ""
        drained = "the whole node" if state["whole_node"] else f"GPU {ranges_text(state['gpus'])}"
        output.say(f"Drained: {drained}.{running}")
    else:
        output.say("Nothing is drained: every GPU takes jobs.")
