"""Passes the readiness and the ports of services on to the jobs that come after them."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Mapping

from gpuco.model.job import Job
from gpuco.queue.service import QueueService
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.readiness import why_not_ready
from gpuco.schedule.state.node import Node


def service_variables(node: Node, followers: Mapping[int, Follower], job: Job) -> dict[str, str]:
    """Return the port of the first service that the job comes after. Another user's is private.

    - `GPUCO_SERVICE_PORT`: With `--after-ready`: the lowest port of the first service that it names, if that is yours.
    """
    for service_id in job.request.uses_services[:1]:
        service, follower = node.running.get(service_id), followers.get(service_id)
        if service and follower and service.job.kind.user == job.kind.user and (ports := follower.facts.get("ports")):
            return {"GPUCO_SERVICE_PORT": str(ports[0])}
    return {}


class Services:
    """Readiness is not stored: the supervisors' journals have it, and each agent reads those."""

    def __init__(self, queue: QueueService, followers: Mapping[int, Follower]) -> None:
        self._queue, self._followers = queue, followers
        self._passed_on: dict[int, bool] = {}  # by running service: whether it is ready

    def pass_on(self) -> None:
        """Let the dependants of ready services start, and no others. Call it before each decision."""
        queue = self._queue
        are_ready = {
            job_id: not why_not_ready(attempt, follower)
            for job_id, attempt in queue.node.running.items()
            if attempt.job.request.is_service and (follower := self._followers.get(job_id))
        }
        queue.lifecycle.ready_services = {job_id for job_id, is_ready in are_ready.items() if is_ready}
        with contextlib.suppress(sqlite3.OperationalError):  # on a full disk nothing starts, and this is tried again
            if changed := [job_id for job_id in are_ready if are_ready[job_id] != self._passed_on.get(job_id)]:
                with queue.store.transaction:
                    queue.lifecycle.settle(changed, queue.clock.now())
            self._passed_on = are_ready
