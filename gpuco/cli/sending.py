"""Hands a job to the agent, and starts one first if none runs."""

from __future__ import annotations

import sys

from gpuco.client.connection import call
from gpuco.client.errors import InputError, NotListeningError
from gpuco.client.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def command_after_dashes(words: list[str], verb: str) -> list[str]:
    argv = words[1:] if words[:1] == ["--"] else words
    if not argv or not argv[0].strip():
        raise InputError(f"There is no command. Put it after `--`, as in `gpuco {verb} -- python train.py`.")
    return argv


def call_or_start(home: Home, name: str, arguments: dict[str, Any]) -> Any:
    try:
        return call(home, name, **arguments)
    except NotListeningError:
        from gpuco.client.autostart import ensure_agent

        if ensure_agent(home):
            print("gpuco: started an agent in the background; `gpuco agent --stop` ends it.", file=sys.stderr)
        return call(home, name, **arguments)
