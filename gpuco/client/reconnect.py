"""Makes calls that survive a restart of the agent."""

from __future__ import annotations

import time

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, NoAgentError, NotListeningError
from gpuco.common.paths import Home
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from gpuco.protocol.replies.jobs import JobView
    from gpuco.protocol.replies.node import AgentView
    from gpuco.protocol.requests import Request

    Reply = TypeVar("Reply")

RESTART_TIMEOUT_S = 60.0
HEAD_TIMEOUT_S = 86_400.0  # its jobs go on without it
POLL_S = 0.03


def await_agent(home: Home, timeout_s: float) -> AgentView:
    """Ping the agent until it answers, and return the answer."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return call(home, requests.PING)
        except NoAgentError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(POLL_S)


def call_across_restarts(home: Home, request: Request[Reply], **arguments: Any) -> Reply:
    """Send a request that is safe to repeat, and send it again after each restart of the agent."""
    while True:
        try:
            return call(home, request, None, **arguments)
        except NoAgentError:
            _await_successor(home)


def wait_for_jobs(home: Home, timeout_s: float | None = None, *, jobs: list[str], **which: Any) -> list[JobView]:
    """Wait for jobs to end. It fails at once if no agent runs, but not if one restarts or jobs are removed."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    try:
        first = agent = call(home, requests.PING)
    except NotListeningError:
        raise
    except NoAgentError:  # it went away just as it was asked
        first = agent = _await_successor(home)
    # After a restart, @ must still mean the same jobs.
    jobs = [call_across_restarts(home, requests.LAST_SUBMISSION) if job == "@" else job for job in jobs]
    while True:
        if first["queue_id"] not in (None, agent["queue_id"]):
            raise GpucoError(f"The queue in {home.state_dir} was replaced by a new one, so the outcome is unknown.")
        try:
            left_s = deadline and max(POLL_S, deadline - time.monotonic())
            return call(home, requests.WAIT, left_s, jobs=jobs, since=first["now"], **which)
        except NoAgentError:
            agent = _await_successor(home)


def _await_successor(home: Home) -> AgentView:
    time.sleep(POLL_S)
    return await_agent(home, HEAD_TIMEOUT_S if home.is_cluster else RESTART_TIMEOUT_S)
