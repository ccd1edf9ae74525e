"""Measures what a job's processes do on the host: whether they work at all, and what keeps them busy."""

from __future__ import annotations

import contextlib
import os
import time

from gpuco.supervisor import processes
from gpuco.supervisor.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INTERVAL_S, MIN_INTERVAL_REAL_S = 10.0, 0.5
# Loggers' threads, and workers that poll their queues, stay below these while a job hangs.
QUIET_CPUS, QUIET_CPUS_EACH, QUIET_MIB_S = 0.05, 0.005, 0.1
MAX_OUTPUTS_CHECKED = 64
LOADER_NAME = b"pt_data_worker"  # PyTorch's name for them, however they were started


class ActivityMeter:
    def __init__(self, speed: float) -> None:
        self._interval_s = max(MIN_INTERVAL_REAL_S, INTERVAL_S / speed)
        self._read_at = time.monotonic()
        self.due_at = self._read_at + self._interval_s / 5
        self._worked_s = self._cpu_quiet_since_s = self._disk_quiet_since_s = 0.0
        self._wrote_at_s, self._written, self._moved = 0.0, 0, 0
        self._cpu_s: dict[int, float] = {}  # by pid
        self._waits_s: dict[int, float] = {}
        self._outputs: set[tuple[str, object]] = set()

    def read(self, family: list[Process], worked_s: float) -> dict[str, Any]:
        """Return the fields of a `model.activity.HostActivity`, for the time since the last call."""
        now = time.monotonic()
        real_s = max(now - self._read_at, 1e-3)
        cpu_s, io = {each.pid: each.cpu_s for each in family}, [processes.io_counts(each.pid) for each in family]
        moved, written = sum(map(_bytes_moved, io)), sum(counts.get(b"write_bytes", 0) for counts in io)
        # A parent inherits the counts of a child that it reaps, so only the sums are steady.
        cpus = max(0.0, sum(cpu_s.values()) - sum(self._cpu_s.values())) / real_s
        mib_s = max(0, moved - self._moved) / 2**20 / real_s
        rates = {pid: max(0.0, seconds - self._cpu_s.get(pid, 0.0)) / real_s for pid, seconds in cpu_s.items()}
        workers = _workers_among(family)
        busy = [rates[each.pid] for each in workers]
        if max(rates.values(), default=0.0) > QUIET_CPUS or cpus > QUIET_CPUS + QUIET_CPUS_EACH * len(family):
            self._cpu_quiet_since_s = worked_s
        self._disk_quiet_since_s = worked_s if mib_s > QUIET_MIB_S else self._disk_quiet_since_s
        self._wrote_at_s, self._written = worked_s if written > self._written else self._wrote_at_s, written
        waits_s = {each.pid: _waited_for_a_core_s(each.pid) for each in family}
        longest_wait_s = max((wait_s - self._waits_s.get(pid, 0.0) for pid, wait_s in waits_s.items()), default=0.0)
        activity = {
            "until_s": worked_s,
            "span_s": max(0.0, worked_s - self._worked_s),
            "cpu_quiet_since_s": self._cpu_quiet_since_s,
            "disk_quiet_since_s": self._disk_quiet_since_s,
            "wrote_at_s": self._wrote_at_s,
            "cpus": cpus,
            "main_cpus": min(cpus, max((rates[each.pid] for each in family if each not in workers), default=0.0)),
            "core_wait": min(1.0, max(0.0, longest_wait_s) / real_s),
            "workers": len(workers),
            "workers_busy": min(1.0, sum(busy) / max(1, len(busy))),
            "disk_mib_s": mib_s,
            "waits_for_disk": any(each.waits_for_disk for each in family),
        }
        self._read_at, self.due_at, self._worked_s = now, now + self._interval_s, worked_s
        self._cpu_s, self._moved, self._waits_s = cpu_s, moved, waits_s
        return activity

    def has_printed_elsewhere(self, family: list[Process]) -> bool:
        """Whether, since the last call, the job has printed into a terminal, or into a file as after `> train.log`."""
        before, self._outputs = self._outputs, set()
        for process in family[:MAX_OUTPUTS_CHECKED]:
            for stream in (1, 2):
                with contextlib.suppress(OSError, IndexError, ValueError):
                    self._outputs.add(_state_of_output(process.pid, stream))
        return bool(self._outputs - before - {("", 0)})


def _state_of_output(pid: int, stream: int) -> tuple[str, object]:
    """Return where the stream goes, and what changes as it is written. A stat would hang on a dead file server."""
    target = os.readlink(f"/proc/{pid}/fd/{stream}")
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return target, os.stat(f"/proc/{pid}/fd/{stream}").st_mtime
    with open(f"/proc/{pid}/fdinfo/{stream}", "rb") as file:
        position = int(file.readline().split()[1])
    return target if position else "", position  # a pipe has none, and leads to another's output


def _workers_among(family: list[Process]) -> list[Process]:
    """Return the data loaders' workers, or else the forks that do work for a parent."""
    parents = {each.parent for each in family}
    named = [each for each in family if each.name == LOADER_NAME]
    return named or [each for each in family if each.is_fork and each.pid not in parents]


def _waited_for_a_core_s(pid: int) -> float:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/schedstat", "rb") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


def _bytes_moved(counts: dict[bytes, int]) -> int:
    """Return what a process has read and written, by calls or through mapped files, also on a file server."""
    read = max(counts.get(b"rchar", 0), counts.get(b"read_bytes", 0))
    return read + max(counts.get(b"wchar", 0), counts.get(b"write_bytes", 0))
