"""Limits that keep a job waiting although a card is free."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule.node import Node


def over_limit(node: Node, job: Job, running: Iterable[Job] | None = None) -> Reason | None:
    """Beside `running`, or by default beside the jobs that run now."""
    if node.drain.whole_node:
        return because("node_drained")
    most = job.request.max_running
    others = (attempt.job for attempt in node.running.values()) if running is None else running
    if most and sum(other.group == job.group for other in others) >= most:
        return because("group_full", most=most)
    return None
