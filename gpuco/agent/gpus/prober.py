"""Tries CUDA itself: at start-up, after it has failed in a job, and until a fault of the host has gone."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from gpuco.common.threads import run_in_thread
from gpuco.devices.probe import probe
from gpuco.model.gpu import ProbeResult
from gpuco.queue.clock import Clock
from gpuco.schedule.events import Probed
from gpuco.schedule.state.node import Node

RETRY_S, MIN_RETRY_REAL_S = 10.0, 0.5


class Prober:
    def __init__(self, node: Node, clock: Clock, site: Callable[[], dict[str, Any]]) -> None:
        self._node, self._clock, self._site = node, clock, site
        self._wanted: dict[str | None, None] = {}
        self._changed = asyncio.Event()

    def want(self, uuid: str | None) -> None:
        self._wanted[uuid] = None
        self._changed.set()

    async def take(self, uuid: str | None) -> Probed:
        node, site = self._node, self._site()
        if not (node.config.gpus.probe_cuda and node.cards) or node.drain.releases_driver:
            return Probed(uuid, ProbeResult("unknown"))
        uuids = [each for each, card in node.cards.items() if not card.lost]
        return Probed(uuid, await run_in_thread(lambda: probe(site, uuids, uuid, bypasses_mps=node.has_users)))

    async def run(self, deliver: Callable[..., None]) -> None:
        while True:
            retry_s = max(MIN_RETRY_REAL_S, self._clock.real_s(RETRY_S)) if self._node.cuda_problem else None
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), retry_s)
            self._changed.clear()
            wanted, self._wanted = self._wanted, {}
            for uuid in wanted or [None]:
                deliver(await self.take(uuid))
