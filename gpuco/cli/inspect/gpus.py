"""List the cards: their readings, and what each is doing or waiting for."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.client.lab_nodes import of_lab_or_node
from gpuco.common.errors import NoAgentError
from gpuco.common.paths import Home
from gpuco.display import figures
from gpuco.display.outside import outside_name
from gpuco.display.reservations import describe
from gpuco.protocol import requests
from gpuco.protocol.node_labels import labelled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.cards import CardIndex, CardView
    from gpuco.protocol.replies.jobs import ReservationView
    from gpuco.protocol.replies.node import ServerView

EXAMPLES = """
gpuco gpus
gpuco gpus --json | jq '.[].temperature_c'
"""


def configure(parser: Parser) -> None:
    parser.add_cluster("of all its nodes")
    parser.add_json(items="cards.CardView")


def run(options: argparse.Namespace) -> None:
    cards = of_lab_or_node(Home(), _cards_of, options.cluster)
    if options.json:
        output.print_json(cards, options.fields)
        return
    is_of_nodes = options.cluster or any("node" in card for card in cards)
    cards = [_with_its_node(card) if "node" in card else card for card in cards]
    headers = ("gpu", "state", "temp", "power", "clock", "busy", "free", "detail")
    print_table(headers, [_row(card) for card in cards], wrapping=("detail",), optional=("clock", "power"))
    models: dict[str, list[CardIndex]] = {}
    for card in cards:
        models.setdefault(card["name"], []).append(card["index"])
    output.say("", *(f"GPU {figures.listed(indices)}: {name}" for name, indices in models.items()))
    output.say(*(f"GPU {card['index']}: {alert['text']}." for card in cards for alert in card["alerts"]))
    output.say(*{describe(view): None for card in cards if (view := card["reservation"])})
    if is_of_nodes:
        return
    agent = call(Home(), requests.PING)
    for server in agent["servers"]:
        output.say(f"The server {server['name']} {server['text']}.", *_how_to_get_back(server, cards))
    output.say(*(f"{text}." for text in agent["gone_cards"]))
    if budget_w := agent["budget_w"]:
        output.say(agent["budget_problem"] or _budget_line(cards, budget_w))


def _how_to_get_back(server: ServerView, views: list[CardView]) -> list[str]:
    if server["state"] != "lent":
        return []
    cards = " ".join(map(str, server["gpus"]))
    undrained = " ".join(
        str(each["index"]) for each in views if each["index"] in server["gpus"] and not each["drained"]
    )
    drain = f"run `gpuco drain {undrained}`. Then " if undrained else ""
    return [
        f"  To give it the card back now, {drain}cancel the jobs there, or wait for them.",
        f"  Later, `gpuco resume {cards}` lets jobs use the card.",
        "  `gpuco retry --same-code ID` queues a cancelled job again, with the code that it had.",
    ]


def _budget_line(cards: list[CardView], budget_w: float) -> str:
    if unread := [card["index"] for card in cards if card["power_w"] is None]:
        return f"The budget is {budget_w:g} W. The draw of GPU {figures.listed(unread)} cannot be read."
    return f"Together they draw {sum(card['power_w'] or 0.0 for card in cards):.0f} W, of a budget of {budget_w:g} W."


def _with_its_node(card: CardView) -> CardView:
    reservation: ReservationView | None = labelled(card["reservation"], card["node"])
    return card | {"index": f"{card['node']}:{card['index']}", "reservation": reservation}


def _cards_of(home: Home) -> list[CardView]:
    if home.is_cluster:
        return call(home, requests.GPUS)
    try:
        return call(home, requests.GPUS)
    except NoAgentError as error:
        from gpuco.cli.gone_cards import look_for_gone

        if gone := look_for_gone(home):
            raise NoAgentError(" ".join((str(error), *gone))) from None
        raise


def _row(card: CardView) -> tuple[object, ...]:
    return (
        card["index"],
        card["state"],
        figures.quantity(card["temperature_c"], " °C"),
        figures.quantity(card["power_w"], " W"),
        figures.quantity(card["sm_clock_mhz"], " MHz"),
        figures.quantity(card["utilization_pct"], "%"),
        figures.memory(card["free_mib"]),
        card["reason"]
        + "".join(f"; outside: {outside_name(each)}" for each in card["outside"][:3])
        + ("; throttled by heat" if card["throttled"] else "")
        + _limit_text(card),
    )


def _limit_text(card: CardView) -> str:
    if not (limit_w := card["lowered_limit_w"]):
        return ""
    return f"; {'clock locked, aiming at' if card['is_limited_by_clock'] else 'limited to'} {limit_w:.0f} W"
