"""Wakes whoever waits for a sort of change."""

from __future__ import annotations

import asyncio


class ChangeSignal:
    def __init__(self) -> None:
        self.count = 0
        self._waiting: set[asyncio.Future[None]] = set()

    def fire(self) -> None:
        self.count += 1
        waiting, self._waiting = self._waiting, set()
        for future in waiting:
            future.set_result(None)

    async def after(self, count: int, timeout_s: float | None = None) -> None:
        """Wait for the next change. Return at once if there has been one since the count was `count`."""
        if count == self.count:
            self._waiting.add(future := asyncio.get_running_loop().create_future())
            try:
                await asyncio.wait([future], timeout=timeout_s)
            finally:
                self._waiting.discard(future)
