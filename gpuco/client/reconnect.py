"""Makes calls that survive a restart of the agent."""

from __future__ import annotations

import time

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, HeadDownError, NoAgentError, NoAnswerError, NotListeningError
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
LATE_REPLY_S = 10.0  # past a timeout, for a busy agent to say how the jobs stand
POLL_S, HEAD_POLL_S = 0.03, 0.5  # a whole lab's waits ask one agent for its head
NOT_BACK = "The agent has gone, and is not back yet. Running jobs go on without it."


def await_agent(home: Home, timeout_s: float) -> AgentView:
    """Ping the agent until it answers, and return the answer."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return call(home, requests.PING)
        except NoAgentError as error:
            if time.monotonic() >= deadline:
                raise
            _pause(error)


def call_across_restarts(home: Home, request: Request[Reply], **arguments: Any) -> Reply:
    """Send a request that is safe to repeat, and send it again after each restart of the agent."""
    while True:
        try:
            return call(home, request, None, **arguments)
        except NoAgentError:
            time.sleep(POLL_S)
            await_agent(home, patience_s(home))


def wait_for_jobs(home: Home, timeout_s: float | None = None, *, jobs: list[str]) -> list[JobView]:
    return Waiter(home, jobs).wait(timeout_s)


class Waiter:
    """Waits for jobs of one queue. Several calls of `wait` are one wait: for the same jobs, since the same moment."""

    def __init__(self, home: Home, jobs: list[str], **which: bool) -> None:
        self.home, self._jobs, self._which = home, jobs, which
        self._first: AgentView | None = None
        self._has_connected = False
        self._gone_at: float | None = None

    def wait(self, timeout_s: float | None) -> list[JobView]:
        """Wait for the jobs to end. It fails at once if no agent runs, but not if one restarts or jobs are removed.

        After the timeout it returns them as they are, or raises NoAnswerError if the agent cannot tell.
        """
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while True:
            try:
                return self._wait_once(deadline)
            except NoAgentError as error:
                if isinstance(error, (NotListeningError, HeadDownError)) and not self._has_connected:
                    raise
                self._has_connected, now = True, time.monotonic()
                self._gone_at = now if self._gone_at is None else self._gone_at
                if now - self._gone_at >= patience_s(self.home):
                    raise
                if deadline is not None and now >= deadline:
                    raise NoAnswerError(NOT_BACK) from None
                _pause(error)

    def _wait_once(self, deadline: float | None) -> list[JobView]:
        def ask(request: Request[Reply], **arguments: Any) -> Reply:
            timeout_s = None if deadline is None else _left_s(deadline) + LATE_REPLY_S
            return call(self.home, request, timeout_s, **arguments)

        agent = ask(requests.PING)
        self._first, self._has_connected, self._gone_at = self._first or agent, True, None
        if self._first["queue_id"] not in (None, agent["queue_id"]):
            raise GpucoError(
                f"The queue in {self.home.state_dir} was replaced by a new one, so the outcome is unknown."
            )
        # After a restart, @ must still mean the same jobs.
        self._jobs = [ask(requests.LAST_SUBMISSION) if job == "@" else job for job in self._jobs]
        left_s = None if deadline is None else _left_s(deadline)
        return ask(requests.WAIT, jobs=self._jobs, since=self._first["now"], left_s=left_s, **self._which)


def _pause(error: NoAgentError) -> None:
    time.sleep(HEAD_POLL_S if isinstance(error, HeadDownError) else POLL_S)


def _left_s(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def patience_s(home: Home) -> float:
    return HEAD_TIMEOUT_S if home.is_cluster else RESTART_TIMEOUT_S
