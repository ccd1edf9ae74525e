"""Runs blocking calls outside the agent's event loop. Unlike an executor's, these threads cannot block its exit."""

from __future__ import annotations

import asyncio
import concurrent.futures
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs one call at a time."""

    def __init__(self) -> None:
        self.pending: asyncio.Future[Any] | None = None
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], concurrent.futures.Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, call: Callable[[], Any]) -> asyncio.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        self.pending = asyncio.wrap_future(future)
        self._calls.put((call, future))
        return self.pending

    def collect(self) -> Any:
        """Return the call's result, only once. Return None while the call is still running."""
        if self.pending is None or not self.pending.done():
            return None
        finished, self.pending = self.pending, None
        return finished.result()

    def _work(self) -> None:
        while True:
            _run_and_set_result(*self._calls.get())


async def run_in_thread(call: Callable[[], T]) -> T:
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=_run_and_set_result, args=(call, future), daemon=True).start()
    return await asyncio.wrap_future(future)


def _run_and_set_result(call: Callable[[], T], future: concurrent.futures.Future[T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
