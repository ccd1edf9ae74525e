"""Makes the users' stores of code, and deletes the packs that no job needs.

A store belongs to its user, and the agent may be root. So it follows no link there, and reads little of a pack.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuco.client.snapshot.hook.packs import OFFSET_DIGITS
from gpuco.client.snapshot.store import FOLDERS, NAME_LENGTH
from gpuco.common.units import DAY_S
from gpuco.queue.service import QueueService

UNCLAIMED_KEPT_S = DAY_S  # its submission may be on its way
HEADER_BYTES = 1 << 18


def make_store(queue: QueueService, uid: int, gid: int) -> str:
    home, has_users = queue.home, queue.node.has_users
    os.makedirs(home.code, 0o700, exist_ok=True)
    os.chmod(home.code, 0o711 if has_users else 0o700)
    if not os.path.exists(store := home.code_of(uid)):
        folders = [store, *(f"{store}/{name}" for name in FOLDERS)]
        for folder in folders:
            os.mkdir(folder, 0o700)
        for folder in reversed(folders) if has_users else ():
            os.chown(folder, uid, gid)
    return store


def publish_default(queue: QueueService) -> None:
    """Tell clients, which do not read the config, whether to ask before they keep any code."""
    with contextlib.suppress(OSError):
        marker = Path(queue.home.live_code_marker)
        marker.touch() if queue.node.config.jobs.live_code else marker.unlink()


async def delete_unused_code(queue: QueueService, dropped: set[str]) -> None:
    """Delete what only the `dropped` packs needed, and whatever has had no job for a day."""
    try:
        names = os.listdir(queue.home.code)
    except OSError:
        return
    for name in sorted(names):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            store = stack.enter_context(opened(os.path.join(queue.home.code, name), None, os.O_DIRECTORY))
            packs = stack.enter_context(opened("packs", store, os.O_DIRECTORY))
            if dropped and dropped.isdisjoint(os.listdir(packs)):
                continue
            fcntl.flock(store, fcntl.LOCK_EX | fcntl.LOCK_NB)  # if a submission has it, the daily round catches up
            # With no await between these two, a submission either is stored or still has its packs open.
            used, oldest_at = queue.store.code.packs(), queue.store.code.oldest_taken_at()
            held_open = {pack for pack in os.listdir(packs) if pack not in used and _is_held_open(pack, packs)}
            marks_before = -math.inf if held_open else math.inf if oldest_at is None else oldest_at
            collector = _Collector(store, packs, queue.clock.wall_time())
            await queue.ports.threads.run(functools.partial(collector.run, used | held_open, dropped, marks_before))


class Lineages:
    """Finds the packs that others are read from."""

    def __init__(self, packs_fd: int) -> None:
        self._packs_fd = packs_fd
        self._headers: dict[str, tuple[str, list[str]]] = {}

    def needed_by(self, packs: Iterable[str]) -> set[str]:
        return self.with_holders(self.with_parents(packs))

    def with_parents(self, packs: Iterable[str]) -> set[str]:
        found = set()
        for pack in packs:
            while pack and pack not in found:
                found.add(pack)
                pack = self._header(pack)[0]
        return found

    def with_holders(self, packs: set[str]) -> set[str]:
        return packs.union(*(self._header(pack)[1] for pack in packs))

    def _header(self, pack: str) -> tuple[str, list[str]]:
        """Return the pack that it amends, and those that hold its contents. An error of the disk ends the round."""
        if pack not in self._headers:
            self._headers[pack] = "", []
            with contextlib.suppress(FileNotFoundError, ValueError, zlib.error), opened(pack, self._packs_fd) as file:
                start = int(os.pread(file, OFFSET_DIGITS, max(0, os.fstat(file).st_size - OFFSET_DIGITS)), 16)
                text = zlib.decompressobj().decompress(os.pread(file, HEADER_BYTES, start), HEADER_BYTES)
                _, _, parent, holders, *_ = text.decode(errors="replace").split("\0", 4)
                self._headers[pack] = parent if parent.isalnum() else "", holders.split()
        return self._headers[pack]


class _Collector:
    def __init__(self, store_fd: int, packs_fd: int, wall_now: float) -> None:
        self._store_fd, self._packs_fd, self._wall_now = store_fd, packs_fd, wall_now

    def run(self, used: set[str], dropped: set[str], marks_before: float) -> None:
        present, lineages = dict(_dated(self._packs_fd)), Lineages(self._packs_fd)
        recent = {pack for pack, at in present.items() if at > self._wall_now - UNCLAIMED_KEPT_S}
        whole = lineages.with_parents((used & present.keys()) | (recent - lineages.needed_by(dropped)))
        with opened("scans", self._store_fd, os.O_DIRECTORY) as scans:
            _delete(scans, [name for name in os.listdir(scans) if _head_of_scan(name, scans) not in whole])
        _delete(self._packs_fd, present.keys() - lineages.with_holders(whole))
        with opened("written", self._store_fd, os.O_DIRECTORY) as marks:
            before = min(marks_before, self._wall_now - UNCLAIMED_KEPT_S)
            _delete(marks, [name for name, at in _dated(marks) if at < before])


@contextlib.contextmanager
def opened(name: str, folder_fd: int | None, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | flags, dir_fd=folder_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_held_open(pack: str, packs_fd: int) -> bool:
    try:
        with opened(pack, packs_fd) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _head_of_scan(name: str, scans_fd: int) -> str:
    with contextlib.suppress(OSError), opened(name, scans_fd) as file:
        return os.pread(file, NAME_LENGTH, 0).decode(errors="replace")
    return ""


def _dated(folder_fd: int) -> Iterator[tuple[str, float]]:
    for name in os.listdir(folder_fd):
        with contextlib.suppress(FileNotFoundError):
            yield name, os.stat(name, dir_fd=folder_fd, follow_symlinks=False).st_mtime


def _delete(folder_fd: int, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=folder_fd)
