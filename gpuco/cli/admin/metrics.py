"""Print the cards' readings and the queue's counts in Prometheus's text format.

With `metrics.file` in the config, the agent keeps the same text in a file for node_exporter.
"""

from __future__ import annotations

import argparse

from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco metrics | grep temperature
"""


def configure(parser: Parser) -> None:
    pass


def run(options: argparse.Namespace) -> None:
    print(call(Home(), requests.METRICS), end="")
