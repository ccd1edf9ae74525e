"""Hands a request to the agent, and starts one first if none runs."""

from __future__ import annotations

import contextlib
import os
import sys

from gpuco.client.connection import REPLY_TIMEOUT_S, call
from gpuco.client.logout import survive_logout
from gpuco.client.process_limits import relax_launcher
from gpuco.common.errors import GpucoError, HeadDownError, NoAgentError, NotListeningError
from gpuco.common.paths import Home
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from gpuco.client.needed_files import IsKept
    from gpuco.protocol.requests import Request

    Reply = TypeVar("Reply")

TRIES = 5


def call_or_start(
    home: Home,
    request: Request[Reply],
    arguments: dict[str, Any],
    timeout_s: float | None = REPLY_TIMEOUT_S,
    is_kept: IsKept | None = None,
) -> Reply:
    """Send a request that is safe to repeat, as a submission is by its token. `is_kept` looks into its code."""
    if "context" in arguments and not arguments.get("dry_run"):
        relax_launcher(home)
        survive_logout(home)
    if "context" in arguments and home.is_lab:
        from gpuco.client.places import describe

        store = home.node.code_of(os.geteuid())
        arguments["context"]["places"] = describe(arguments, store, home.is_asked_for, is_kept)
    tries = 0
    while True:
        try:
            reply = call(home, request, timeout_s, **arguments)
        except HeadDownError:
            raise
        except NoAgentError as error:
            if (tries := tries + 1) == TRIES:
                raise
            from gpuco.client.autostart import await_restart, ensure_agent

            was_sent = not isinstance(error, NotListeningError)
            if was_sent and await_restart(home):
                continue
            if was_sent and home.is_lab:  # only this error says that the head may have stored it
                raise
            if ensure_agent(home):
                print("gpuco: started an agent in the background; `gpuco agent --stop` ends it.", file=sys.stderr)
        else:
            if "context" in arguments and isinstance(reply, dict) and (directories := reply.pop("unplaced", None)):
                _place(home, directories)
            return reply


def _place(home: Home, directories: list[str]) -> None:
    """Tell the agent the repositories of directories in which it has learned something, which it may not read."""
    from gpuco.client.submission import checkout_fields, from_wire

    paths = {directory: os.fsdecode(from_wire(directory)) for directory in directories}
    checkouts = {directory: checkout_fields(path) if os.path.isdir(path) else None for directory, path in paths.items()}
    with contextlib.suppress(GpucoError):  # the jobs are queued, so this must not fail the command
        call(home, requests.PLACE_DIRECTORIES, checkouts=checkouts)
