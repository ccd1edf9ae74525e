"""Finds the user and the name of a process on a card."""

from __future__ import annotations

import psutil

from gpuco.model.gpu import GpuProcess
from gpuco.protocol.replies.cards import OutsideProcess


def describe(process: GpuProcess) -> OutsideProcess:
    """Return the process's facts. One in another pid namespace, or one that has just ended, has no user and no name."""
    facts: OutsideProcess = {"pid": process.pid, "used_mib": process.used_mib, "user": None, "name": None}
    try:
        found = psutil.Process(process.pid)
        return facts | {"user": found.username(), "name": found.name()}
    except (psutil.Error, OverflowError, ValueError):
        return facts
