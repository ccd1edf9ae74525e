"""Keeps a follower on every running job, and reports what they see as events."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuco.agent.execution.terminals import Terminals
from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.common.paths import Home
from gpuco.model.job import Outcome, fingerprint_of
from gpuco.model.plain import to_plain
from gpuco.queue.clock import Clock
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.launcher import Launcher, connect, new_link
from gpuco.queue.tasks import Tasks
from gpuco.schedule import events
from gpuco.schedule.state.node import Node
from gpuco.supervisor.processes import boot_id, uptime_s

FIRST_RETRY_S, LONGEST_RETRY_S = 0.05, 30.0
LINE_LIMIT_S = 300.0  # real time
log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self, home: Home, clock: Clock, node: Node, locks: CardLocks, deliver: Callable[..., None], tasks: Tasks
    ) -> None:
        self.followers: dict[int, Follower] = {}
        self.terminals = Terminals()
        self._node, self._locks = node, locks
        self._home, self._clock = home, clock
        self._deliver, self._tasks = deliver, tasks
        self._launcher = Launcher()
        self._retry_s = FIRST_RETRY_S

    def launch(self, record: JobRecord, attempt: AttemptRecord, additions: dict[str, Any]) -> None:
        job, follower = record.job, self._follower(record, attempt)
        spec = self._spec(record) | {
            **additions,
            "wants_loss": job.request.until_loss is not None,
            "time_limit_s": job.request.time_limit_s,
            "speed": self._clock.speed,
            "launched_uptime_s": uptime_s() - self._clock.real_s(self._clock.now() - attempt.started_at),
        }
        if job.request.attached:
            self._tasks.start(self._follow_terminal(record, follower, spec))
        else:
            log_path = self._home.log_of(job.id, attempt.number)
            link = self._through_launcher(record, follower, log_path)
            self._tasks.start(self._follow(record, follower, link, _begin_sending(link, spec)))

    def adopt(self, record: JobRecord) -> None:
        follower, link = self._follower(record, record.attempts[-1]), None
        if follower.same_boot:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                link = connect(follower.socket_path)
        if link:
            follower.read_journal(is_alive=True)
        if record.stop_grace_s is not None:
            follower.stop(record.stop_grace_s)
        self._tasks.start(self._follow(record, follower, link, b""))

    async def run_line(
        self, record: JobRecord, name: str, line: str, environment: dict[str, str], log_path: str
    ) -> str | None:
        """Runs a line of shell as the job would be run. Returns what went wrong."""
        attempt = AttemptRecord(1, (), (), self._clock.now(), boot_id())
        follower = Follower(Path(self._home.running), name, attempt, self._clock, record.command.owner)
        spec = self._spec(record) | {"argv": ["/bin/sh", "-c", line], "environment": environment}
        spec |= {"time_limit_s": LINE_LIMIT_S, "speed": 1.0, "launched_uptime_s": uptime_s()}
        if link := self._through_launcher(record, follower, log_path):
            await follower.listen(
                link, _begin_sending(link, spec), self._node.config.jobs.start_timeout_s, lambda: None
            )
        outcome = await follower.outcome(None, 0.0)
        follower.remove_files()
        if outcome.cause == "exited":
            return f"exit code {outcome.exit_code}" if outcome.exit_code else None
        return outcome.detail or outcome.cause.replace("_", " ")

    def remove_stale_files(self) -> None:
        kept = {path for f in self.followers.values() for path in (f.socket_path, f.journal_path)}
        for path in set(Path(self._home.running).iterdir()) - kept:
            path.unlink()

    def roots(self) -> dict[int, int]:
        """Each job by the pids that its processes descend from."""
        return {
            pid: job_id
            for job_id, follower in self.followers.items()
            for pid in (follower.orphans or [follower.supervisor.pid if follower.supervisor else 0])
            if pid and follower.same_boot
        }

    def close(self) -> None:
        self._launcher.close()

    def _follower(self, record: JobRecord, attempt: AttemptRecord) -> Follower:
        folder, owner = Path(self._home.running), record.command.owner
        self.followers[record.job.id] = Follower(folder, str(record.job.id), attempt, self._clock, owner)
        return self.followers[record.job.id]

    def _spec(self, record: JobRecord) -> dict[str, Any]:
        settings = self._node.config.jobs
        rules = {
            "grace_s": settings.grace_s,
            "log_limit_mib": settings.log_limit_mib,
            "needs_owner": self._node.has_users,
        }
        return dict(to_plain(record.command)) | rules | {"required_fingerprint": None, "wants_loss": False}

    def _through_launcher(self, record: JobRecord, follower: Follower, log_path: str) -> socket.socket | None:
        owner, lock_fds = record.command.owner, self._locks.descriptors(follower.attempt.gpu_uuids)
        return self._link(
            follower, lambda descriptors: self._launcher.hand_over(descriptors, log_path, owner, lock_fds)
        )

    def _link(self, follower: Follower, hand_over: Callable[[list[int]], None]) -> socket.socket | None:
        try:
            if not (os.path.isdir(self._home.logs) and os.path.isdir(self._home.running)):
                self._home.make_folders()
                self._home.open_to_all_users(self._node.has_users, with_mock=False)
            with new_link(follower.socket_path, follower.journal_path) as (link, descriptors):
                hand_over(descriptors)
        except OSError as error:
            log.error("%s could not be launched: %s", follower.journal_path.stem, error)
            return None
        return link

    async def _follow_terminal(self, record: JobRecord, follower: Follower, spec: dict[str, Any]) -> None:
        job_id = record.job.id
        if await self.terminals.await_arrival(job_id):
            link = self._link(follower, lambda descriptors: self.terminals.hand_over(job_id, descriptors))
            await self._follow(record, follower, link, _begin_sending(link, spec))
        else:
            self._report_end(job_id, follower, Outcome("terminal_gone", self._clock.now()))

    async def _follow(self, record: JobRecord, follower: Follower, link: socket.socket | None, unsent: bytes) -> None:
        job_id = record.job.id

        def report_news() -> None:
            if follower.attempt.files is None and "files" in follower.facts:
                files = follower.facts["files"]
                follower.attempt = replace(follower.attempt, files=files, git_commit=follower.facts.get("git_commit"))
                self._deliver(events.Launched(job_id, fingerprint_of(files)))
            if progress := follower.facts.pop("progress", None):
                self._deliver(events.Progressed(job_id, progress))

        if link:
            await follower.listen(link, unsent, self._node.config.jobs.start_timeout_s, report_news)
        outcome = await follower.outcome(record.job.request.time_limit_s, self._node.config.jobs.grace_s)
        if outcome.cause == "never_launched":
            await asyncio.sleep(self._retry_s)
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        else:
            self._retry_s = FIRST_RETRY_S
            report_news()
        self._report_end(job_id, follower, outcome)

    def _report_end(self, job_id: int, follower: Follower, outcome: Outcome) -> None:
        follower.attempt = replace(follower.attempt, outcome=outcome)
        self._deliver(events.Exited(job_id, outcome))


def _begin_sending(link: socket.socket | None, spec: dict[str, Any]) -> bytes:
    """At once, and not when the loop gets round to it. Returns the rest."""
    line = json.dumps(spec).encode() + b"\n"
    with contextlib.suppress(OSError):
        return line[link.send(line, socket.MSG_DONTWAIT) :] if link else line
    return line
