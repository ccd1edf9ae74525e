"""Starts commands under supervisors: jobs, and the short tasks that run as a job's user."""

from __future__ import annotations

import contextlib
import os
import tempfile
import typing
from collections.abc import Iterable
from typing import Any

from gpuco.attempt.messages import ControlSpec, Facts, Spec
from gpuco.client.submission import to_wire
from gpuco.model.job import Outcome
from gpuco.model.plain import to_plain
from gpuco.queue.ports import Ports
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.queue.supervision.follower import Follower
from gpuco.schedule.state.node import Node

TASK_LIMIT_S = 300.0  # real time
# Nothing can be removed from a folder that a job has made read-only.
REMOVE = r'find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; 2> /dev/null; exec rm -rf -- "$@"'


class Supervisors:
    def __init__(self, ports: Ports, node: Node) -> None:
        self.launcher = ports.launcher
        self._ports, self._node = ports, node

    def control_spec(self, time_limit_s: float | None) -> ControlSpec:
        """Return the times of a command that is only ever stopped."""
        settings = self._node.config.jobs
        return {
            "speed": self._ports.clock.speed,
            "time_limit_s": time_limit_s,
            "grace_s": settings.grace_s,
            "checkpoint_s": settings.checkpoint_s,
            "checkpoint_signal": None,
            "lease_s": None,
            "cut_off_after_s": None,
            "slurm": None,
            "suspension": None,
        }

    def spec(self, record: JobRecord, attempt: AttemptRecord, additions: dict[str, Any]) -> Spec:
        """Return what a supervisor is told. The additions must include the environment."""
        clock = self._ports.clock
        spec = {
            **self.control_spec(record.job.request.time_limit_s),
            **to_plain(record.command),
            "log_limit_mib": self._node.config.jobs.log_limit_mib,
            "needs_owner": self._node.has_users,
            "launched_uptime_s": self._ports.processes.uptime_s() - clock.real_s(clock.now() - attempt.started_at),
        } | additions
        return typing.cast(Spec, spec)

    async def run_line(
        self, record: JobRecord, name: str, line: str, environment: dict[str, str], log_path: str
    ) -> str | None:
        """Run a line of shell as the job would be run, and keep its journal. Return what went wrong, if anything."""
        # A mailer may deliver from a child, which uses next to no CPU while it waits for its server.
        task = {"argv": ["/bin/sh", "-c", line], "environment": environment, "script": "", "waits_for_all": True}
        outcome, _ = await self.run_once(record, name, task, log_path, keeps_journal=True)
        if outcome.cause == "cannot_start":  # nothing has run, and the job's directory may be gone or closed to it
            # In any directory that is in use, a line such as `rm -r tmp; mail ...` could do harm.
            folder = tempfile.mkdtemp(prefix="gpuco-notify-")
            if owner := record.command.owner:
                with contextlib.suppress(OSError):
                    os.chown(folder, owner.uid, owner.gid)
            task |= {"directory": folder, "environment": environment | {"PWD": folder}}
            try:
                outcome, _ = await self.run_once(record, name, task, log_path, keeps_journal=True)
            finally:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            if os.path.lexists(folder):
                await self.remove_files(record, f"files-{name}", [to_wire(folder)], log_path)
        if outcome.cause == "exited" and outcome.leftovers and not outcome.exit_code:
            return f"what it had started still ran after {TASK_LIMIT_S:.0f} s, and was ended"
        if outcome.cause == "exited":
            return f"exit code {outcome.exit_code}" if outcome.exit_code else None
        return outcome.detail or outcome.cause.replace("_", " ")

    async def remove_files(self, record: JobRecord, name: str, paths: Iterable[str], log_path: str) -> None:
        """Remove them as the job's user, so that root removes nothing on a user's word."""
        task = {"argv": ["/bin/sh", "-c", REMOVE, "sh", *paths], "environment": {}, "script": "", "directory": "/"}
        await self.run_once(record, name, task, log_path)

    async def run_once(
        self, record: JobRecord, name: str, task: dict[str, Any], log_path: str, keeps_journal: bool = False
    ) -> tuple[Outcome, Facts]:
        """Run a short task as the job's user and in its directory. Return the outcome, and the supervisor's facts."""
        clock = self._ports.clock
        attempt = AttemptRecord(1, (), (), clock.now(), self._ports.processes.boot_id())
        spec = self.spec(record, attempt, task | {"time_limit_s": TASK_LIMIT_S * clock.speed, "slurm": None})
        follower = Follower(self._ports, name, record, attempt, spec)
        follower.attach(self.launcher.launch(follower.name, spec, log_path, record.command.owner, []))
        outcome = await follower.follow(self._node.config.jobs.start_timeout_s)
        if not keeps_journal:
            self.launcher.remove(follower.name)
        return outcome, follower.facts
