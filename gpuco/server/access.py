"""Identifies the caller from the socket's credentials, and checks what they may do."""

from __future__ import annotations

import array
import ctypes
import grp
import os
import pwd
import socket
import struct
from dataclasses import dataclass

from gpuco.common.users import user_name
from gpuco.model.config import Config, UserSettings
from gpuco.model.job import Owner

SO_PEERGROUPS, MAX_GROUPS = 59, 65536
TYPICAL_GROUPS = 64

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Peer:
    owner: Owner
    name: str

    def is_in(self, group: str) -> bool:
        """Return whether the caller is in a group, given by name or number."""
        return gid_of(group) in (self.owner.gid, *self.owner.groups)

    def is_admin(self, settings: UserSettings) -> bool:
        return self.owner.uid in (0, os.geteuid()) or bool(settings.admin_group and self.is_in(settings.admin_group))

    def may_submit(self, settings: UserSettings) -> bool:
        return settings.submit_group is None or self.is_in(settings.submit_group) or self.is_admin(settings)


def peer_of(connection: socket.socket) -> Peer:
    _, uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return Peer(Owner(uid, gid, _groups_of(connection.fileno())), user_name(uid))


def group_names(peer: Peer) -> tuple[str, ...]:
    """Return the names of the caller's groups, the primary one first. One that has no name is known by its number."""

    def name_of(gid: int) -> str:
        try:
            return grp.getgrgid(gid).gr_name
        except KeyError:
            return str(gid)

    return tuple(map(name_of, dict.fromkeys((peer.owner.gid, *peer.owner.groups))))


def unknown_names(config: Config) -> list[str]:
    """Return a warning for each user and group in the config that this machine lacks. It may get them later."""
    settings = config.users
    groups = {"users.admin_group": settings.admin_group, "users.submit_group": settings.submit_group}
    groups |= {f"projects.{name}.group": project.group for name, project in config.projects.items()}
    groups |= {f"users.groups.{group}": group for group in settings.groups}
    users = [(f"users.limits.{user}", user) for user in settings.limits]
    users += ((f"projects.{name}.users", user) for name, project in config.projects.items() for user in project.users)
    return [
        *(
            f"{key}: there is no group {g!r}, so nobody is in it."
            for key, g in groups.items()
            if g and gid_of(g) is None
        ),
        *(f"{key}: there is no user {user!r}. Check the name." for key, user in users if not is_user(user)),
    ]


def gid_of(group: str) -> int | None:
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        return None


def is_user(name: str) -> bool:
    """Whether jobs can have this user. One who has no name is known by their uid."""
    try:
        return user_name(int(name)) == name if name.isdecimal() else bool(pwd.getpwnam(name))
    except (KeyError, ValueError, OverflowError):
        return False


def _groups_of(descriptor: int) -> tuple[int, ...]:
    """Return the peer's groups. This uses libc, because Python's `getsockopt` fits at most 256 of them."""
    for capacity in (TYPICAL_GROUPS, MAX_GROUPS):
        groups, size = ctypes.create_string_buffer(4 * capacity), ctypes.c_uint(4 * capacity)
        if _libc.getsockopt(descriptor, socket.SOL_SOCKET, SO_PEERGROUPS, groups, ctypes.byref(size)) == 0:
            return tuple(array.array("I", groups.raw[: size.value]))
    return ()  # before Linux 4.13; it is safe to report too few groups
