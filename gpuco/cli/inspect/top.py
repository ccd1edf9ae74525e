"""Watch the cards, the queue, the plan and the decisions, live. `?` lists the keys.

Without an agent it is a read-only monitor, and it connects as soon as there is one.
"""

from __future__ import annotations

import argparse
import sys

from gpuco.cli.log_options import add_log_options, analyse_timed_log
from gpuco.cli.parser import Parser
from gpuco.client.values import positive, positive_seconds
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.settings.catalog import Catalog

EXAMPLES = """
gpuco top
gpuco top --replay gpu.csv --speed 20
"""

SHORTEST_REFRESH_S, LONGEST_REFRESH_S = 0.1, 3600.0


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("--refresh", type=positive_seconds, default=1.0, metavar="SECONDS", help="between readings (default: 1)")
    add("--replay", metavar="LOG", help="play an nvidia-smi log")
    add("--speed", type=positive(float, 4096), default=1.0, metavar="N", help="play it N times as fast")
    parser.add_cluster("all its nodes")
    add_log_options(parser)


def run(options: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("`top` needs a terminal. In a script, use `gpuco gpus --json` and `gpuco queue --json`.")
    from gpuco.tui.app import Top
    from gpuco.tui.sources.live import LiveSource

    if options.replay:
        from gpuco.tui.sources.replay import ReplaySource

        catalog = Catalog(Home())
        policy = catalog.policy(catalog.config().policy)
        app = Top(ReplaySource(analyse_timed_log(options.replay, options), policy, options.speed))
    else:
        app = Top(
            LiveSource(
                Home().cluster() if options.cluster else Home().default_queue(),
                min(LONGEST_REFRESH_S, max(SHORTEST_REFRESH_S, options.refresh)),
            )
        )
    app.run()
    return app.return_code or 0
