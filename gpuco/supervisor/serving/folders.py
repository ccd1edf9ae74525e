"""Looks at the folders of a snapshot: those that are gone from the disk, and those that a command copies."""

from __future__ import annotations

import contextlib
import os

from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.paths import status_of
from gpuco.client.snapshot.hook.view import CLOCK_TICK_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gpuco.client.snapshot.hook.packs import Snapshot


def restore(snapshot: Snapshot, root: str, folder: str) -> None:
    """Make a folder of kept code again, if a switch of branches or the like has removed it from its repository."""
    if not os.path.lexists(folder) and os.path.isdir(root) and any(_code_under(snapshot, folder)):
        with contextlib.suppress(OSError):  # the job then fails as it would by hand
            os.makedirs(folder, exist_ok=True)


def touched_code(snapshot: Snapshot, folder: str, since: float) -> list[str]:
    """Return the kept code in a folder that may have changed."""
    return [
        path
        for path in _code_under(snapshot, folder)
        if not (now := status_of(path)) or now.st_ctime >= since - CLOCK_TICK_S
    ]


def _code_under(snapshot: Snapshot, folder: str) -> Iterator[str]:
    start = f"{os.path.realpath(folder).rstrip('/')}/"
    return (path for path, _ in snapshot.entries() if path.startswith(start) and kinds.is_code(path))
