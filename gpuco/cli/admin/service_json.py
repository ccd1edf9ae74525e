"""The JSON of `gpuco service status`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.node import AgentView


class ServiceStatus(TypedDict):
    unit: str
    """The path of the service's unit file."""
    installed: bool
    """That file exists."""
    enabled: str
    """What `systemctl is-enabled` answers, such as `enabled`. `unknown` if there is no answer."""
    active: str
    """What `systemctl is-active` answers, such as `active`. `unknown` if there is no answer."""
    lingering: bool | None
    """Whether your services run while you are logged out. Null for the system service."""
    agent: AgentView | None
    """The agent. Null if none answers."""
