"""Admission by the host's CPUs and RAM, so that data loaders do not starve the cards."""

from __future__ import annotations

import math

from gpuco.model.job import Job, Request
from gpuco.model.reason import Reason, because
from gpuco.model.units import memory_text
from gpuco.schedule.state.node import Attempt, Node

LEARNED_CPUS_COUNT_FOR = 0.8  # a CUDA job spins a core while it waits, so a little crowding costs nothing


class Host:
    def __init__(self, node: Node, without: Attempt | None = None) -> None:
        self._node = node
        needs = [self.need(attempt.job) for attempt in node.running.values() if attempt is not without]
        self._cpus_left = (node.config.jobs.cpus or math.inf) - sum(cpus for cpus, _ in needs)
        self._ram_left_mib = (node.config.jobs.ram_mib or math.inf) - sum(ram_mib for _, ram_mib in needs)

    def need(self, job: Job) -> tuple[float, int]:
        request, estimate = job.request, self._node.expect(job)
        return request.cpus or LEARNED_CPUS_COUNT_FOR * (estimate.cpus or 0.0), request.ram_mib or estimate.ram_mib or 0

    def shortage(self, job: Job) -> Reason | None:
        """On an empty node there is none, whatever was learned."""
        cpus, ram_mib = self.need(job)
        if self._node.running and cpus > max(self._cpus_left, 0.1) + 1e-9:
            return because("host_full", need=f"{cpus:.3g} CPUs", left=f"{max(0.0, self._cpus_left):.3g}")
        if self._node.running and ram_mib > max(self._ram_left_mib, 0):
            return because(
                "host_full", need=f"{memory_text(ram_mib)} of RAM", left=memory_text(max(0, self._ram_left_mib))
            )
        return None


def refusal(node: Node, request: Request) -> str | None:
    settings = node.config.jobs
    if (request.cpus or 0) > (settings.cpus or math.inf):
        return f"The job asks for {request.cpus:g} CPUs, but this node has {settings.cpus:g}. Ask for fewer."
    if settings.ram_mib and (request.ram_mib or 0) > settings.ram_mib:
        asked = memory_text(request.ram_mib or 0)
        return f"The job asks for {asked} of RAM, but this node has {memory_text(settings.ram_mib)}. Ask for less."
    return None
