"""Start no new job on these cards, or on the whole node, until `gpuco resume`. Running jobs may finish.

Cards stay drained when the agent restarts. A card cannot be reset while any program watches it, so
--release-driver has the agent let go of the driver too.
"""

from __future__ import annotations

import argparse
import time
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.lab_nodes import ids_on, queue_of
from gpuco.client.values import indices
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import ranges_text
from gpuco.display.reservations import describe
from gpuco.protocol import requests

RELEASE_TIMEOUT_S, POLL_S = 30.0, 0.05
EXAMPLES = """
gpuco drain 0 2-3
gpuco drain --node ws2 --reason 'a new driver, until noon'
gpuco drain --release-driver && sudo nvidia-smi --gpu-reset -i 2 && gpuco resume && gpuco resume 2
"""


def configure(parser: Parser) -> None:
    add_cards(parser)
    parser.add_argument("--reason", metavar="TEXT", help="why; users see it")
    parser.add_argument("--release-driver", action="store_true", help="also stop reading the cards, until `resume`")


def add_cards(parser: Parser) -> None:
    parser.add_argument("cards", metavar="GPU", type=indices, nargs="*", help="indices (default: the whole node)")
    parser.add_argument("--node", metavar="NAME", help="in a lab: on that node (default: this one)")
    parser.add_json()


def run(options: argparse.Namespace, on: bool = True) -> None:
    release = {"releases_driver": True} if on and options.release_driver else {}
    if release and options.cards:
        raise InputError("The driver is released for all cards at once, which drains the whole node. Name no GPU.")
    arguments: dict[str, Any] = {"indices": [index for group in options.cards for index in group], "on": on}
    arguments |= {"reason": options.reason} if on else {"resets_cooling": options.reset_cooling}
    node = queue_of(Home(), options.node)
    state = call(node, requests.DRAIN, **arguments, **release)
    if release:
        _await_release(node)
    if on:
        _mention_reservations(node, arguments["indices"])
    if options.json:
        output.print_json(state)
        return
    if resumed := state.get("resumed"):
        output.say(f"Resumed: GPU {ranges_text(resumed)}.")
    if state["whole_node"] or state["gpus"]:
        running = f" Still running there: job {ranges_text(ids)}." if (ids := ids_on(node, state["running"])) else ""
        drained = "the whole node" if state["whole_node"] else f"GPU {ranges_text(state['gpus'])}"
        released = " The agent has let go of the driver." if release else ""
        output.say(f"{'Drained' if on else 'Still drained'}: {drained}.{running}{released}")
    if state["retries_suspension"]:
        output.say("Suspension will be tried again, before the next job with --suspendable starts.")
    if quarantined := state["quarantined"]:
        output.say(f"{'Quarantined' if on else 'Still quarantined'} after a fault: GPU {ranges_text(quarantined)}.")
    if not on and (still_out := sorted({*state["gpus"], *quarantined})):
        words = [*map(str, still_out), *(["--node", options.node] if options.node else [])]
        output.say(f"`gpuco resume {' '.join(words)}` lets that take jobs again.")
    elif not (state["whole_node"] or state["gpus"] or quarantined):
        output.say("Nothing is drained: every GPU takes jobs.")


def _mention_reservations(node: Home, drained: list[int]) -> None:
    """Name the reservations of users and groups on these cards. No cards means the whole node."""
    for view in call(node, requests.RESERVATIONS):
        if (view["user"] or view["group"]) and (not drained or set(drained) & set(view["gpus"])):
            print_notice(f"a drained card takes no job, even for the holder of its reservation. {describe(view)}")


def _await_release(node: Home) -> None:
    deadline = time.monotonic() + RELEASE_TIMEOUT_S
    while not call(node, requests.PING)["has_let_go_of_driver"]:
        if time.monotonic() > deadline:
            raise GpucoError("A call to the driver hangs, so the agent cannot let go of it. Use `gpuco agent --stop`.")
        time.sleep(POLL_S)
