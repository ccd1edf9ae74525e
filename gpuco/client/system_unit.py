"""Tells whether systemd runs the system agent, and so how that agent is started."""

from __future__ import annotations

import os
import shlex

from gpuco.common.paths import SYSTEM_UNIT, Home


def start_command(home: Home) -> str:
    if runs_system_agent(home):
        return "sudo systemctl start gpuco"
    variable = f"GPUCO_HOME={shlex.quote(home.chosen)} " if home.chosen else ""
    return f"sudo {variable}gpuco agent --system --detach"


def restart_advice(home: Home) -> str:
    if runs_system_agent(home):
        return "An administrator can restart it with `gpuco service install`."
    return f"An administrator can restart it: `gpuco agent --stop`, then `{start_command(home)}`."


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def runs_system_agent(home: Home) -> bool:
    """Whether the system service is the agent of this home."""
    try:
        with open(SYSTEM_UNIT, "rb") as file:
            return has_systemd() and is_for_home(os.fsdecode(file.read()), home)
    except OSError:
        return False


def is_for_home(text: str, home: Home) -> bool:
    """Whether an agent's unit runs it with this GPUCO_HOME, or like this without one."""
    return quoted(f"GPUCO_HOME={home.chosen}") in text if home.chosen else "GPUCO_HOME=" not in text


def quoted(word: str) -> str:
    """Quote a word by the rules of systemd.syntax(7)."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'
