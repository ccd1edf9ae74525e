"""Lists the processes on a card, and tells a desktop and an MPS server from those that do work."""

from __future__ import annotations

import os
import re
from typing import Any

from gpuco.devices.calls import NOT_FOUND, Calls
from gpuco.model.gpu import GpuProcess

MIB = 1 << 20
PID_MAX = 1 << 22
ACTIVITY_WINDOW_S = 2.0  # real time
MPS_SERVER = "nvidia-cuda-mps-server"
MAX_MPS_SERVER_MIB = 100
DESKTOPS = re.compile(r"Xorg|Xwayland|kwin_\w+|gnome-shell|mutter|sway|Hyprland|cosmic-comp|plasmashell|niri")
MAX_DESKTOP_MIB, MAX_DESKTOP_PCT = 1024, 20  # for any other process that both draws and computes


class ProcessLister:
    def __init__(self, handle: Any) -> None:
        self.has_mps_server = False  # at the latest reading
        self._handle = handle
        self._names: dict[int, str] = {}

    def read(self, call: Calls, real_now: float) -> tuple[GpuProcess, ...] | None:
        self.has_mps_server = False
        if (computing := self._listed(call, "Compute")) is None:
            return None
        drawing, clients = self._listed(call, "Graphics") or {}, self._listed(call, "MPSCompute") or {}
        if not (sizes_mib := drawing | computing | clients):
            return ()
        self._names = {pid: self._names[pid] if pid in self._names else _name(call, pid) for pid in computing}
        activity = self.activity(call, real_now)
        for server in self._mps_servers(computing, clients):
            self.has_mps_server = True
            del sizes_mib[server]
            if activity is not None:  # NVML gives all the clients' work to their server, and does not tell them apart
                share_pct = activity.get(server, 0.0) / max(1, len(clients))
                activity |= {pid: activity.get(pid) or share_pct for pid in clients}
        processes = []
        for pid, used_mib in sizes_mib.items():
            pct = None if activity is None else activity.get(pid, 0.0)
            is_desktop = pid in drawing and (pid not in computing or self._is_like_a_desktop(pid, used_mib, pct))
            processes.append(GpuProcess(pid, used_mib, pct, graphics=is_desktop, is_mps_client=pid in clients))
        return tuple(processes)

    def activity(self, call: Calls, real_now: float) -> dict[int, float] | None:
        """Return each working process's utilisation, or None if the card does not report that."""
        since_us = max(0, int((real_now - ACTIVITY_WINDOW_S) * 1e6))
        samples = call("nvmlDeviceGetProcessUtilization", self._handle, since_us)
        if samples is None:
            return {} if call.code == NOT_FOUND else None  # NotFound: nothing ran
        activity: dict[int, float] = {}
        for sample in samples:
            if sample.smUtil <= 100:
                activity[sample.pid] = max(activity.get(sample.pid, 0.0), float(sample.smUtil))
        return activity

    def _listed(self, call: Calls, sort: str) -> dict[int, int | None] | None:
        """Return the MiB of each pid. Some drivers garble the list; such an entry is a process of unknown size."""
        name = f"nvmlDeviceGet{sort}RunningProcesses"
        if not (entries := call.first((name, f"{name}_v2"), self._handle)):
            return None if entries is None else {}
        return {
            each.pid: each.usedGpuMemory // MIB if 0 < each.pid <= PID_MAX and each.usedGpuMemory is not None else None
            for each in entries
        }

    def _mps_servers(self, computing: dict[int, int | None], clients: dict[int, int | None]) -> list[int]:
        others = [pid for pid in computing if pid not in clients]
        named = [pid for pid in others if self._names[pid] == MPS_SERVER]
        # In a container its name cannot be read, but clients always have a server.
        small = [pid for pid in others if (computing[pid] or 0) <= MAX_MPS_SERVER_MIB]
        return named or (small if clients and len(small) == 1 else [])

    def _is_like_a_desktop(self, pid: int, used_mib: int | None, utilization_pct: float | None) -> bool:
        is_slight = (used_mib or 0) < MAX_DESKTOP_MIB and (utilization_pct or 0) <= MAX_DESKTOP_PCT
        return is_slight or bool(DESKTOPS.fullmatch(self._names[pid]))


def _name(call: Calls, pid: int) -> str:
    command: str = Calls(call.library)("nvmlSystemGetProcessName", pid) or ""
    return os.path.basename(command.partition(" ")[0])
