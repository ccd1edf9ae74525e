"""Whose process that is, on a card."""

from __future__ import annotations

from typing import Any

import psutil

from gpuco.model.gpu import GpuProcess


def describe(process: GpuProcess) -> dict[str, Any]:
    """One in another pid namespace, or one that has just ended, has no user and no name."""
    facts: dict[str, Any] = {"pid": process.pid, "used_mib": process.used_mib, "user": None, "name": None}
    try:
        found = psutil.Process(process.pid)
        return facts | {"user": found.username(), "name": found.name()}
    except (psutil.Error, OverflowError, ValueError):
        return facts
