"""The order of waiting jobs of one priority, before anything about the cards is considered."""

from __future__ import annotations

from gpuco.learn.duration import UNKNOWN_DURATION
from gpuco.model.job import Job
from gpuco.schedule.state.node import Node

INSTANT_S = 0.5


def size_s(node: Node, job: Job) -> float:
    """The card time that the job is taken to need."""
    match node.policy.order.rank_by:
        case "run_time" if job.request.rank_s is not None:
            return job.request.rank_s
        case "run_time":
            return node.expect(job).duration.mean_s * (job.request.fraction or max(1, job.request.gpus))
        case "queue_length":
            return UNKNOWN_DURATION.seconds / (1 + siblings(node, job))
    return UNKNOWN_DURATION.seconds


def rank(node: Node, job: Job, size: float | None = None) -> float:
    """Lower goes first. All jobs age alike, so their order does not change while they wait."""
    return (size_s(node, job) if size is None else size) + node.policy.order.ageing * job.submitted_at


def siblings(node: Node, job: Job) -> int:
    return max(0, node.backlog.count_alike(job) - 1)


def would_teach(node: Node, job: Job) -> bool:
    """Whether it is the first of a sweep whose kind has never been seen."""
    if not (node.policy.order.try_unknown_early and job.request.gpus) or job.request.estimate_s or job.request.rank_s:
        return False
    seen = node.knowledge.runs_of(job.kind) or any(attempt.job.kind == job.kind for attempt in node.running.values())
    return not seen and siblings(node, job) > 0


def front_rank(node: Node, job: Job) -> tuple[float, object]:
    """For the backlog."""
    estimate = node.expect(job)
    is_instant = estimate.run_s is not None and estimate.run_s < INSTANT_S
    return rank(node, job, 0.0 if would_teach(node, job) else None), None if is_instant else (estimate, job.request)


def level(node: Node, job: Job) -> tuple[float, ...]:
    """No job goes while one of a lower level could."""
    return -job.request.priority, node.standing(job.kind.user), -job.request.fronted_at


def place_in_line(node: Node, job: Job) -> tuple[tuple[float, ...], float, int]:
    return level(node, job), front_rank(node, job)[0], job.id
