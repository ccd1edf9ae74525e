"""Watches unified memory while a job runs, and kills the job before it freezes the host.

It has a process of its own, since a supervisor can be kept for seconds by a slow disk.
If the supervisor is killed, it goes on for as long as the job does.

No cgroup could do this, since cgroups do not see what CUDA takes. Only a GPU job is watched, so any other process can
still freeze the host.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time

from gpuco.attempt.memory_guard import LOOK_S, MemoryGuard
from gpuco.attempt.memory_tally import Reading, Tally
from gpuco.common.pids import is_in_this_namespace
from gpuco.devices.cuda.process_memory import ProcessMemory, mock_mib_by_pid
from gpuco.supervisor import memory_readings, processes
from gpuco.supervisor.helpers import Helper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuco.attempt.messages import MemoryGuardSpec
    from gpuco.supervisor.processes import Process

RESTART_AFTER_S, LIST_EVERY_S = 1.0, 2.0


class MemoryWatch:
    def __init__(self, spec: MemoryGuardSpec, container_id: Callable[[], str | None]) -> None:
        self._spec, self._container_id, self._supervisor_pid = spec, container_id, os.getpid()
        self._left_mib: int | None = None
        self._known: list[Process] = []  # the job's processes, at the watcher's last look for them
        self.helper: Helper | None = None
        self._start()

    def _start(self) -> None:
        self.helper, self._started_at = Helper(self._watch, math.inf), time.monotonic()

    def left_at_kill_mib(self, is_over: bool = False) -> int | None:
        """Return the memory that was left when it killed the job, if it has. With `is_over`, it watches no longer."""
        if self.helper and is_over:
            self.helper.gives_up_at = -math.inf
        if self.helper and (output := self.helper.poll()) is not None:
            self.helper, self._left_mib = None, int(output.split()[0]) if output else None
        is_missing = not (self.helper or is_over) and self._left_mib is None  # it was killed, or could not be forked
        if is_missing and time.monotonic() >= self._started_at + RESTART_AFTER_S:
            self._start()
        return self._left_mib

    def _watch(self) -> None:
        processes.set_name(b"gpuco-memory")
        processes.outlive_parent()
        self._card = None if self._spec["mock_folder"] else ProcessMemory(self._spec["gpu"])
        guard = MemoryGuard(self._spec["floor_mib"], Tally(self._measure).read)
        listed_at = -math.inf
        while not guard.must_end_job(now := time.monotonic(), self._available_mib()):
            if now >= listed_at + LIST_EVERY_S:
                listed_at = now
                if not self._members() and os.getppid() != self._supervisor_pid:
                    return
            time.sleep(LOOK_S)
        members = self._members()
        with contextlib.suppress(BrokenPipeError):  # first, so that the cause is there when the job ends
            os.write(1, b"%d " % max(0, self._available_mib()))
        processes.send(members, signal.SIGKILL)

    def _available_mib(self) -> int:
        simulated = mock_mib_by_pid(folder) if (folder := self._spec["mock_folder"]) else {}
        return memory_readings.available_mib() - sum(simulated.values())

    def _measure(self) -> Reading:
        members = self._members()
        pids, (ram_mib, is_by_shares) = {each.pid for each in members}, memory_readings.ram_mib_of(members)
        by_pid = self._card.mib_by_pid() if self._card else mock_mib_by_pid(self._spec["mock_folder"] or "")
        own_mib = (mib for pid, mib in (by_pid or {}).items() if pid in pids or not is_in_this_namespace(pid))
        card_mib, driver_mib = None if by_pid is None else sum(own_mib), memory_readings.driver_mib()
        return Reading(ram_mib, is_by_shares, card_mib, driver_mib, memory_readings.mapped_mib_by_pid(), pids)

    def _members(self) -> list[Process]:
        """Return the job's processes, with those of its container."""
        others = [each for each in processes.all_processes() if each.pid not in (os.getpid(), *processes.outsiders)]
        container_id = self._container_id()
        contained = [each for each in others if container_id and _is_in_container(each.pid, container_id)]
        if os.getppid() == self._supervisor_pid:
            self._known = processes.descendants([self._supervisor_pid], others)
        else:
            living = processes.still_alive(self._known)
            family = (*living, *processes.descendants([each.pid for each in living], others))
            self._known = list({each.pid: each for each in family}.values())
        return self._known + contained


def _is_in_container(pid: int, container_id: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cgroup", "rb") as file:
        return container_id.encode() in file.read()
    return False
