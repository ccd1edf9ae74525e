"""Describes the processes on a card, and the load of their host."""

from __future__ import annotations

import contextlib

import psutil

from gpuco.common.masking import describe_command
from gpuco.model.gpu import GpuProcess
from gpuco.protocol.replies.cards import CardProcess, OutsideProcess
from gpuco.protocol.replies.live import Host

MAX_COMMAND_LENGTH = 300


def describe(process: GpuProcess) -> OutsideProcess:
    """Return the process's facts. One in another pid namespace, or one that has just ended, has no user and no name."""
    facts: OutsideProcess = {
        "pid": process.pid,
        "used_mib": process.used_mib,
        "user": None,
        "name": None,
        "server": process.server,
    }
    try:
        found = psutil.Process(process.pid)
        return facts | {"user": found.username(), "name": found.name()}
    except (psutil.Error, OverflowError, ValueError):
        return facts


def describe_in_full(process: GpuProcess, viewer: str | None) -> CardProcess:
    """Also give the process's job and its command. A `viewer` sees only the commands of their own processes."""
    facts, command = describe(process), None
    if viewer in (None, facts["user"]):
        with contextlib.suppress(psutil.Error, OverflowError, ValueError):
            found = psutil.Process(process.pid)
            command = describe_command(found.cmdline(), _environment_of(found))[:MAX_COMMAND_LENGTH] or None
    return {**facts, "job": process.job_id, "command": command}


def _environment_of(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except psutil.AccessDenied:
        return {}


def host_load() -> Host:
    """Return the host's RAM, and its CPU use since the last call."""
    memory = psutil.virtual_memory()
    used_mib = (memory.total - memory.available) >> 20
    return {"cpu_pct": psutil.cpu_percent(), "ram_used_mib": used_mib, "ram_mib": memory.total >> 20}
