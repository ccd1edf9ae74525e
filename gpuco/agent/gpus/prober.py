"""Tries CUDA itself: at start-up, after it has failed in a job, and until a fault of the host has gone."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpuco.model.gpu import ProbeResult
from gpuco.schedule.events import Probed
from gpuco.schedule.state.node import Node

if TYPE_CHECKING:
    from gpuco.agent.ports import AgentPorts

RETRY_S, MIN_RETRY_REAL_S = 10.0, 0.5


class Prober:
    def __init__(self, node: Node, ports: AgentPorts, site: Callable[[], dict[str, Any]]) -> None:
        self._node, self._ports, self._site = node, ports, site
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
        probe = functools.partial(self._ports.probe_cuda, site, uuids, uuid, node.has_users)
        return Probed(uuid, await self._ports.threads.run(probe))

    async def run(self, deliver: Callable[..., None]) -> None:
        while True:
            retry_s = max(MIN_RETRY_REAL_S, self._ports.clock.real_s(RETRY_S)) if self._node.cuda_problem else None
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), retry_s)
            self._changed.clear()
            wanted, self._wanted = self._wanted, {}
            for uuid in wanted or [None]:
                deliver(await self.take(uuid))
