"""Seals a user's packs of code for the head, and puts those that come from there into the user's store.

A store is its user's, and this runs as root. So it follows no link there, and reads no file of another owner.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gpuco.agent.seals.cipher import TAG_BYTES, Seals
from gpuco.client.snapshot import transfer
from gpuco.client.snapshot.hook.packs import pack_path
from gpuco.common.errors import GpucoError
from gpuco.common.limits import SNAPSHOT_CHUNK_BYTES
from gpuco.common.paths import Home
from gpuco.model.lab import LabUser
from gpuco.queue.code_store import Lineages, opened

SEALED_BLOCK_BYTES = SNAPSHOT_CHUNK_BYTES
BLOCK_BYTES = SEALED_BLOCK_BYTES - TAG_BYTES
GONE = "The snapshot of the code is gone. Repeat the command."
Spans = Mapping[str, Sequence[int]]


def sealed_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    return {name: size + TAG_BYTES * -(-size // BLOCK_BYTES) for name, size in sizes.items()}


class UserPacks:
    """Its methods block. A pack is sealed in blocks, each of which names its user, its pack and its place."""

    _installing = threading.Lock()  # two parts of a job may bring the same pack

    def __init__(self, home: Home, seals: Seals, user: LabUser) -> None:
        self._seals, self._user, self._store = seals, user, home.code_of(user.uid)
        self._arrivals = os.path.join(home.state_dir, "lab-arrivals", str(user.uid))  # a store that only root enters

    def sizes_needed_by(self, packs: Iterable[str]) -> dict[str, int]:
        with self._folder() as folder:
            names = Lineages(folder).needed_by(_checked(packs))
            sizes = {name: self._size_of(name, folder) for name in _checked(sorted(names))}
        if not all(sizes.values()):
            raise GpucoError(GONE)
        return sizes

    def read_sealed(self, sizes: Mapping[str, int], spans: Spans) -> list[str]:
        """Return these spans of the sealed packs, in base64."""

        def sealed_block(name: str, index: int) -> bytes:
            with self._folder() as folder, opened(name, folder) as file:
                if not self._is_own(os.fstat(file)):
                    raise GpucoError(GONE)
                block = os.pread(file, BLOCK_BYTES, index * BLOCK_BYTES)
            return self._seals.encrypt(block, self._purpose(name, sizes[name], index))

        return [_piece(name, offset, length, sealed_block) for name, (offset, length) in spans.items()]

    def open_block(self, name: str, size: int, index: int, sealed: bytes) -> bytes:
        return self._seals.decrypt(sealed, self._purpose(name, size, index))

    def write_sealed(self, spans: Spans, pieces: tuple[str, ...]) -> None:
        transfer.write(self._arrivals, spans, pieces)

    def install(self, sizes: Mapping[str, int], gid: int) -> dict[str, int]:
        """Move what has arrived into the store. Return the offset from which each sealed pack is still wanted."""
        with self._installing, self._folder() as folder, transfer.locked(self._arrivals):
            absent = {name: size for name, size in sizes.items() if self._size_of(name, folder) != size}
            if wanted := transfer.accept(self._arrivals, sealed_sizes(absent)):
                return wanted
            for name, size in absent.items():
                self._install(name, size, gid, folder)
        return {}

    @contextlib.contextmanager
    def kept_from_deletion(self) -> Iterator[None]:
        """Raise BlockingIOError while unused packs are being deleted. It does not block."""
        with opened(self._store, None, os.O_DIRECTORY) as store:
            fcntl.flock(store, fcntl.LOCK_SH | fcntl.LOCK_NB)
            yield

    def _install(self, name: str, size: int, gid: int, folder: int) -> None:
        arrived, plain = Path(pack_path(self._arrivals, name)), Path(self._arrivals, "opened")
        try:
            with arrived.open("rb") as source, plain.open("wb") as target:
                for index in range(-(-size // BLOCK_BYTES)):
                    target.write(self.open_block(name, size, index, source.read(SEALED_BLOCK_BYTES)))
                target.flush()
                os.fdatasync(target.fileno())
                os.fchown(target.fileno(), self._user.uid, gid)
            os.rename(plain, name, dst_dir_fd=folder)
        finally:
            arrived.unlink()
            plain.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _folder(self) -> Iterator[int]:
        with opened(self._store, None, os.O_DIRECTORY) as store, opened("packs", store, os.O_DIRECTORY) as packs:
            yield packs

    def _size_of(self, name: str, folder: int) -> int:
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return 0
        return status.st_size if self._is_own(status) else 0

    def _is_own(self, status: os.stat_result) -> bool:
        """A hard link could lead to a file that only root may read."""
        return stat.S_ISREG(status.st_mode) and status.st_uid == os.stat(self._store).st_uid

    def _purpose(self, name: str, size: int, index: int) -> str:
        return f"pack {self._user.name} {self._user.uid} {name} {size} {index}"


def blocks_over(offset: int, length: int, block_bytes: int) -> range:
    return range(offset // block_bytes, -(-(offset + length) // block_bytes))


def _piece(name: str, offset: int, length: int, block_at: Callable[[str, int], bytes]) -> str:
    blocks = b"".join(block_at(name, index) for index in blocks_over(offset, length, SEALED_BLOCK_BYTES))
    return base64.b64encode(blocks[offset % SEALED_BLOCK_BYTES :][:length]).decode()


def _checked(names: Iterable[str]) -> list[str]:
    try:
        return transfer.checked_names(names)
    except ValueError:
        raise GpucoError("The request names no valid snapshot.") from None
