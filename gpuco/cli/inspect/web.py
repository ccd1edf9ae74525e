"""Serve one live, read-only page: your status, the cards, the queue, sweeps, and each job's log and `why`.

It listens on 127.0.0.1, and its first line of output is the address, with a token that is new at each start.
From another machine, run `gpuco --host HOST web`. It needs the extra `web`.
"""

from __future__ import annotations

import argparse

from gpuco.cli.parser import Parser
from gpuco.client.extras import require_extra
from gpuco.client.values import between
from gpuco.common.paths import Home

EXAMPLES = """
gpuco web
gpuco web --port 8765
"""


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--port", type=between(0, 65535), default=0, metavar="N", help="listen on this port (default: a free one)"
    )
    parser.add_cluster("all its nodes")


def run(options: argparse.Namespace) -> None:
    require_extra("web", ("starlette", "uvicorn"))
    from gpuco.web.parts.source import Source
    from gpuco.web.server import serve

    serve(Source(Home(), options.cluster or Home().default_queue().is_lab), options.port)
