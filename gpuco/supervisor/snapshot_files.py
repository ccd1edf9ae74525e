"""Compares a snapshot's files with the time that it was made, and with the repository."""

from __future__ import annotations

import contextlib
import math
import os

from gpuco.client.command import digest_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def snapshot_time(folder: str) -> float:
    """Return when the snapshot was complete, which is never if the copying was cut off."""
    with contextlib.suppress(OSError):
        return os.lstat(os.path.join(folder, "site/sitecustomize.py")).st_ctime
    return math.inf


def written_since(tree: str, at: float) -> list[str]:
    written = []
    for path in _files(tree):
        with contextlib.suppress(OSError):
            if os.lstat(path).st_ctime > at:
                written.append(path)
    return written


def outdated(tree: str, root: str, endings: tuple[str, ...]) -> list[str]:
    """Return the repository's files with these endings that are no longer what the snapshot has."""
    pairs = ((path, root + path[len(tree) :]) for path in _files(tree) if path.endswith(endings))
    return [original for copy, original in pairs if digest_of(copy) != digest_of(original)]


def _files(tree: str) -> Iterator[str]:
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (os.path.join(folder, name) for name in names)
