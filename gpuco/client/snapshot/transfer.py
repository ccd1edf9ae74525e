"""Copies a snapshot's packs from one store to another, in pieces that may be lost, repeated or late.

A pack on its way is in the receiver's `incoming` folder. It is only ever appended to, so it is always a true beginning
of that pack. The packs move into the store together, once all are whole.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import os
import time

from gpuco.client.snapshot.hook.packs import needed_by, pack_path
from gpuco.client.snapshot.store import make_folders
from gpuco.common.limits import SNAPSHOT_CHUNK_BYTES
from gpuco.common.units import DAY_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    Spans = Mapping[str, Sequence[int]]  # what one message has of each pack: an offset and a length

TRIES = 5  # the receiver may delete an unused pack that the sender has counted on
LONGEST_NAME = 64


def sizes_of(store: str, packs: Sequence[str]) -> dict[str, int]:
    """Return the size of each pack that the snapshot is read from."""
    return {name: os.stat(pack_path(store, name)).st_size for name in sorted(needed_by(store, checked_names(packs)))}


def messages(sizes: Mapping[str, int], offsets: Mapping[str, int]) -> Iterator[Spans]:
    """Divide the packs, each from its offset on. Small ones share a message."""
    spans, room = {}, SNAPSHOT_CHUNK_BYTES
    for name, offset in offsets.items():
        while length := min(room, sizes[name] - offset):
            spans[name] = offset, length
            offset, room = offset + length, room - length
            if not room:
                yield spans
                spans, room = {}, SNAPSHOT_CHUNK_BYTES
    if spans:
        yield spans


def read(store: str, spans: Spans) -> list[str]:
    """Return the bytes of each span, in base64."""
    pieces = []
    for name, (offset, length) in zip(checked_names(spans), spans.values(), strict=True):
        with open(pack_path(store, name), "rb") as file:
            file.seek(offset)
            pieces.append(base64.b64encode(file.read(min(length, SNAPSHOT_CHUNK_BYTES))).decode())
    return pieces


def write(store: str, spans: Spans, pieces: Sequence[str]) -> None:
    os.makedirs(f"{store}/incoming", 0o700, exist_ok=True)
    for name, (offset, _), piece in zip(checked_names(spans), spans.values(), pieces, strict=True):
        with open(os.open(_incoming(store, name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if offset <= file.seek(0, os.SEEK_END):
                file.seek(offset)
                file.write(base64.b64decode(piece))


@contextlib.contextmanager
def locked(store: str) -> Iterator[None]:
    """Keep unused packs from being deleted meanwhile."""
    make_folders(store)
    descriptor = os.open(store, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def accept(store: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """Move the packs into the store if all have come. Otherwise return the offset from which each is still wanted."""
    absent = [name for name in checked_names(sizes) if _size(pack_path(store, name)) != sizes[name]]
    wanted = {name: size for name in absent if (size := _size(_incoming(store, name))) < sizes[name]}
    if absent and not wanted:
        for name in absent:
            with open(_incoming(store, name), "rb") as file:
                os.fdatasync(file.fileno())
            os.rename(_incoming(store, name), pack_path(store, name))
        _remove_abandoned(store)
    return wanted


def _remove_abandoned(store: str) -> None:
    for name in os.listdir(f"{store}/incoming"):
        with contextlib.suppress(OSError):
            if os.stat(_incoming(store, name)).st_mtime < time.time() - DAY_S:
                os.unlink(_incoming(store, name))


def _incoming(store: str, name: str) -> str:
    return f"{store}/incoming/{name}"


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def checked_names(names: Iterable[str]) -> list[str]:
    for name in (names := list(names)):
        if not (name.isascii() and name.isalnum() and len(name) <= LONGEST_NAME):
            raise ValueError(f"{name[:LONGEST_NAME]!r} cannot name a pack")
    return names
