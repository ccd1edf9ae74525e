"""Runs CUDA's tasks in a child process, for the agent and for `doctor`."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from gpuco.common.paths import Home
from gpuco.devices.cuda import mps_control, tasks
from gpuco.model.config import Config
from gpuco.model.gpu import MOVE_S_PER_MIB, GpuInfo, ProbeResult

PROBE_TIMEOUT_S = 30.0  # real time; without persistence mode each card takes seconds


def cuda_site(home: Home, config: Config, gpus: Iterable[GpuInfo], clock_speed: float) -> dict[str, Any]:
    """Return what tells a task which CUDA to use."""
    if config.backend == "nvml":
        return {}
    if config.mock.libcuda:
        return {"library": config.mock.libcuda}
    cards = {info.uuid: {"index": info.index, "capacity_mib": info.capacity_mib or 0} for info in gpus}
    return {"folder": home.mock, "move_s_per_mib": MOVE_S_PER_MIB / clock_speed, "cards": cards}


def probe(
    site: dict[str, Any], uuids: Sequence[str], uuid: str | None = None, bypasses_mps: bool = False
) -> ProbeResult:
    """Try CUDA on the host, which has `uuids`, and then on one card. Root must not take over the MPS server."""
    if "folder" in site and not uuid and not _mock_has_fault(site["folder"]):
        return ProbeResult("works")
    variables = {mps_control.PIPES_VARIABLE: "/nonexistent"} if bypasses_mps else {}

    def attempt(card: str | None) -> ProbeResult:
        try:
            return ProbeResult(**json.loads(run_task("probe", (site, card), PROBE_TIMEOUT_S, variables)))
        except ValueError:
            return ProbeResult("unknown", "CUDA did not answer")

    host = attempt(None)
    # One broken card can fail CUDA for a process that sees them all, and still leave the others usable.
    if host.verdict == "host_fault" and any(attempt(each).verdict == "works" for each in {*uuids[:1], *uuids[-1:]}):
        host = ProbeResult("works")
    return attempt(uuid) if uuid and host.verdict == "works" else host


def restore(site: dict[str, Any], pid: int, uuid: str, held_mib: int, timeout_s: float) -> tuple[str, str | None]:
    """Bring back a suspended process. Return its state, and any problem."""
    result = tasks.result_of(run_task("restore", (site, pid, uuid, held_mib), timeout_s, {}))
    return result["state"], result.get("problem")


def run_task(task: str, arguments: Iterable[object], timeout_s: float, variables: dict[str, str]) -> bytes:
    """Return what the task has printed by the time that it ends, crashes or is given up on."""
    try:
        child = subprocess.Popen(
            tasks.command_for(task, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
        )
        return child.communicate(timeout=timeout_s)[0]
    except subprocess.TimeoutExpired as error:
        child.kill()  # without waiting: a process that hangs in the driver may never end
        return error.stdout or b""
    except OSError:
        return b""


def _mock_has_fault(folder: str) -> bool:
    """Whether a process must be started to ask the mock, which would otherwise slow each of its agents' starts."""
    return os.path.isdir(folder) and any(name.startswith("cuda-error-") for name in os.listdir(folder))
