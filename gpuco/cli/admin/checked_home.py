"""Chooses whose config `config` and `doctor` check."""

from __future__ import annotations

import os

from gpuco.client.system_unit import start_command
from gpuco.common.paths import Home
from gpuco.common.text import print_notice


def home_to_check() -> Home:
    """For root, it is the system agent's as soon as that has a config."""
    home, system = Home(), Home(system=True)
    if home.is_system or home.chosen or os.geteuid() or not os.path.exists(system.config):
        return home
    print_notice(f"only a system agent reads {system.config}, and none runs. `{start_command(system)}` starts one.")
    if os.path.exists(home.config):
        print_notice(f"{home.config}, which root's private agent would read, is not checked.")
    return system
