"""Starts commands under supervisors: jobs, and the notifications that run in a job's environment."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuco.common.paths import Home
from gpuco.common.sockets import connect, rebind
from gpuco.model.job import Outcome
from gpuco.model.plain import to_plain
from gpuco.queue.clock import Clock
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.launcher import Launcher
from gpuco.schedule.state.node import Node
from gpuco.supervisor.processes import boot_id, uptime_s

LINE_LIMIT_S = 300.0  # real time

log = logging.getLogger(__name__)


class Supervisors:
    def __init__(self, home: Home, clock: Clock, node: Node) -> None:
        self.launcher = Launcher()
        self._home, self._clock, self._node = home, clock, node

    def follower(self, name: str, record: JobRecord, attempt: AttemptRecord) -> Follower:
        return Follower(Path(self._home.running), name, attempt, self._clock, record.command.owner)

    def spec(self, record: JobRecord) -> dict[str, Any]:
        """Return what every supervisor is told about its command. The caller adds the environment and the times."""
        settings = self._node.config.jobs
        return dict(to_plain(record.command)) | {
            "grace_s": settings.grace_s,
            "log_limit_mib": settings.log_limit_mib,
            "needs_owner": self._node.has_users,
            "required_fingerprint": None,
            "checkpoint_s": settings.checkpoint_s,
        }

    def launch(self, record: JobRecord, follower: Follower, log_path: str, lock_fds: list[int]) -> socket.socket | None:
        """Have the launcher fork a supervisor, and return the connection to it."""
        owner = record.command.owner
        return self.link(follower, lambda descriptors: self.launcher.hand_over(descriptors, log_path, owner, lock_fds))

    def link(self, follower: Follower, hand_over: Callable[[list[int]], None]) -> socket.socket | None:
        """Make a supervisor's listening socket and journal, hand them over, and return a connection to it."""
        try:
            if not (os.path.isdir(self._home.logs) and os.path.isdir(self._home.running)):
                self._home.make_folders()
                self._home.open_to_all_users(self._node.has_users, with_mock=False)
            with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
                always.callback(os.close, journal_fd := os.open(follower.journal_path, flags, 0o600))
                listener = always.enter_context(socket.socket(socket.AF_UNIX))
                rebind(listener, follower.socket_path)
                listener.listen()
                link = on_failure.enter_context(connect(follower.socket_path))
                hand_over([listener.fileno(), journal_fd])
                on_failure.pop_all()
        except OSError as error:
            log.error("%s could not be launched: %s", follower.journal_path.stem, error)
            return None
        return link

    async def run_line(
        self, record: JobRecord, name: str, line: str, environment: dict[str, str], log_path: str
    ) -> str | None:
        """Run a line of shell as the job would be run. Return what went wrong, if anything did."""
        spec = {"argv": ["/bin/sh", "-c", line], "environment": environment, "script": ""}
        outcome, _ = await self.run_once(record, name, spec, log_path)
        if outcome.cause == "exited":
            return f"exit code {outcome.exit_code}" if outcome.exit_code else None
        return outcome.detail or outcome.cause.replace("_", " ")

    async def run_once(
        self, record: JobRecord, name: str, spec: dict[str, Any], log_path: str
    ) -> tuple[Outcome, dict[str, Any]]:
        """Run a short task as the job's user and in its directory. Return the outcome, and the supervisor's facts."""
        follower = self.follower(name, record, AttemptRecord(1, (), (), self._clock.now(), boot_id()))
        follower.time_limit_s = LINE_LIMIT_S
        spec = self.spec(record) | spec | {"time_limit_s": LINE_LIMIT_S, "speed": 1.0, "launched_uptime_s": uptime_s()}
        if link := self.launch(record, follower, log_path, []):
            await follower.listen(link, begin_sending(link, spec), self._node.config.jobs.start_timeout_s, lambda: None)
        outcome = await follower.outcome(0.0)
        follower.remove_files()
        return outcome, follower.facts


def begin_sending(link: socket.socket | None, spec: dict[str, Any]) -> bytes:
    """Send as much of the spec as the socket takes now, without waiting for the event loop. Return the rest."""
    line = json.dumps(spec).encode() + b"\n"
    with contextlib.suppress(OSError):
        return line[link.send(line, socket.MSG_DONTWAIT) :] if link else line
    return line
