"""Decides as whom an outside server's commands run. They get no more privilege than whoever could write the config.

| Agent | The commands run as | `user` can name |
|---|---|---|
| Your own | You | Only you |
| System, and only root can change the config | Root | Anyone |
| System, and one other user can change the config or a folder above it | That user | Only that user |
| System, and a group or several users can | Nobody: the server is left alone | |
"""

from __future__ import annotations

import os
import pwd
import stat
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from gpuco.common.users import user_name
from gpuco.model.plain import Count
from gpuco.model.server import Server

ANYONE = -1  # among the writers of a file: a whole group, or all users
MAX_UID = 2**31


@dataclass(frozen=True)
class AllowedServer:
    server: Server
    uid: Count  # who runs its commands
    process_uids: tuple[Count, ...]


class _RefusedError(Exception):
    pass


def writers_of(path: str) -> set[int]:
    """Return the users, apart from root, who could change what is read at this path."""
    writers = set()
    try:
        for step in _steps(Path(path), set()):
            status = step.lstat()
            is_open_to_some = status.st_mode & stat.S_IWGRP and (status.st_gid or _has_access_list(step))
            is_open = status.st_mode & stat.S_IWOTH or is_open_to_some
            is_sticky_folder = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX  # as /tmp is
            writers.add(ANYONE if is_open and not (is_sticky_folder or step.is_symlink()) else status.st_uid)
    except OSError:
        writers.add(ANYONE)
    return writers - {0}


def allowed_servers(
    servers: Mapping[str, Server], agent_uid: int, writers: Set[int]
) -> tuple[dict[str, AllowedServer], list[str]]:
    """Return the servers whose commands may run, and a warning for each of the others.

    `writers` are those of the config. They matter only to an agent that is root.
    """
    allowed, warnings = {}, []
    for name, server in servers.items():
        try:
            uid = _command_uid(server, agent_uid, writers)
            uids = (_uid_of("process_user", server.process_user),) if server.process_user else (uid, 0)
            allowed[name] = AllowedServer(server, uid, uids)
        except _RefusedError as error:
            warnings.append(f"servers.{name} is left alone, since {error}")
    return allowed, warnings


def _command_uid(server: Server, agent_uid: int, writers: Set[int]) -> int:
    if not agent_uid and (ANYONE in writers or len(writers) > 1):
        raise _RefusedError("several users can change the config. Let only its owner write it, and its folders.")
    author = agent_uid or min(writers, default=0)
    uid = _uid_of("user", server.user) if server.user else author
    if author not in (0, uid):
        why = "the agent runs as" if agent_uid else "the config can be changed by"
        raise _RefusedError(
            f"{why} {user_name(author)}, who cannot run commands as {server.user}. "
            "Remove `user`; `process_user` says whose the server is."
        )
    return uid


def _uid_of(key: str, user: str) -> int:
    if user.isdecimal() and len(user) < 11 and int(user) < MAX_UID:
        return int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise _RefusedError(f"there is no user {user[:80]!r}. Check its `{key}`.") from None


def _has_access_list(path: Path) -> bool:
    """With one, the group's bits stand for every user and group that it names."""
    try:
        return "system.posix_acl_access" in os.listxattr(path, follow_symlinks=False)
    except OSError:  # the file system has none
        return False


def _steps(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield a path's parents and the path itself, and the same for the target of each link among them."""
    if path not in seen:
        seen.add(path)
        yield from _steps(path.parent, seen)
        yield path
        if path.is_symlink():
            yield from _steps(path.parent / os.readlink(path), seen)
