"""What a queue service takes from the machine. A simulation passes its own, and so needs no thread or real time.

Intervals of real time are measured with the event loop's `time()`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from gpuco.common.threads import DaemonThreads
from gpuco.queue.clock import Clock
from gpuco.queue.store import Store
from gpuco.settings.speed import clock_speed

T = TypeVar("T")


class Worker(Protocol):
    def submit(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a blocking call, once all that were submitted to this worker before it have returned."""


class Threads(Protocol):
    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a blocking call beside all others."""

    def new_worker(self) -> Worker: ...


@dataclass(frozen=True)
class Ports:
    clock: Clock
    threads: Threads


def real_ports(store: Store) -> Ports:
    return Ports(Clock(clock_speed(), store.anchor(), store.latest_time()), DaemonThreads())
