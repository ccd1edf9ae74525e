"""Samples the cards. Each has a thread of its own, since an NVML call can block, and must hold up no other."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from gpuco.agent.gpus.tracer import Roots, Tracer
from gpuco.common.errors import GpucoError, InputError, NoDriverError
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.queue.ports import Threads
from gpuco.schedule.events import Sampled

if TYPE_CHECKING:
    from gpuco.agent.ports import AgentPorts

SHORTEST_INTERVAL_S = 0.01  # real time, however fast the clock
TIMEOUT_S = 0.5  # real time; a slower card's sample comes with a later round
REDISCOVER_S, MIN_REDISCOVER_REAL_S = 10.0, 0.25
REST_AFTER_S, MIN_REST_AFTER_REAL_S = 60.0, 3.0
DRIVER_TIMEOUT_S = 20.0  # real time

log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, threads: Threads) -> None:
        self.pending: asyncio.Future[Any] | None = None
        self._worker = threads.new_worker()

    def submit(self, call: Callable[[], Any]) -> asyncio.Future[Any]:
        self.pending = self._worker.submit(call)
        return self.pending

    def collect(self) -> Any:
        """Return the call's result, only once. Return None while the call is still running."""
        if self.pending is None or not self.pending.done():
            return None
        finished, self.pending = self.pending, None
        return finished.result()


class Sampler:
    def __init__(
        self, ports: AgentPorts, interval_s: float, new_tracer: Callable[[], Tracer], roots: Callable[[], Roots]
    ) -> None:
        self.gpus: tuple[GpuInfo, ...] = ()
        self.problem: str | None = None  # why there are none
        self._cards, self._clock, self._roots = ports.cards, ports.clock, roots
        self._loop = asyncio.get_running_loop()
        self._interval_real_s = max(SHORTEST_INTERVAL_S, ports.clock.real_s(interval_s))
        self._readers: dict[str, _Worker] = defaultdict(lambda: _Worker(ports.threads))
        self._tracers: dict[str, Tracer] = defaultdict(new_tracer)
        self._discoverer = _Worker(ports.threads)
        self._discovered_at = self._loop.time()
        self._wanted = asyncio.Event()
        self._vacated: set[str] = set()
        self.has_let_go = False  # of the driver
        self._lets_go = False
        self._needed_at = self._loop.time()

    @property
    def is_resting(self) -> bool:
        """Whether it has stopped reading the cards, since nothing has needed them lately. A laptop's can then sleep."""
        return self._loop.time() - self._needed_at > max(MIN_REST_AFTER_REAL_S, self._clock.real_s(REST_AFTER_S))

    def keep_awake(self) -> None:
        if self.is_resting:
            self._wanted.set()
        self._needed_at = self._loop.time()

    def let_go(self, on: bool) -> None:
        """Close the driver after the round that is under way, or open it again."""
        if on != self._lets_go:
            self._lets_go = on
            self._wanted.set()

    async def find_cards(self, waits_for_driver: bool) -> None:
        """Discover the cards. A service starts without any, since its driver may load late."""
        found = self._discoverer.submit(self._cards.discover)
        await asyncio.wait([found], timeout=DRIVER_TIMEOUT_S if waits_for_driver else None)
        if found.done() and (error := found.exception()) and (isinstance(error, InputError) or not waits_for_driver):
            raise error
        self.problem = None if found.done() else "NVML does not answer."
        self._take_discovery()

    async def take(self, uuids: Collection[str] | None = None) -> Sampled:
        roots = self._roots()
        readers = {info.uuid: self._readers[info.uuid] for info in self.gpus if uuids is None or info.uuid in uuids}
        begun = [
            reader.submit(functools.partial(self._read, uuid, self._tracers[uuid], roots))
            for uuid, reader in readers.items()
            if reader.pending is None
        ]
        if begun:
            await asyncio.wait(begun, timeout=TIMEOUT_S)
        return Sampled(tuple(sample for reader in readers.values() if (sample := reader.collect())))

    def sample_now(self, uuids: Collection[str]) -> None:
        """Sample these cards at once. A card takes its next job only when a sample shows that the last has left."""
        if uuids:
            self._vacated.update(uuids)
            self._wanted.set()

    async def run(self, deliver: Callable[[Sampled, bool, bool], None]) -> None:
        due_at = self._loop.time() + self._interval_real_s
        while True:
            timer = self._loop.call_later(due_at - self._loop.time(), self._wanted.set)
            await self._wanted.wait()
            self._wanted.clear()
            timer.cancel()
            vacated, self._vacated = self._vacated, set()
            is_full_round = not vacated or self._loop.time() >= due_at
            await self._close_or_reopen()
            has_discovered, is_reading = self._take_discovery(), not (self._lets_go or self.is_resting)
            sampled = await self.take((None if is_full_round else vacated) if is_reading else ())
            deliver(sampled, has_discovered, is_full_round)
            if is_full_round:
                due_at = self._loop.time() + self._interval_real_s
            since_s = self._loop.time() - self._discovered_at
            is_due = since_s >= max(MIN_REDISCOVER_REAL_S, self._clock.real_s(REDISCOVER_S))
            if is_due and is_reading and self._discoverer.pending is None:
                self._discovered_at = self._loop.time()
                self._discoverer.submit(self._cards.discover)

    async def _close_or_reopen(self) -> None:
        if self.has_let_go == self._lets_go:
            return
        # A call that hangs holds the driver, and closing the library under it could crash the agent.
        if any(each.pending and not each.pending.done() for each in (self._discoverer, *self._readers.values())):
            return
        self.has_let_go, closes = False, self._lets_go
        await asyncio.wait([self._discoverer.submit(self._cards.close if closes else self._cards.discover)])
        self.has_let_go = closes

    def _take_discovery(self) -> bool:
        try:
            gpus: tuple[GpuInfo, ...] | None = self._discoverer.collect()
        except GpucoError as error:
            problem = error.problem if isinstance(error, NoDriverError) else str(error)
            if problem != self.problem:
                log.warning("Waiting for the driver. %s", problem)
            self.problem = problem
            return False
        if not gpus:
            return False
        if self.problem:
            log.info("The driver answers")
        before, self.gpus, self.problem = self.gpus, gpus, None
        return gpus != before

    def _read(self, uuid: str, tracer: Tracer, roots: Roots) -> GpuSample:
        return tracer.trace(self._cards.read(uuid, self._clock.now()), roots)
