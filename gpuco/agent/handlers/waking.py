"""Has the agent read its cards before it answers a request for which their last samples are too old."""

from __future__ import annotations

from typing import Any

from gpuco.agent.service import Agent
from gpuco.protocol import requests
from gpuco.queue.handlers.router import Route, Router, result_of
from gpuco.schedule import loans
from gpuco.schedule.state.node import Node
from gpuco.server.listener import Incoming

QUEUES_A_JOB = (requests.SUBMIT, requests.HAND_OVER)
NEED_READINGS = {
    *QUEUES_A_JOB,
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
    def __init__(self, agent: Agent, routes: list[Route]) -> None:
        super().__init__(agent, routes)
        self._agent = agent

    def handle(self, request: Incoming) -> Any:
        if request.name in NEED_READINGS and self._agent.gpus.is_resting:
            return self._handle_once_awake(request)
        if request.name in NEED_READINGS:
            self._agent.gpus.keep_awake()
        if request.name in QUEUES_A_JOB and (uuids := _cards_that_could_be_cleared(self._agent.node)):
            return self._handle_once_read(request, uuids)
        return super().handle(request)

    async def _handle_once_awake(self, request: Incoming) -> Any:
        await self._agent.gpus.wake()
        return await result_of(super().handle(request))

    async def _handle_once_read(self, request: Incoming, uuids: set[str]) -> Any:
        await self._agent.gpus.read_now(uuids)
        return await result_of(super().handle(request))


def _cards_that_could_be_cleared(node: Node) -> set[str]:
    """Return those of the idle services and servers that a new job could displace. They may just have begun to work."""
    preemptible = (each for each in node.running.values() if each.rests and each.job.request.preemptible)
    services = (each.gpus for each in preemptible if each.quiet_s >= node.config.sharing.service_idle_s)
    servers = (loans.held_mib(node, name) for name in node.config.servers if loans.is_idle(node, name))
    return set[str]().union(*services, *servers)
