"""Samples the cards on a thread of its own, since NVML can block, and traces each process to its job."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from gpuco.agent.clock import Clock
from gpuco.devices.nvml import Adapter
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.schedule.events import Discovered, Event, Sampled
from gpuco.supervisor import processes

SHORTEST_INTERVAL_S = 0.01  # real time, however fast the clock
REDISCOVER_S = 10.0


class Tracer:
    def __init__(self) -> None:
        self._known: dict[int, int] = {}  # job by pid: NVML can list a process after /proc has dropped it

    def trace(self, samples: tuple[GpuSample, ...], roots: Mapping[int, int]) -> tuple[GpuSample, ...]:
        """`roots` gives the job of each supervisor's pid."""
        pids = {process.pid for sample in samples for process in sample.processes or ()}
        jobs = {pid: self._known.get(pid) or _job_of(pid, roots) for pid in pids}
        self._known = {pid: job_id for pid, job_id in jobs.items() if job_id and job_id in roots.values()}
        return tuple(
            replace(sample, processes=tuple(replace(p, job_id=self._known.get(p.pid)) for p in sample.processes))
            if sample.processes
            else sample
            for sample in samples
        )


def _job_of(pid: int, roots: Mapping[int, int]) -> int | None:
    while pid not in roots:
        process = processes.look_up(pid) if roots else None
        if process is None:
            return None
        pid = process.parent
    return roots[pid]


class Sampler:
    def __init__(
        self, adapter: Adapter, clock: Clock, interval_s: float, roots: Callable[[], Mapping[int, int]]
    ) -> None:
        self._adapter, self._clock, self._roots = adapter, clock, roots
        self._interval_real_s = max(SHORTEST_INTERVAL_S, clock.real_s(interval_s))
        self._tracer = Tracer()
        self._gpus: tuple[GpuInfo, ...] = ()
        self._rediscover_at: float | None = 0.0
        self._wanted = threading.Event()
        self._delivered = threading.Event()

    def take(self) -> list[Event]:
        events: list[Event] = []
        if self._rediscover_at is not None and self._clock.now() >= self._rediscover_at:
            self._rediscover_at = None
            if (gpus := self._adapter.discover()) != self._gpus:
                self._gpus = gpus
                events.append(Discovered(gpus))
        samples = self._adapter.sample(self._clock.now())
        if self._rediscover_at is None and any(sample.lost for sample in samples):
            self._rediscover_at = self._clock.now() + REDISCOVER_S
        return [*events, Sampled(self._tracer.trace(samples, self._roots()))]

    def sample_now(self) -> None:
        self._wanted.set()

    def start(self, deliver: Callable[[list[Event]], None], fail: Callable[[Exception], None]) -> None:
        loop = asyncio.get_running_loop()

        def hand_over(events: list[Event]) -> None:
            deliver(events)
            self._delivered.set()

        def keep_sampling() -> None:
            try:
                while True:
                    self._wanted.wait(self._interval_real_s)
                    self._wanted.clear()
                    self._delivered.clear()
                    loop.call_soon_threadsafe(hand_over, self.take())
                    self._delivered.wait()
            except Exception as error:
                if not loop.is_closed():
                    loop.call_soon_threadsafe(fail, error)

        threading.Thread(target=keep_sampling, name="sampler", daemon=True).start()
