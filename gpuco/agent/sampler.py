"""Samples the cards. Each has a thread of its own, since an NVML call can block, and must hold up no other."""

from __future__ import annotations

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping

from gpuco.agent.clock import Clock
from gpuco.agent.tracer import Tracer
from gpuco.agent.worker import Worker
from gpuco.devices.backends import Cards
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.schedule.events import Discovered, Event, Sampled

SHORTEST_INTERVAL_S = 0.01  # real time, however fast the clock
PATIENCE_S = 0.5  # real time; a slower card's sample comes with a later round
REDISCOVER_S = 10.0


class Sampler:
    def __init__(self, cards: Cards, clock: Clock, interval_s: float, roots: Callable[[], Mapping[int, int]]) -> None:
        self._cards, self._clock, self._roots = cards, clock, roots
        self._interval_real_s = max(SHORTEST_INTERVAL_S, clock.real_s(interval_s))
        self._readers: dict[str, Worker] = defaultdict(Worker)
        self._tracers: dict[str, Tracer] = defaultdict(Tracer)
        self._discoverer = Worker()
        self._discovered_at = clock.now()
        self._wanted = asyncio.Event()
        self.gpus: tuple[GpuInfo, ...] = cards.discover()

    async def take(self) -> Sampled:
        roots = self._roots()
        readers = {info.uuid: self._readers[info.uuid] for info in self.gpus}
        begun = [
            reader.begin(functools.partial(self._read, uuid, self._tracers[uuid], roots))
            for uuid, reader in readers.items()
            if reader.pending is None
        ]
        if begun:
            await asyncio.wait(begun, timeout=PATIENCE_S)
        return Sampled(tuple(sample for reader in readers.values() if (sample := reader.collect())))

    def sample_now(self) -> None:
        self._wanted.set()

    async def run(self, deliver: Callable[..., None]) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(self._interval_real_s, self._wanted.set)
            await self._wanted.wait()
            self._wanted.clear()
            timer.cancel()
            events: list[Event] = []
            if (gpus := self._discoverer.collect()) and gpus != self.gpus:
                self.gpus = gpus
                events.append(Discovered(gpus))
            sampled = await self.take()
            deliver(*events, sampled)
            due = self._clock.now() - self._discovered_at >= REDISCOVER_S and self._discoverer.pending is None
            if due and any(sample.lost for sample in sampled.samples):
                self._discovered_at = self._clock.now()
                self._discoverer.begin(self._cards.discover)

    def _read(self, uuid: str, tracer: Tracer, roots: Mapping[int, int]) -> GpuSample:
        return tracer.trace(self._cards.read(uuid, self._clock.now()), roots)
