"""List the cards: their readings, and what each is doing or waiting for."""

from __future__ import annotations

import argparse
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.display import figures

EXAMPLES = """
gpuco gpus
gpuco gpus --json | jq '.[].temperature_c'
"""


def configure(parser: Parser) -> None:
    parser.add_cluster("of all its nodes")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    cards = call(Home().cluster() if options.cluster else Home(), "gpus")
    if options.json:
        output.print_json(cards)
        return
    cards = [card | {"index": f"{card['node']}:{card['index']}"} for card in cards] if options.cluster else cards
    headers = ("gpu", "state", "temp", "power", "clock", "busy", "free", "detail")
    output.print_table(headers, [_row(card) for card in cards], wrapping=("detail",))
    models: dict[str, list[int]] = {}
    for card in cards:
        models.setdefault(card["name"], []).append(card["index"])
    output.say("", *(f"GPU {figures.listed(indices)}: {name}" for name, indices in models.items()))


def _row(card: dict[str, Any]) -> tuple[object, ...]:
    return (
        card["index"],
        card["state"],
        figures.quantity(card["temperature_c"], " °C"),
        figures.quantity(card["power_w"], " W"),
        figures.quantity(card["sm_clock_mhz"], " MHz"),
        figures.quantity(card["utilization_pct"], "%"),
        figures.memory(card["free_mib"]),
        card["reason"] + ("; throttled by heat" if card["throttled"] else ""),
    )
