"""Samples the cards. Each has a thread of its own, since an NVML call can block, and must hold up no other."""

from __future__ import annotations

import asyncio
import functools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gpuco.agent.gpus.tracer import Tracer
from gpuco.common.errors import GpucoError, InputError, NoDriverError
from gpuco.common.threads import Worker
from gpuco.devices.backends import Cards
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.queue.clock import Clock
from gpuco.schedule.events import Sampled

SHORTEST_INTERVAL_S = 0.01  # real time, however fast the clock
TIMEOUT_S = 0.5  # real time; a slower card's sample comes with a later round
REDISCOVER_S = 10.0
DRIVER_TIMEOUT_S = 20.0  # real time

log = logging.getLogger(__name__)


class Sampler:
    def __init__(self, cards: Cards, clock: Clock, interval_s: float, roots: Callable[[], Mapping[int, int]]) -> None:
        self.gpus: tuple[GpuInfo, ...] = ()
        self.problem: str | None = None  # why there are none
        self._cards, self._clock, self._roots = cards, clock, roots
        self._interval_real_s = max(SHORTEST_INTERVAL_S, clock.real_s(interval_s))
        self._readers: dict[str, Worker] = defaultdict(Worker)
        self._tracers: dict[str, Tracer] = defaultdict(Tracer)
        self._discoverer = Worker()
        self._discovered_at = clock.now()
        self._wanted = asyncio.Event()
        self._vacated: set[str] = set()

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
        due_at = time.monotonic() + self._interval_real_s
        while True:
            timer = asyncio.get_running_loop().call_later(due_at - time.monotonic(), self._wanted.set)
            await self._wanted.wait()
            self._wanted.clear()
            timer.cancel()
            vacated, self._vacated = self._vacated, set()
            is_full_round = not vacated or time.monotonic() >= due_at
            has_discovered = self._take_discovery()
            sampled = await self.take(None if is_full_round else vacated)
            deliver(sampled, has_discovered, is_full_round)
            if is_full_round:
                due_at = time.monotonic() + self._interval_real_s
            is_due = self._clock.now() - self._discovered_at >= REDISCOVER_S and self._discoverer.pending is None
            if is_due and (not self.gpus or any(sample.lost for sample in sampled.samples)):
                self._discovered_at = self._clock.now()
                self._discoverer.submit(self._cards.discover)

    def _take_discovery(self) -> bool:
        try:
            gpus = self._discoverer.collect()
        except GpucoError as error:
            problem = error.problem if isinstance(error, NoDriverError) else str(error)
            if problem != self.problem:
                log.warning("Waiting for the driver. %s", problem)
            self.problem = problem
            return False
        if not gpus or gpus == self.gpus:
            return False
        if self.problem:
            log.info("The driver answers")
        self.gpus, self.problem = gpus, None
        return True

    def _read(self, uuid: str, tracer: Tracer, roots: Mapping[int, int]) -> GpuSample:
        return tracer.trace(self._cards.read(uuid, self._clock.now()), roots)
