"""The order of the waiting jobs, before anything about the cards is considered."""

from __future__ import annotations

from gpuco.learn.duration import UNKNOWN_DURATION
from gpuco.model.job import Job, Request
from gpuco.schedule.rules.limits import cards_held
from gpuco.schedule.snapshot import Snapshot, per_snapshot
from gpuco.schedule.state.line import Place
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.node import Node

EXPLORATION_DISCOUNT = 0.5
LAST_S = 1e12  # added to the rank of a job that is over a budget
WEIGHT_PER_CARD = 0.5  # for each card that the user holds, and again for each held recently


def size_s(node: Node, needs: JobEstimate) -> float:
    """Return the card time that the job is ranked by."""
    return _work_s(node, needs) + (LAST_S if goes_last(node, needs.kind.user, needs.request) else 0.0)


def goes_last(node: Node, user: str, request: Request) -> bool:
    return bool(node.accounts.over_budget and request.gpus and node.accounts.spent_account(user, request.project))


def _work_s(node: Node, needs: JobEstimate) -> float:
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
    """Return the ranked card time of this job's sub-queue: that of each job, and that of the first."""
    each_s = size_s(node, node.backlog.line.needs_of(job))
    return each_s, each_s * EXPLORATION_DISCOUNT if is_exploration(node, job) else each_s


def is_exploration(node: Node, job: Job) -> bool:
    """Whether the job would be the first run of a sweep of a new kind, and so help to predict the rest."""
    request = job.request
    if not (node.policy.order.try_unknown_early and request.gpus) or request.estimate_s or request.rank_s:
        return False
    if node.knowledge.runs_of(job.kind) or node.backlog.count_of(job.kind) < 2:
        return False
    return not any(attempt.job.kind == job.kind for attempt in node.running.values())


def place_in_line(snapshot: Snapshot, job: Job) -> Place:
    """Return the job's place among its user's jobs, or among all jobs if there is no fair share."""
    node, line = snapshot.node, snapshot.line
    if job.id not in line:
        return line.place(job, size_s(node, line.needs_of(job)))
    entry = line.entries[line.subqueue_of(job.id)]
    return entry.place if entry.place.job_id == job.id else line.place(job, entry.size_s)


def has_fair_share(node: Node) -> bool:
    return node.has_users and node.config.users.fair_share


@per_snapshot
def user_weight(snapshot: Snapshot, user: str) -> float:
    """Return the fair-share factor by which the user's jobs count as longer than other users' jobs."""
    node = snapshot.node
    if not has_fair_share(node):
        return 1.0
    outside = sum(on_card[user].share for on_card in node.accounts.spans.values() if user in on_card)
    held = len(cards_held(snapshot, user)) + outside
    return 1 + WEIGHT_PER_CARD * (held + node.shares.recent_cards(user, node.config.users.half_life_s))


def place_among_users(snapshot: Snapshot, job: Job, place: Place) -> Place:
    """Return the place of a user's next job among other users' next jobs.

    It ages only from its user's last start. Otherwise an old sweep would outrank every new job until it ends.
    """
    line, user = snapshot.line, job.kind.user
    size = place.rank - line.ageing * job.submitted_at
    waits_since = max(job.submitted_at, line.last_start_at.get(user, 0.0))
    return Place(place.minus_priority, 0.0, user_weight(snapshot, user) * size + line.ageing * waits_since, job.id)
