"""Checks the config's outside servers against this machine, for `config` and `doctor`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gpuco.common.paths import Home
from gpuco.common.users import user_name
from gpuco.model.config import Config
from gpuco.protocol.replies.node import AgentView
from gpuco.server.command_users import AllowedServer, allowed_servers, writers_of
from gpuco.supervisor import processes


def server_warnings(home: Home, config: Config, agent: AgentView | None = None) -> list[str]:
    """Return why any server is left alone. With an agent, also why one may not have been found."""
    allowed, warnings = allowed_servers(config.servers, 0 if home.is_system else os.geteuid(), writers_of(home.config))
    views = agent["servers"] if agent else []
    absent = (view["name"] for view in views if view["state"] == "absent" and view["name"] in allowed)
    return warnings + [warning for name in absent for warning in _of_another_user(name, allowed[name])]


def _of_another_user(name: str, allowed: AllowedServer) -> Iterator[str]:
    text = allowed.server.process
    pids = (each.pid for each in processes.all_processes() if text in " ".join(processes.arguments_of(each.pid)))
    uids = {pid: uid for pid in pids if (uid := processes.uid_of(pid)) is not None}
    if uids and set(uids.values()).isdisjoint(allowed.process_uids):
        user = user_name(uids[pid := min(uids)])
        yield f'servers.{name}: pid {pid} matches, but is {user}\'s. If it is the server, add process_user = "{user}".'
