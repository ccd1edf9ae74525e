"""Changes power limits for the core. The old one is on disk first, so that even a crash is undone.

A limit that gpuco did not set is an administrator's. It becomes the card's own, and is never raised.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator

from gpuco.common.errors import GpucoError
from gpuco.devices.backends import Cards
from gpuco.queue.ports import Threads, Worker
from gpuco.queue.store import Store
from gpuco.schedule.events import PowerLimitInherited, PowerLimitRefused
from gpuco.schedule.state.power import SAME_W

ORIGINALS_KEY, OURS_KEY = "power limits", "power limits set"
CLOSE_TIMEOUT_S = 5.0
log = logging.getLogger(__name__)


class PowerLimits:
    def __init__(self, store: Store, cards: Cards, threads: Threads) -> None:
        self._store, self._cards, self._threads = store, cards, threads
        self._originals_w: dict[str, float] = store.get_value(ORIGINALS_KEY) or {}
        # Before and after the latest change, since a crash may have come between recording it and making it.
        self._ours_w: dict[str, list[float]] = store.get_value(OURS_KEY) or {}
        self._wanted_w: dict[str, float | None] = {}
        self._changed = asyncio.Event()
        self._lock = threading.Lock()
        self._is_closed = False

    def want(self, uuid: str, limit_w: float | None) -> None:
        self._wanted_w[uuid] = limit_w
        self._changed.set()

    def inherited(self) -> Iterator[PowerLimitInherited]:
        """Yield the limits that an earlier agent left, for a core that is to carry on with them."""
        for uuid, original_w in self._originals_w.items():
            present_w = self._cards.power_limit(uuid)
            if present_w is not None and self._is_ours(uuid, present_w):
                yield PowerLimitInherited(uuid, original_w, present_w)

    def restore_all(self) -> None:
        """Restore every changed limit. The agent does this when it ends, and when it starts after a crash."""
        for uuid, limit_w in list(self._originals_w.items()):
            present_w = self._cards.power_limit(uuid)
            is_ours = present_w is None or self._is_ours(uuid, present_w)
            if is_ours and (problem := self._cards.set_power_limit(uuid, limit_w)):
                log.warning("The power limit of %s could not be restored to %.0f W: %s", uuid, limit_w, problem)
            else:
                self._forget(uuid)

    def close(self, restores: bool) -> None:
        self._is_closed = True
        if self._lock.acquire(timeout=CLOSE_TIMEOUT_S):  # a change that is under way must not land after the restore
            self._lock.release()
        if restores and self._originals_w:
            if (
                self._cards.power_limit(next(iter(self._originals_w))) is None
            ):  # the agent may have let go of the driver
                with contextlib.suppress(GpucoError):
                    self._cards.discover()
            self.restore_all()

    async def run(self, deliver: Callable[..., None]) -> None:
        await self._changed.wait()
        worker = self._threads.new_worker()  # most agents never need one
        while True:
            while self._wanted_w:
                uuid = next(iter(self._wanted_w))
                if problem := await self._apply(worker, uuid, self._wanted_w.pop(uuid)):
                    deliver(PowerLimitRefused(uuid, problem))
            self._changed.clear()
            await self._changed.wait()

    async def _apply(self, worker: Worker, uuid: str, limit_w: float | None) -> str | None:
        if limit_w is None and uuid not in self._originals_w:
            return None
        if (present_w := await worker.submit(functools.partial(self._cards.power_limit, uuid))) is None:
            return "it cannot be read"
        is_ours = self._is_ours(uuid, present_w)
        original_w = self._originals_w[uuid] if is_ours else present_w
        wanted_w, problem = min(limit_w or original_w, original_w), None
        if wanted_w != present_w:
            self._originals_w[uuid], self._ours_w[uuid] = original_w, [present_w, wanted_w]
            # On a full disk, a limit whose original is stored must still follow the heat and the budget.
            if not self._save() and not is_ours:
                problem = "the old one cannot be stored"
            else:
                problem = await worker.submit(functools.partial(self._set, uuid, wanted_w))
        if not problem and uuid in self._ours_w:
            self._ours_w[uuid] = [wanted_w]
        if (present_w if problem else wanted_w) == original_w:
            self._forget(uuid)
        return problem

    def _set(self, uuid: str, limit_w: float) -> str | None:
        with self._lock:
            return "the agent is ending" if self._is_closed else self._cards.set_power_limit(uuid, limit_w)

    def _is_ours(self, uuid: str, present_w: float) -> bool:
        """Whether gpuco set this limit. Older versions recorded only the original, so then any limit counts."""
        ours_w = self._ours_w.get(uuid, [present_w])
        return uuid in self._originals_w and any(abs(present_w - each_w) < SAME_W for each_w in ours_w)

    def _forget(self, uuid: str) -> None:
        self._ours_w.pop(uuid, None)
        if self._originals_w.pop(uuid, None):
            self._save()

    def _save(self) -> bool:
        with contextlib.suppress(sqlite3.OperationalError):
            with self._store.transaction:
                self._store.set_value(ORIGINALS_KEY, self._originals_w)
                self._store.set_value(OURS_KEY, self._ours_w)
            return True
        return False
