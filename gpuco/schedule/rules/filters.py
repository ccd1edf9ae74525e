"""Limits that keep a job waiting although a card is free."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule.state.node import Node


def over_limit(node: Node, job: Job, running: Iterable[Job] | None = None) -> Reason | None:
    """Beside `running`, or by default beside the jobs that run now."""
    if node.conditions.disk_problem:
        return because("disk_full", problem=node.conditions.disk_problem)
    if node.drain.whole_node:
        return because("node_drained")
    most, user = job.request.max_running, job.kind.user
    limits = node.config.users.limits_of(user) if node.has_users else None
    if not (most or limits):
        return None
    own = [other for other in (node.running_jobs if running is None else running) if other.kind.user == user]
    if most and sum(other.group == job.group for other in own) >= most:
        return because("group_full", most=most)
    if limits and limits.max_running is not None and len(own) >= limits.max_running:
        return because("user_jobs_full", user=user, most=limits.max_running)
    cards = sum(other.request.cards for other in (job, *own))
    if limits and limits.max_gpus is not None and job.request.gpus and cards > limits.max_gpus + 1e-9:
        return because("user_gpus_full", user=user, gpus=limits.max_gpus)
    return None


def may_share(node: Node, job: Job, other: Job) -> bool:
    return job.kind.user == other.kind.user or not node.has_users or node.config.users.share_cards
