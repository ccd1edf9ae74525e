"""Calls that outlast a restart of the agent."""

from __future__ import annotations

import time

from gpuco.client.connection import call
from gpuco.common.errors import NoAgentError, NotListeningError
from gpuco.common.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RESTART_TIMEOUT_S = 60.0
HEAD_TIMEOUT_S = 86_400.0  # its jobs go on without it
POLL_S = 0.03


def await_agent(home: Home, timeout_s: float) -> Any:
    """The agent's answer to a ping."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return call(home, "ping")
        except NoAgentError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(POLL_S)


def require_agent(home: Home) -> None:
    """Before a long wait. One that goes away just as it is asked counts, since it is waited for."""
    try:
        call(home, "ping")
    except NoAgentError as error:
        if isinstance(error, NotListeningError):
            raise


def call_across_restarts(home: Home, request: str, timeout_s: float | None = None, **arguments: Any) -> Any:
    """Only for requests that are safe to repeat."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    while True:
        try:
            return call(home, request, deadline and max(POLL_S, deadline - time.monotonic()), **arguments)
        except NoAgentError:
            await_agent(home, HEAD_TIMEOUT_S if home.is_cluster else RESTART_TIMEOUT_S)
            time.sleep(POLL_S)
