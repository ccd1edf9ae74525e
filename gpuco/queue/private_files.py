"""Gives a queue's files their modes and owners again, which a restore with `cp` or `tar` may have changed."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import stat
from collections.abc import Iterator
from pathlib import Path

from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from gpuco.queue.store import Store

ROOT = 0
PRIVATE = (
    "gpuco.db*",
    "agent.log*",
    "agent.lock",
    "start.lock",
    "last-ids",
    "running",
    "loans",
    "lab-arrivals",
    "cluster",
)
PRIVATE_WITHOUT_USERS = ("logs", "code", "snapshots", "kept-snapshots")


def make_private(home: Home, has_users: bool) -> None:
    """Close the files to other users, or raise an error. Call it before the database is opened."""
    folder = Path(home.state_dir)
    if has_users:  # first, so that nobody else can change what is in it meanwhile
        _close(os.path.realpath(folder), ROOT, to_others=0o022)
    patterns = PRIVATE if has_users else PRIVATE + PRIVATE_WITHOUT_USERS
    paths = [str(path) for pattern in patterns for path in folder.glob(pattern)]
    # An agent's own folder is left as it is, since GPUCO_HOME may be one that has other uses.
    for path in (*paths, home.lab_token, *([home.state_dir] if home.is_cluster else [])):
        _close(path, ROOT if has_users else None)
    if not has_users:
        return
    for path in (home.lab_file, home.code):
        _close(path, ROOT, to_others=0o022)
    with _refusing(home.code):
        if not (mode := os.stat(home.code).st_mode) & stat.S_IXOTH:  # users must pass through it to their own stores
            os.chmod(home.code, stat.S_IMODE(mode) | 0o011)
    for store in Path(home.code).glob("*"):
        if store.name.isdecimal() and not store.is_symlink():
            _give_back(str(store), int(store.name))
    _close(home.lab_account_dir)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # the agent reports a bad file later
        _give_back(home.lab_account_dir, int(json.loads(Path(home.lab_file).read_bytes())["account_uid"]))


def give_logs_back(home: Home, store: Store) -> None:
    """Of a system agent: let each log be read by its job's user, and by nobody else."""
    copiers = {ROOT, os.stat(home.logs).st_uid}
    query = "SELECT json_extract(command, '$.owner.uid') FROM jobs WHERE id = ?"
    with os.scandir(home.logs) as entries:
        for entry in entries:
            if not entry.is_file(follow_symlinks=False):
                continue
            if (status := entry.stat()).st_uid in copiers:
                row = store.database.execute(query, (entry.name.partition(".")[0],)).fetchone()
                _close(entry.path, (row and row[0]) or ROOT)
            elif status.st_mode & 0o077:
                _close(entry.path)
    _close(home.logs, ROOT, to_others=0o022)


def _give_back(folder: str, uid: int) -> None:
    """Give a user's folder to that user again. Root enters it only if it is another's, and follows no link."""
    _close(folder)
    with _refusing(folder):
        if os.path.islink(folder) or os.stat(folder).st_uid == uid:
            return
        gid = -1
        with contextlib.suppress(KeyError):
            gid = pwd.getpwuid(uid).pw_gid
        for _, folders, files, parent_fd in os.fwalk(folder, topdown=False):
            for name in (*folders, *files):
                os.chown(name, uid, gid, dir_fd=parent_fd, follow_symlinks=False)
        os.chown(folder, uid, gid)  # last, so that the next start finishes what this one could not


def _close(path: str, uid: int | None = None, to_others: int = 0o077) -> None:
    """A link is left alone. What it leads to is no copy of ours, but a place that somebody has chosen."""
    with _refusing(path):
        if stat.S_ISLNK((status := os.lstat(path)).st_mode):
            return
        if uid is not None and uid != status.st_uid:
            os.chown(path, uid, -1)
        if status.st_mode & to_others:
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~to_others)


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        raise GpucoError(
            f"Other users must not read {path}, and gpuco cannot see to that: {error.strerror}. Put it on a disk that "
            f"can be written, run `sudo chown -R {user_name(os.geteuid())} {path}`, and start gpuco again."
        ) from None
