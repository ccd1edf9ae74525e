"""Finds NVIDIA's Multi-Process Service."""

from __future__ import annotations

from pathlib import Path

import psutil

from gpuco.devices.cuda import mps_control


def mps_daemon_runs(environment: dict[str, str] | None) -> bool:
    """Whether the MPS daemon runs. Without it, CUDA silently ignores the MPS limits.

    With no environment, any daemon counts, since root must not open a path that a user chose.
    """
    if environment is None:
        return any(
            (process.info["name"] or "").startswith("nvidia-cuda-mps") for process in psutil.process_iter(["name"])
        )
    pid_file = Path(mps_control.pid_file(environment))
    try:
        return pid_file.is_file() and psutil.Process(int(pid_file.read_text()[:20])).name().startswith(
            "nvidia-cuda-mps"
        )
    except (OSError, ValueError, psutil.Error):
        return False
