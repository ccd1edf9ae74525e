"""Identifies the caller from the socket's credentials, and checks what they may do."""

from __future__ import annotations

import array
import ctypes
import functools
import grp
import os
import pwd
import socket
import struct
from dataclasses import dataclass

from gpuco.model.config import UserSettings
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
        try:
            gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
        except (KeyError, ValueError):
            return False
        return gid == self.owner.gid or gid in self.owner.groups

    def is_admin(self, settings: UserSettings) -> bool:
        return self.owner.uid in (0, os.geteuid()) or bool(settings.admin_group and self.is_in(settings.admin_group))

    def may_submit(self, settings: UserSettings) -> bool:
        return settings.submit_group is None or self.is_in(settings.submit_group) or self.is_admin(settings)


def peer_of(connection: socket.socket) -> Peer:
    _, uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return Peer(Owner(uid, gid, _groups_of(connection.fileno())), user_name(uid))


def group_problems(settings: UserSettings) -> list[str]:
    problems = []
    for key, group in (("admin_group", settings.admin_group), ("submit_group", settings.submit_group)):
        try:
            if group and not group.isdecimal():
                grp.getgrnam(group)
        except (KeyError, ValueError):
            problems.append(f"users.{key}: there is no group {group!r}, so nobody is in it.")
    return problems


def _groups_of(descriptor: int) -> tuple[int, ...]:
    """Return the peer's groups. This uses libc, because Python's `getsockopt` fits at most 256 of them."""
    for capacity in (TYPICAL_GROUPS, MAX_GROUPS):
        groups, size = ctypes.create_string_buffer(4 * capacity), ctypes.c_uint(4 * capacity)
        if _libc.getsockopt(descriptor, socket.SOL_SOCKET, SO_PEERGROUPS, groups, ctypes.byref(size)) == 0:
            return tuple(array.array("I", groups.raw[: size.value]))
    return ()  # before Linux 4.13; it is safe to report too few groups


@functools.cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in a container
        return str(uid)
