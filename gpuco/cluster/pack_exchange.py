"""The end of a transfer of packs that is on the head, or on a node."""

from __future__ import annotations

import asyncio
import fcntl
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuco.client.snapshot import transfer
from gpuco.client.snapshot.hook.packs import pack_path
from gpuco.common.threads import run_in_thread

if TYPE_CHECKING:
    from gpuco.client.snapshot.transfer import Spans

PINNED_S = 120.0  # real time, in which a snapshot's jobs must follow it
MOST_PINS = 256


class PackExchange:
    def __init__(self) -> None:
        self._pins: dict[str, tuple[int, asyncio.TimerHandle]] = {}  # by path, the oldest first
        self._accepting = threading.Lock()  # two senders may offer the same pack, and only one can move it

    async def carry_out(self, step: str, store: str, *arguments: Any) -> tuple[Any, str | None]:
        """Call one of the methods below. Return its result, and what went wrong, if anything did."""
        try:
            return await getattr(self, step)(store, *arguments), None
        except (OSError, ValueError) as error:
            return None, getattr(error, "strerror", None) or str(error)

    async def offer(self, store: str, packs: Sequence[str], sizes: dict[str, int]) -> dict[str, int]:
        """Return what is still wanted. If nothing is, the snapshot is safe from deletion for a while."""

        def accept() -> tuple[dict[str, int], dict[str, int]]:
            with self._accepting, transfer.locked(store):
                wanted = transfer.accept(store, sizes)
                paths = [] if wanted else [pack_path(store, name) for name in sizes if name in packs]
                return wanted, {path: _pin(path) for path in paths}

        wanted, pins = await run_in_thread(accept)
        for path, descriptor in pins.items():
            self._unpin(path)
            self._pins[path] = descriptor, asyncio.get_running_loop().call_later(PINNED_S, self._unpin, path)
        for path in list(self._pins)[:-MOST_PINS]:
            self._unpin(path)
        return wanted

    async def write(self, store: str, spans: Spans, pieces: Sequence[str]) -> None:
        await run_in_thread(lambda: transfer.write(store, spans, pieces))

    async def sizes(self, store: str, packs: Sequence[str]) -> dict[str, int]:
        return await run_in_thread(lambda: transfer.sizes_of(store, packs))

    async def read(self, store: str, spans: Spans) -> list[str]:
        return await run_in_thread(lambda: transfer.read(store, spans))

    def _unpin(self, path: str) -> None:
        if pin := self._pins.pop(path, None):
            os.close(pin[0])
            pin[1].cancel()


def _pin(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor
