"""What a keeper sees of the machine: its command, the server's processes and the borrowers'."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gpuco.agent.servers.messages import KeeperFacts, Terms, process_id
from gpuco.agent.servers.recognition import Pattern, server_of
from gpuco.model.plain import from_plain
from gpuco.queue.ports import Processes
from gpuco.queue.supervision.facts import validate
from gpuco.queue.supervision.orphans import Orphans
from gpuco.supervisor.processes import Process


def living_process(processes: Processes, identity: str) -> Process | None:
    """Return the process with this `process_id`, unless it has ended."""
    pid = identity.partition(" ")[0]
    process = processes.look_up(int(pid)) if pid.isdecimal() else None
    is_same = process and identity == process_id(processes.boot_id(), process.pid, process.started_ticks)
    return process if process and is_same and not process.ended else None


class KeeperHost(ABC):
    """It is a `keeper.Host`, once a subclass has added the system calls."""

    def __init__(self, processes: Processes, earlier: KeeperFacts) -> None:
        self.command = living_process(processes, earlier.get("command", ""))
        self._processes = processes
        self._orphans: dict[int, Orphans] = {}

    @abstractmethod
    def is_supervised(self, job_id: int) -> bool:
        """Whether anything holds the listening socket of an attempt of the job."""

    @abstractmethod
    def journal_of(self, job_id: int) -> dict[str, Any]:
        """Return the facts of the job's attempt, unchecked."""

    def is_running(self) -> bool:
        return bool(self.command and self._processes.still_alive([self.command]))

    def has_started_server(self, terms: Terms) -> bool:
        assert self.command is not None
        patterns, processes = [from_plain(Pattern, terms["pattern"])], self._processes
        newer = (each for each in processes.all_processes() if each.started_ticks >= self.command.started_ticks)
        return any(server_of(processes, each.pid, patterns) for each in newer if not each.ended)

    def is_any_alive(self, job_ids: Sequence[int]) -> bool:
        return any(self.is_supervised(job_id) or self._has_orphans(job_id) for job_id in job_ids)

    def _has_orphans(self, job_id: int) -> bool:
        """Whether the job has outlived a supervisor that was killed."""
        facts, processes = validate(self.journal_of(job_id)), self._processes
        if "cause" in facts or "pid" not in facts:
            return False
        main = facts["pid"], facts.get("started_ticks", 0)
        if job_id not in self._orphans:
            self._orphans[job_id] = Orphans(processes, job_id, main, None, lambda _: True, None)
        if self._orphans[job_id].family():
            return True
        container_id = facts.get("container_id")
        return bool(container_id and any(container_id in processes.cgroup_of(p.pid) for p in processes.all_processes()))
