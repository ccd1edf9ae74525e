"""The callers of a lab's handlers on a node."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.seals.member import LabMember
from gpuco.common.errors import GpucoError
from gpuco.queue.handlers.caller import FromLab
from gpuco.server.access import Peer


def lab_of(caller: NodeCaller) -> LabMember:
    if not (lab := caller.queue.membership.lab):
        raise GpucoError("This node is in no lab. `sudo gpuco cluster join --system` joins one.")
    return lab


def acting_for(caller: NodeCaller, peer: Peer, from_lab: FromLab | None) -> NodeCaller:
    return replace(caller, peer=peer, notices=[], from_lab=from_lab)
