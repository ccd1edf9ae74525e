"""Has a resting agent read its cards before it answers a request about them."""

from __future__ import annotations

from typing import Any

from gpuco.agent.handlers.routes import NODE_ROUTES
from gpuco.agent.service import Agent
from gpuco.protocol import requests
from gpuco.queue.handlers.router import Router
from gpuco.server.listener import Incoming

NEED_READINGS = {
    requests.SUBMIT,
    requests.GPUS,
    requests.SAMPLES,
    requests.METRICS,
    requests.TELEMETRY,
    requests.WHY,
    requests.DRAIN,
    requests.RESERVATIONS,
    requests.STATS,
    requests.BIDS,
    requests.SNAPSHOT,
}


class WakingRouter(Router):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent, NODE_ROUTES)
        self._agent = agent

    def handle(self, request: Incoming) -> Any:
        if request.name in NEED_READINGS and self._agent.gpus.is_resting:
            return self._handle_once_awake(request)
        if request.name in NEED_READINGS:
            self._agent.gpus.keep_awake()
        return super().handle(request)

    async def _handle_once_awake(self, request: Incoming) -> Any:
        await self._agent.gpus.wake()
        return super().handle(request)
