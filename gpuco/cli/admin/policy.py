"""Show the policies, or switch the running agent to one. `policy` in config.toml makes that last."""

from __future__ import annotations

import argparse

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.common.paths import Home

EXAMPLES = """
gpuco policy
gpuco policy cool
"""


def configure(parser: Parser) -> None:
    parser.add_argument("policy", metavar="NAME", nargs="?", help="switch to this one")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    answer = call(Home(), "policy", name=options.policy)
    if options.json:
        output.print_json(answer)
    elif options.policy:
        output.say(f"The policy is now {answer['policy']}, until the agent reads its config again.")
    else:
        rows = [(name, "in force" * (name == answer["policy"]), aim) for name, aim in answer["policies"].items()]
        output.print_table(("policy", "", "aim"), rows, ("aim",))
