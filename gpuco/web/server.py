"""Listens on loopback, prints the address, and serves until it is interrupted."""

from __future__ import annotations

import os
import secrets
import socket
from types import FrameType

import uvicorn

from gpuco.common.errors import GpucoError
from gpuco.common.text import print_notice
from gpuco.web.app import make_app
from gpuco.web.parts.source import Source

HOST = "127.0.0.1"


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """End at once. There is nothing to save, and a request may be waiting for an agent that hangs."""
        os._exit(128 + sig)


def serve(source: Source, port: int) -> None:
    """Serve the page.

    After the token, the address may end in `#/job/42`, `#/sweep/NAME` or `#/sweep/NAME/METRIC`. The page shows what
    your own commands may see. Secrets are masked as in listings, but a log is shown as the job wrote it. The page is no
    look, so its status is since your last `gpuco status`.
    """
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise GpucoError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Give another --port, or leave it out to take a free one."
        ) from None
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        make_app(source, token),
        access_log=False,  # it would have the token
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    print(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}", flush=True)
    print_notice("whoever has this address can read your jobs and their logs. Ctrl-C ends the page, and no job.")
    _Server(config).run([listener])
