"""Let drained cards take jobs again, or cards that gpuco quarantined after a fault.

With no card named, it ends the whole node's drain, and cards that were out by themselves stay out. If there is no
such drain, it brings back every card. A trial of suspension that has failed is also made again.
"""

from __future__ import annotations

import argparse

from gpuco.cli.admin import drain
from gpuco.cli.mistakes import RETRY_NOT_RESUME
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.lab_nodes import queue_of
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests
from gpuco.protocol.reasons import CARD_PROBLEMS

EXAMPLES = """
gpuco resume 0
gpuco resume
"""


def configure(parser: Parser) -> None:
    drain.add_cards(parser)
    parser.add_argument(
        "--reset-cooling",
        action="store_true",
        help="also dismiss cooling alerts, and learn the usual temperatures anew",
    )


def run(options: argparse.Namespace) -> None:
    node = queue_of(Home(), options.node)
    named = {index for group in options.cards for index in group}
    cards = [card for card in call(node, requests.GPUS) if card["index"] in named] if named else []
    drain.run(options, on=False)
    if cards and not options.reset_cooling and not any(card["reason_code"] in CARD_PROBLEMS for card in cards):
        print_notice(RETRY_NOT_RESUME)  # the number was likely a job's
