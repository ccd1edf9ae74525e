"""Changes power limits for the core. The old one is on disk first, so that even a crash is undone."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Callable

from gpuco.common.threads import Worker
from gpuco.devices.backends import Cards
from gpuco.queue.store import Store
from gpuco.schedule.events import PowerLimitRefused

KEY = "power limits"
log = logging.getLogger(__name__)


class PowerLimits:
    def __init__(self, store: Store, cards: Cards) -> None:
        self._store, self._cards = store, cards
        self._originals_w: dict[str, float] = store.get_value(KEY) or {}
        self._wanted_w: dict[str, float | None] = {}
        self._changed = asyncio.Event()

    def want(self, uuid: str, limit_w: float | None) -> None:
        self._wanted_w[uuid] = limit_w
        self._changed.set()

    def restore_all(self) -> None:
        """Restore every changed limit. The agent does this when it ends, and when it starts after a crash."""
        for uuid, limit_w in list(self._originals_w.items()):
            if problem := self._cards.set_power_limit(uuid, limit_w):
                log.warning("The power limit of %s could not be restored to %.0f W: %s", uuid, limit_w, problem)
            else:
                self._remember(uuid, None)

    async def run(self, deliver: Callable[..., None]) -> None:
        await self._changed.wait()
        worker = Worker()  # most agents never need one
        while True:
            while self._wanted_w:
                uuid = next(iter(self._wanted_w))
                if problem := await self._apply(worker, uuid, self._wanted_w.pop(uuid)):
                    deliver(PowerLimitRefused(uuid, problem))
            self._changed.clear()
            await self._changed.wait()

    async def _apply(self, worker: Worker, uuid: str, limit_w: float | None) -> str | None:
        is_first = uuid not in self._originals_w
        if is_first:
            if limit_w is None:
                return None
            if (original_w := await worker.submit(lambda: self._cards.power_limit(uuid))) is None:
                return "it cannot be read"
            if not self._remember(uuid, original_w):
                return "the old one cannot be stored"
        wanted_w = min(limit_w or self._originals_w[uuid], self._originals_w[uuid])
        problem: str | None = await worker.submit(lambda: self._cards.set_power_limit(uuid, wanted_w))
        if is_first if problem else limit_w is None:  # the card has its own limit
            self._remember(uuid, None)
        return problem

    def _remember(self, uuid: str, original_w: float | None) -> bool:
        self._originals_w = {key: value for key, value in (self._originals_w | {uuid: original_w}).items() if value}
        with contextlib.suppress(sqlite3.OperationalError):
            with self._store.transaction:
                self._store.set_value(KEY, self._originals_w)
            return True
        return False
