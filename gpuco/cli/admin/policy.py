"""Show the policies, or switch the running agent to one. To keep the choice, set `policy` in config.toml."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco policy
gpuco policy cool
"""


def configure(parser: Parser) -> None:
    parser.add_argument("policy", metavar="NAME", nargs="?", help="switch to this one")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    answer = call(Home(), requests.POLICY, name=options.policy)
    if options.json:
        output.print_json(answer)
    elif options.policy:
        output.say(f"The policy is now {answer['policy']}, until the agent reads its config again.")
    else:
        rows = [(name, "active" if name == answer["policy"] else "", aim) for name, aim in answer["policies"].items()]
        print_table(("policy", "", "aim"), rows, ("aim",))
