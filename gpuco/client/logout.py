"""Asks logind what a logout would do to the agent and its jobs."""

from __future__ import annotations

import os
import re
import subprocess

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from gpuco.protocol import requests

TIMEOUT_S = 3.0
FIRST_USER_ID = 1000  # logind leaves the shared memory of system users alone
ENDS_AGENT = (
    "logind ends your processes when you log out (KillUserProcesses=yes), and with them this agent and its jobs. "
    "Run `loginctl enable-linger`, `gpuco agent --stop` and `gpuco service install --user`."
)
DELETES_MEMORY = (
    "logind deletes your shared memory at your last logout (RemoveIPC=yes), which breaks a running job's DataLoader. "
    "Run `loginctl enable-linger`, or have RemoveIPC=no set in /etc/systemd/logind.conf."
)


def logout_risks(home: Home) -> list[str]:
    """Return each risk with its remedy. There are none where logind does not run."""
    if not (manager := _properties()):
        return []
    user = _properties(str(os.getuid()))
    risks = [ENDS_AGENT] if _kills(manager) and _is_self_started(home) else []
    removes = manager.get("RemoveIPC", "yes") == "yes" and os.getuid() >= FIRST_USER_ID
    return [*risks, DELETES_MEMORY] if removes and user.get("Linger") != "yes" else risks


def _kills(manager: dict[str, str]) -> bool:
    name = user_name(os.getuid())
    only, excluded = (manager.get(key, "").split() for key in ("KillOnlyUsers", "KillExcludeUsers"))
    if name in (excluded or ["root"]):
        return False
    return name in only if only else manager.get("KillUserProcesses") == "yes"


def _is_self_started(home: Home) -> bool:
    """Whether the agent is no service, or the next one would be none."""
    try:
        with open(f"/proc/{call(home, requests.PING)['pid']}/cgroup") as file:
            return not re.search(r"gpuco[^/]*\.service", file.read())
    except (GpucoError, OSError):
        return not (home.is_system or os.path.exists(home.user_unit))


def _properties(*user: str) -> dict[str, str]:
    """Return logind's properties of a user, or without one its own."""
    try:
        shown = subprocess.run(["loginctl", "show-user", *user], capture_output=True, text=True, timeout=TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return dict(line.partition("=")[::2] for line in shown.stdout.splitlines())
