"""Hands a request to the agent, and starts one first if none runs."""

from __future__ import annotations

import sys

from gpuco.client.connection import REPLY_TIMEOUT_S, call
from gpuco.common.errors import NoAgentError, NotListeningError
from gpuco.common.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRIES = 5


def call_or_start(home: Home, name: str, arguments: dict[str, Any], timeout_s: float | None = REPLY_TIMEOUT_S) -> Any:
    """Only for requests that are safe to repeat, as a submission is by its token."""
    for tries_left in reversed(range(TRIES)):
        try:
            return call(home, name, timeout_s, **arguments)
        except NoAgentError as error:
            if not tries_left:
                raise
            from gpuco.client.autostart import await_restart, ensure_agent

            if (isinstance(error, NotListeningError) or not await_restart(home)) and ensure_agent(home):
                print("gpuco: started an agent in the background; `gpuco agent --stop` ends it.", file=sys.stderr)
    return None
