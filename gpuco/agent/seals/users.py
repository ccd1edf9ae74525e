"""Finds a lab's user on this node."""

from __future__ import annotations

import os
import pwd

from gpuco.common.errors import NotAllowedError
from gpuco.model.job import Owner
from gpuco.model.lab import LabNode, LabUser
from gpuco.server.access import Peer


def user_of(peer: Peer) -> LabUser:
    return LabUser(peer.name, peer.owner.uid)


def look_up(user: LabUser, node: LabNode, gid: int | None = None) -> Peer:
    """Return the user with the groups that they have here. `gid` is their primary one, if it is among those."""
    if (entry := _entry_of(user.name, node)).pw_uid != user.uid:
        raise NotAllowedError(
            f"{user.name} has the uid {entry.pw_uid} on {node.name}, and {user.uid} where the command was typed. "
            "An administrator can make them the same."
        )
    if user.uid == node.account_uid:
        raise NotAllowedError(f"{user.name} runs the lab's own processes on {node.name}, and so cannot use it.")
    groups = tuple(os.getgrouplist(user.name, entry.pw_gid))
    return Peer(Owner(user.uid, gid if gid is not None and gid in groups else entry.pw_gid, groups), user.name)


def look_up_name(name: str, node: LabNode) -> Peer:
    return look_up(LabUser(name, _entry_of(name, node).pw_uid), node)


def job_user(user: LabUser, node: LabNode, gid: int | None = None) -> Peer:
    """Do the same for a user as whom something is to run."""
    if user.uid == 0:
        raise NotAllowedError("A lab runs nothing as root. Submit it as a normal user, or to this node's own queue.")
    return look_up(user, node, gid)


def _entry_of(name: str, node: LabNode) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise NotAllowedError(f"There is no user {name} on {node.name}. An administrator can add one.") from None
