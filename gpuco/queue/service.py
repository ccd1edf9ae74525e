"""What a node's agent and a cluster's coordinator have in common: a stored queue, and requests that change it."""

from __future__ import annotations

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpuco.agent.execution.runner import Runner
from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.common.paths import Home
from gpuco.model.job import Request
from gpuco.queue.change_signal import ChangeSignal
from gpuco.queue.clock import Clock
from gpuco.queue.intake import Intake
from gpuco.queue.lifecycle import Lifecycle
from gpuco.queue.notifier import Notifier
from gpuco.queue.store import Store
from gpuco.queue.tasks import Tasks
from gpuco.schedule import events
from gpuco.schedule.core import Core

if TYPE_CHECKING:
    from gpuco.queue.views.job import JobViews


class QueueService(ABC):
    def __init__(self, home: Home, store: Store, clock: Clock, core: Core, locks: CardLocks) -> None:
        self.home, self.store, self.clock, self.core, self.node = home, store, clock, core, core.node
        self.estimator = core.estimator
        self.node.clock_speed = clock.speed
        self.lifecycle = Lifecycle(store)
        self.changed = ChangeSignal()  # a job or a card's state has, or something was decided
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.cluster_polls: dict[str, tuple[float, tuple[int, ...]]] = {}  # when a user's cluster last asked, of whom
        self.tasks = Tasks(self.fail)
        self.runner: Runner = Runner(home, clock, self.node, locks, self.feed, self.tasks)
        self._intake = Intake(store, self.node)
        self._notifier = Notifier(home, store, self.runner, clock.now)

    @abstractmethod
    def feed(self, *batch: events.Event) -> None:
        """The core hears of these and of what has changed in the store."""

    @abstractmethod
    def catch_up(self) -> None:
        """Before a request."""

    @abstractmethod
    def views(self, viewer: str | None) -> JobViews: ...

    @abstractmethod
    def stop_jobs(self, job_ids: Sequence[int], grace_s: float) -> None:
        """They are running."""

    @abstractmethod
    def with_cards(self, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request: ...

    @abstractmethod
    def refusal(self, request: Request, environment: dict[str, str]) -> str | None:
        """Why it could never be met."""

    def cards_by_node(self) -> dict[str, int]:
        return {"": len(self.node.cards)}

    @contextlib.contextmanager
    def changing(self) -> Iterator[float]:
        """For a change to the store that was asked for. It gives the time, and the core hears of the change."""
        with self.store.transaction:
            yield self.clock.now()
        self.feed()
        self.changed.fire()
        self._notifier.look()

    def open_time_gates(self) -> None:
        if (due_at := self.store.jobs.next_time_gate()) and due_at <= self.clock.now():
            with self.changing() as now:
                self.store.jobs.open_time_gates(now)

    def fail(self, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_exception(error)
