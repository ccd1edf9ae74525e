"""The order of the waiting jobs, before anything about the cards is considered."""

from __future__ import annotations

from gpuco.learn.duration import UNKNOWN_DURATION
from gpuco.model.job import Job
from gpuco.schedule.snapshot import Snapshot, per_snapshot
from gpuco.schedule.state.line import Place
from gpuco.schedule.state.needs import Needs
from gpuco.schedule.state.node import Node

EXPLORATION_DISCOUNT = 0.5
WEIGHT_A_CARD = 0.5  # that the user holds, and again for each held lately


def size_s(node: Node, needs: Needs) -> float:
    """The card time that the job is taken to need."""
    request = needs.request
    match node.policy.order.rank_by:
        case "run_time" if request.rank_s is not None:
            return request.rank_s
        case "run_time":
            return needs.mean_run_s * (request.fraction or max(1, request.gpus))
        case "queue_length":
            return UNKNOWN_DURATION.seconds / max(1, node.backlog.count_of(needs.kind))
    return UNKNOWN_DURATION.seconds


def sizes_s(node: Node, job: Job) -> tuple[float, float]:
    """What the jobs of this one's sub-queue rank as: each of them, and the first."""
    each_s = size_s(node, node.backlog.line.needs_of(job))
    return each_s, each_s * EXPLORATION_DISCOUNT if is_exploration(node, job) else each_s


def is_exploration(node: Node, job: Job) -> bool:
    """Whether it would be the first run of a sweep whose kind has never been seen, and so tell about the rest."""
    request = job.request
    if not (node.policy.order.try_unknown_early and request.gpus) or request.estimate_s or request.rank_s:
        return False
    if node.knowledge.runs_of(job.kind) or node.backlog.count_of(job.kind) < 2:
        return False
    return not any(attempt.job.kind == job.kind for attempt in node.running.values())


def place_in_line(snapshot: Snapshot, job: Job) -> Place:
    """Its place among its user's jobs, or among all where there is no fair share."""
    node, line = snapshot.node, snapshot.line
    if job.id not in line:
        return line.place(job, size_s(node, line.needs_of(job)))
    entry = line.entries[line.subqueue_of(job.id)]
    return entry.place if entry.place.job_id == job.id else line.place(job, entry.size_s)


def has_fair_share(node: Node) -> bool:
    return node.has_users and node.config.users.fair_share


@per_snapshot
def user_weight(snapshot: Snapshot, user: str) -> float:
    """How many times longer the user's jobs count as, against other users'."""
    node = snapshot.node
    if not has_fair_share(node):
        return 1.0
    held = sum(each.job.request.cards for each in snapshot.running.values() if each.job.kind.user == user)
    return 1 + WEIGHT_A_CARD * (held + node.shares.recent_cards(user, node.config.users.half_life_s))


def place_among_users(snapshot: Snapshot, job: Job, place: Place) -> Place:
    """The place of a user's next job against other users' next jobs.

    It has aged only since its user's last start. Otherwise an old sweep would outrank every newcomer to its end.
    """
    line, user = snapshot.line, job.kind.user
    size = place.rank - line.ageing * job.submitted_at
    waits_since = max(job.submitted_at, line.last_start_at.get(user, 0.0))
    return Place(place.minus_priority, 0.0, user_weight(snapshot, user) * size + line.ageing * waits_since, job.id)
