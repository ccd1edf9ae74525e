"""Tells from a file's status alone that it has not changed, as git does."""

from __future__ import annotations

import posix
from functools import partial
from operator import attrgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable

MISSING, UNSURE = 0, 1  # no status gives the second, so its file is always looked at again
# Two changes in one tick of the clock that dates files look like one. Some file systems count only whole seconds.
TICK_S, COARSE_TICK_S = 0.02, 2.0

_identity = attrgetter("st_ctime_ns", "st_mtime_ns", "st_ino", "st_size")


def signatures_of(paths: Iterable[str], folder_fd: int) -> list[int]:
    """Most of a submission's time is spent here, so the loop is left to C."""
    found: list[int] = []
    pending = map(hash, map(_identity, map(partial(posix.stat, dir_fd=folder_fd), paths)))
    while True:
        try:
            found.extend(pending)
        except OSError:
            found.append(MISSING)
        else:
            return found


def signature_of(status: os.stat_result, now: float) -> int:
    """Return one that is safe to remember, for a file that is read after `now`."""
    tick_s = TICK_S if status.st_ctime_ns % 1_000_000_000 else COARSE_TICK_S
    return UNSURE if status.st_ctime > now - tick_s else hash(_identity(status))


def current_signature(path: str, folder_fd: int, now: float) -> int:
    try:
        return signature_of(posix.stat(path, dir_fd=folder_fd), now)
    except OSError:
        return MISSING
