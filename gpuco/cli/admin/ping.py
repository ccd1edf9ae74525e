"""Exit 0 if an agent answers. It never starts one."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.reconnect import await_agent
from gpuco.client.values import seconds
from gpuco.common.paths import Home
from gpuco.common.units import counted

EXAMPLES = """
gpuco ping
gpuco agent --backend mock & gpuco ping --wait 10
"""


def configure(parser: Parser) -> None:
    parser.add_argument("--wait", type=seconds, default=0.0, metavar="SECONDS", help="keep trying for this long")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    agent = await_agent(Home(), options.wait)
    if options.json:
        output.print_json(agent)
    else:
        cards = f"{counted(agent['gpus'], 'GPU')} on {agent['backend']}"
        output.say(f"Agent {agent['pid']} (gpuco {agent['version']}) answers: {cards}, policy {agent['policy']}.")
        output.say(*filter(None, [agent["problem"]]))
