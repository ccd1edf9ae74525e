"""Turns the paths that a program uses into those of a snapshot, whether or not the files are still there."""

from __future__ import annotations

import os
import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_LINKS = 40  # as in Linux


def text_of(path: Any) -> str:
    """Return a path of any type as a string. It is empty for a descriptor, and for what is no path."""
    if type(path) is str:
        return path
    try:
        return "" if isinstance(path, int) else os.fsdecode(path)
    except TypeError:
        return ""


def real_folder(path: str, dir_fd: int | None = None) -> str:
    """Return the absolute path without symlinks, and without a final slash, so that the root is empty."""
    try:
        descriptor = posix.open(path or ".", os.O_PATH | os.O_DIRECTORY, dir_fd=dir_fd)
        try:
            return posix.readlink(f"/proc/self/fd/{descriptor}").rstrip("/")
        finally:
            posix.close(descriptor)
    except OSError:
        return _follow(path, dir_fd)


def real_place(path: str, dir_fd: int | None = None) -> str:
    """Return the same for a file, which may itself be a symlink."""
    folder, slash, name = path.rpartition("/")
    return real_folder(path, dir_fd) if name in ("", ".", "..") else f"{real_folder(folder + slash, dir_fd)}/{name}"


def link_target(path: str) -> str:
    """Return the path that an absolute symlink leads to next, or nothing for any other file."""
    try:
        return os.path.join(path.rpartition("/")[0] + "/", posix.readlink(path))
    except OSError:
        return ""


def status_of(path: str) -> os.stat_result | None:
    try:
        return posix.stat(path)
    except OSError:
        return None


def _follow(path: str, dir_fd: int | None) -> str:
    if not path.startswith("/"):
        path = f"{posix.getcwd() if dir_fd is None else posix.readlink(f'/proc/self/fd/{dir_fd}')}/{path}"
    done, names, links = "", path.split("/"), 0
    while names:
        name = names.pop(0)
        if name == "..":
            done = done.rpartition("/")[0]
        elif name not in ("", "."):
            done += f"/{name}"
            if links < MOST_LINKS and (target := link_target(done)):
                done, names, links = "", target.split("/") + names, links + 1
    return done
