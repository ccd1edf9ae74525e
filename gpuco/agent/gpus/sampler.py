"""Samples the cards in rounds. One that is slow holds up no other, and one that misses its deadline is lost."""

from __future__ import annotations

import asyncio
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection

from gpuco.agent.gpus.driver import Driver
from gpuco.agent.gpus.tracer import Roots, Tracer
from gpuco.devices.backends import Cards
from gpuco.model.gpu import GpuSample
from gpuco.queue.clock import Clock
from gpuco.schedule.events import Sampled

SHORTEST_INTERVAL_S = 0.01  # real time, however fast the clock
TIMEOUT_S = 0.5  # real time; a slower card's sample comes with a later round
REST_AFTER_S, MIN_REST_AFTER_REAL_S = 60.0, 3.0


class Sampler:
    def __init__(
        self,
        driver: Driver,
        clock: Clock,
        interval_s: float,
        new_tracer: Callable[[], Tracer],
        roots: Callable[[], Roots],
    ) -> None:
        self._driver, self._clock, self._roots = driver, clock, roots
        self._loop = asyncio.get_running_loop()
        self._interval_real_s = max(SHORTEST_INTERVAL_S, clock.real_s(interval_s))
        self._reads: dict[str, asyncio.Future[GpuSample]] = {}
        self._hung_at: dict[str, float] = {}
        self._tracers: dict[str, Tracer] = defaultdict(new_tracer)
        self._wanted = asyncio.Event()
        self._vacated: set[str] = set()
        self._needed_at = self._loop.time()

    @property
    def is_resting(self) -> bool:
        """Whether it has stopped reading the cards, since nothing has needed them lately. A laptop's can then sleep."""
        return self._loop.time() - self._needed_at > max(MIN_REST_AFTER_REAL_S, self._clock.real_s(REST_AFTER_S))

    def keep_awake(self) -> None:
        if self.is_resting:
            self._wanted.set()
        self._needed_at = self._loop.time()

    async def take(self, uuids: Collection[str] | None = None) -> Sampled:
        driver, roots, begun = self._driver, self._roots(), []
        wanted = [info.uuid for info in driver.gpus if driver.is_in_use and (uuids is None or info.uuid in uuids)]
        for uuid in wanted:
            if driver.hangs(uuid):
                self._hung_at[uuid] = self._clock.now()
            elif uuid not in self._reads:
                self._reads[uuid] = driver.submit(uuid, functools.partial(self._read, uuid, self._tracers[uuid], roots))
                begun.append(self._reads[uuid])
        if begun:
            await asyncio.wait(begun, timeout=TIMEOUT_S)
        return Sampled(tuple(filter(None, map(self._collect, wanted))))

    def sample_now(self, uuids: Collection[str]) -> None:
        """Sample these cards at once. A card takes its next job only when a sample shows that the last has left."""
        if uuids:
            self._vacated.update(uuids)
            self._wanted.set()

    async def run(self, deliver: Callable[[Sampled, bool], None]) -> None:
        due_at = self._loop.time() + self._interval_real_s
        while True:
            timer = self._loop.call_later(due_at - self._loop.time(), self._wanted.set)
            await self._wanted.wait()
            self._wanted.clear()
            timer.cancel()
            vacated, self._vacated = self._vacated, set()
            is_full_round = not vacated or self._loop.time() >= due_at
            deliver(await self.take(() if self.is_resting else None if is_full_round else vacated), is_full_round)
            if is_full_round:
                due_at = self._loop.time() + self._interval_real_s

    def _collect(self, uuid: str) -> GpuSample | None:
        if uuid not in self._reads or not self._reads[uuid].done():
            has_hung = uuid in self._hung_at and self._driver.hangs(uuid)
            return GpuSample(uuid, self._clock.now(), lost=True) if has_hung else None
        sample = self._reads.pop(uuid).result()
        if sample.at < self._hung_at.pop(uuid, -math.inf):  # a part of its readings is from before the hang
            return GpuSample(uuid, self._clock.now(), lost=True, errors=sample.errors)
        return sample

    def _read(self, uuid: str, tracer: Tracer, roots: Roots, cards: Cards) -> GpuSample:
        return tracer.trace(cards.read(uuid, self._clock.now()), roots)
