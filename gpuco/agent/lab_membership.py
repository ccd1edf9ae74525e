"""Keeps whether this node is in a lab, and has the agent's settings follow that lab's rules."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from gpuco.agent.ports import AgentPorts
from gpuco.agent.seals.member import LabMember
from gpuco.agent.settings import Settings
from gpuco.agent.store import NodeStore
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode, LabRules
from gpuco.model.plain import from_plain


class LabMembership:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        store: NodeStore,
        ports: AgentPorts,
        apply_settings: Callable[[], None],
        warn_of_config: Callable[[], object],
    ) -> None:
        self.lab: LabMember | None = None
        self.problem: str | None = None  # why the node cannot take part in its lab
        self._home, self._settings, self._store, self._ports = home, settings, store, ports
        self._apply_settings, self._warn_of_config = apply_settings, warn_of_config

    def read(self, has_users: bool) -> None:
        """Take up what root's files say. The caller then applies the settings."""
        try:
            self.problem, found = None, _read_files(self._home) if has_users else None
            if not (found and self.lab and found == (self.lab.node, self.lab.token)):
                self.lab = found and LabMember(self._home, self._store, self._ports, self._ports.look_at_places, *found)
        except GpucoError as error:  # the node still has its own jobs to look after
            self.lab, self.problem = None, str(error)
        self._settings.follow(self.lab.rules if self.lab and not self.lab.node.is_head else None)

    def follow(self, lab: LabMember, rules: LabRules) -> None:
        lab.keep(rules)
        self._settings.follow(rules)
        self._apply_settings()
        self._warn_of_config()

    def leave(self, lab: LabMember) -> None:
        lab.forget()
        self.lab = None
        self._settings.follow(None)
        self._apply_settings()


def _read_files(home: Home) -> tuple[LabNode, str] | None:
    """Return this node's place in its lab and the lab's token, if it is in one."""
    with contextlib.suppress(FileNotFoundError):
        text = Path(home.lab_file).read_bytes()
        try:
            return from_plain(LabNode, json.loads(text)), Path(home.lab_token).read_text().strip()
        except (OSError, ValueError) as error:
            raise InputError(
                f"This node cannot take part in its lab: {error}. Run `gpuco cluster join --system` again, "
                f"or delete {home.lab_file} to leave it."
            ) from None
    return None
