"""Keeps a follower on every running job, and reports what they see as events."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuco.agent.clock import Clock
from gpuco.agent.follower import Follower
from gpuco.agent.launch import Launcher, connect
from gpuco.agent.records import AttemptRecord, JobRecord
from gpuco.agent.tasks import Tasks
from gpuco.client.paths import Home
from gpuco.model.job import Progress, fingerprint_of
from gpuco.model.plain import to_plain
from gpuco.schedule import events
from gpuco.supervisor.processes import uptime_s

FIRST_RETRY_S, LONGEST_RETRY_S = 0.05, 30.0
log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        home: Home,
        clock: Clock,
        grace_s: float,
        deliver: Callable[..., None],
        tasks: Tasks,
    ) -> None:
        self.followers: dict[int, Follower] = {}
        self._home, self._clock, self._grace_s = home, clock, grace_s
        self._deliver, self._tasks = deliver, tasks
        self._launcher = Launcher()
        self._retry_s = FIRST_RETRY_S

    def launch(self, record: JobRecord, attempt: AttemptRecord, additions: dict[str, Any]) -> None:
        job_id = record.job.id
        follower = self.followers[job_id] = Follower(Path(self._home.running), job_id, attempt, self._clock)
        spec = to_plain(record.command) | {
            **additions,
            "wants_loss": record.job.request.until_loss is not None,
            "time_limit_s": record.job.request.time_limit_s,
            "grace_s": self._grace_s,
            "speed": self._clock.speed,
            "launched_uptime_s": uptime_s() - self._clock.real_s(self._clock.now() - attempt.started_at),
        }
        link = None
        try:
            self._home.make_folders()
            log_path = self._home.log_of(job_id, attempt.number)
            link = self._launcher.launch(str(follower.socket_path), str(follower.journal_path), log_path)
        except OSError as error:
            log.error("Job %d could not be launched, and will be tried again: %s", job_id, error)
        self._follow(record, follower, link, spec)

    def adopt(self, record: JobRecord) -> None:
        job_id = record.job.id
        follower = self.followers[job_id] = Follower(Path(self._home.running), job_id, record.attempts[-1], self._clock)
        link = None
        if follower.same_boot:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                link = connect(str(follower.socket_path))
        if link:
            follower.read_journal()
        if record.stop_grace_s is not None:
            follower.stop(record.stop_grace_s)
        self._follow(record, follower, link, None)

    def remove_stale_files(self) -> None:
        kept = {path for f in self.followers.values() for path in (f.socket_path, f.journal_path)}
        for path in set(Path(self._home.running).iterdir()) - kept:
            path.unlink()

    def roots(self) -> dict[int, int]:
        """Each job by the pids that its processes descend from."""
        return {
            pid: job_id
            for job_id, follower in self.followers.items()
            for pid in (follower.orphans or [follower.facts.get("supervisor")])
            if pid and follower.same_boot
        }

    def close(self) -> None:
        self._launcher.close()

    def _follow(
        self, record: JobRecord, follower: Follower, link: socket.socket | None, spec: dict[str, Any] | None
    ) -> None:
        job_id = record.job.id

        def report_news() -> None:
            if follower.attempt.files is None and "files" in follower.facts:
                files = follower.facts["files"]
                follower.attempt = replace(follower.attempt, files=files, git_commit=follower.facts["git_commit"])
                self._deliver(events.Launched(job_id, fingerprint_of(files)))
            if progress := follower.facts.pop("progress", None):
                self._deliver(events.Progressed(job_id, Progress(**progress)))

        async def follow() -> None:
            if link:
                await follower.listen(link, spec, report_news)
            outcome = await follower.outcome(record.job.request.time_limit_s, self._grace_s)
            if outcome.cause == "never_launched":
                await asyncio.sleep(self._retry_s)
                self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
            else:
                self._retry_s = FIRST_RETRY_S
                report_news()
            follower.attempt = replace(follower.attempt, outcome=outcome)
            self._deliver(events.Exited(job_id, outcome))

        self._tasks.start(follow())
