"""Runs blocking calls outside the agent's event loop. Unlike an executor's, these threads cannot block its exit."""

from __future__ import annotations

import asyncio
import concurrent.futures
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class WorkerThread:
    """Runs one call at a time, in order."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], concurrent.futures.Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, call: Callable[[], T]) -> asyncio.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        self._calls.put((call, future))
        return asyncio.wrap_future(future)

    def _work(self) -> None:
        while True:
            _run_and_set_result(*self._calls.get())


class DaemonThreads:
    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        return run_in_thread(call)

    def new_worker(self) -> WorkerThread:
        return WorkerThread()


def run_in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=_run_and_set_result, args=(call, future), daemon=True).start()
    return asyncio.wrap_future(future)


def _run_and_set_result(call: Callable[[], T], future: concurrent.futures.Future[T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
