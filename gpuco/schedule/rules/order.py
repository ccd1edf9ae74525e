"""The rules that order the waiting jobs, before anything about the cards is considered. `ORDER` lists them.

A job's size is the card time that it ranks as. A `by_` function says whether its rule put a job before a rival.
"""

from __future__ import annotations

from gpuco.common.units import ESTIMATE_SOURCES
from gpuco.learn.duration import UNKNOWN_DURATION
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.limits import cards_held
from gpuco.schedule.rules.types import Contest
from gpuco.schedule.snapshot import Ranking, Snapshot, per_snapshot
from gpuco.schedule.state.line import Place
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.node import NodeSettings

DEFAULT_SIZE_S = UNKNOWN_DURATION.seconds
GANG_PART_SIZE_S = 0.001
WEIGHT_PER_CARD = 0.5  # for each card that the user holds, and again for each held recently


def by_priority(contest: Contest) -> Reason | None:
    priority = contest.job.request.priority
    return because("priority", priority=priority) if priority > contest.rival.request.priority else None


def by_front(contest: Contest) -> Reason | None:
    snapshot, job, rival = contest
    is_fronted = job.request.fronted_at > rival.request.fronted_at and not _compete_as_users(snapshot, job, rival)
    return because("fronted") if is_fronted else None


def by_fair_share(contest: Contest) -> Reason | None:
    snapshot, job, rival = contest
    own, other = (snapshot.line.place_of(each)._replace(minus_fronted_at=0.0) for each in (job, rival))
    return because("fair_share") if _compete_as_users(snapshot, job, rival) and other < own else None


def by_age(contest: Contest) -> Reason | None:
    job, ids_by_shape = contest.job, contest.snapshot.line.ids_by_shape
    oldest_ids = (ids[0] for shape, ids in ids_by_shape.items() if bool(shape.gpus) == bool(job.request.gpus))
    return because("oldest") if job.id == min(oldest_ids) else None


def false_estimate_size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    """Rank a false claim as a job of unknown length at best, or it would cost nothing to try one."""
    return max(so_far_s, DEFAULT_SIZE_S) if _has_false_estimate(ranking.node, needs) else so_far_s


def by_false_estimates(contest: Contest) -> Reason | None:
    snapshot, job, rival = contest
    is_put_back = _has_false_estimate(snapshot.node, rival) and not _has_false_estimate(snapshot.node, job)
    is_put_back = is_put_back and snapshot.line.needs_of(rival).mean_run_s < snapshot.line.needs_of(job).mean_run_s
    return because("others_estimates_false", job=rival.id) if is_put_back else None


def gang_part_size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    return GANG_PART_SIZE_S if needs.request.holds_up_gang and _ranks_by_run_time(ranking.node) else so_far_s


def by_gang(contest: Contest) -> Reason | None:
    is_urgent = contest.job.request.holds_up_gang and _ranks_by_run_time(contest.snapshot.node)
    return because("holds_up_gang") if is_urgent else None


def step_size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    return needs.request.rank_s if needs.request.rank_s is not None and _ranks_by_run_time(ranking.node) else so_far_s


def by_critical_path(contest: Contest) -> Reason | None:
    snapshot, job, rival = contest
    is_step = job.step or not job.request.is_service  # a stored service may have a rank too
    if job.request.rank_s is None or not (is_step and _ranks_by_run_time(snapshot.node)):
        return None
    return because("critical_path") if rival.request.rank_s else because("step_ranked", run_s=job.request.rank_s)


def service_size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    """Give a service or a shell the default size, or it would rank behind every job that ends."""
    if not (needs.request.has_no_end and _ranks_by_run_time(ranking.node)):
        return so_far_s
    return _service_run_s(ranking.node, needs) * (max(1, needs.request.gpus) if ranking.node.has_users else 1)


def by_service(contest: Contest) -> Reason | None:
    is_ranked_so = contest.job.request.has_no_end and _ranks_by_run_time(contest.snapshot.node)
    return because("service", run_s=_service_run_s(contest.snapshot.node, contest.job)) if is_ranked_so else None


def policy_size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    match ranking.node.policy.order.rank_by:
        case "run_time":
            return needs.mean_run_s * (needs.request.fraction or max(1, needs.request.gpus))
        case "queue_length":
            return so_far_s / max(1, ranking.count_waiting(needs.kind))
    return so_far_s


def by_policy(contest: Contest) -> Reason | None:
    snapshot, job, _ = contest
    match snapshot.node.policy.order.rank_by:
        case "run_time":
            duration = snapshot.line.needs_of(job).estimate.duration
            return because("shortest", run_s=duration.seconds, source=ESTIMATE_SOURCES[duration.source])
        case "queue_length":
            return because("longest_queue")
    return None


def is_ahead(snapshot: Snapshot, job: Job, place: Place, other: Job) -> bool:
    """Whether a job at this place is not behind another, which is in line."""
    other_place = snapshot.line.place_of(other)
    if _compete_as_users(snapshot, job, other):
        return place_among_users(snapshot, job, place) <= place_among_users(snapshot, other, other_place)
    return place <= other_place


def has_fair_share(node: NodeSettings) -> bool:
    return node.has_users and node.config.users.fair_share


@per_snapshot
def user_weight(snapshot: Snapshot, user: str) -> float:
    """Return the fair-share factor by which the user's jobs count as longer than other users' jobs."""
    node = snapshot.node
    if not has_fair_share(node):
        return 1.0
    outside = sum(on_card[user].share for on_card in node.accounts.spans.values() if user in on_card)
    held = len(cards_held(snapshot, user)) + outside + node.lab.use.cards.get(user, 0.0)
    return 1 + WEIGHT_PER_CARD * (held + node.shares.recent_cards(user, node.config.users.half_life_s))


def place_among_users(snapshot: Snapshot, job: Job, place: Place) -> Place:
    """Return the place of a user's next job among other users' next jobs.

    It ages only from its user's last start. Otherwise an old sweep would outrank every new job until it ends.
    """
    line, user = snapshot.line, job.kind.user
    size = place.rank - line.ageing * job.submitted_at
    is_ranked_step = job.step and _ranks_by_run_time(snapshot.node) and not job.request.is_service
    if is_ranked_step and any(shape.user != user for shape in line.by_shape):
        # The work that is said to follow a step must not move it ahead of other users' jobs.
        size = max(size, policy_size_s(snapshot.ranking, line.needs_of(job), size))
    waits_since = max(job.submitted_at, line.last_start_at.get(user, 0.0))
    return Place(place.minus_priority, 0.0, user_weight(snapshot, user) * size + line.ageing * waits_since, job.id)


def _compete_as_users(snapshot: Snapshot, job: Job, other: Job) -> bool:
    return has_fair_share(snapshot.node) and job.kind.user != other.kind.user


def _service_run_s(node: NodeSettings, job: Job | JobEstimate) -> float:
    """Among users it counts for what its user's services have worked, or any long job could pass as one."""
    worked_s = node.knowledge.users.service_work_s.get(job.kind.user, 0.0) if job.request.gpus else 0.0
    return max(DEFAULT_SIZE_S, min(worked_s, job.request.time_limit_s or worked_s))


def _has_false_estimate(node: NodeSettings, job: Job | JobEstimate) -> bool:
    if not (job.request.estimate_s and _ranks_by_run_time(node)):
        return False
    return not node.knowledge.users.credit_of(job.kind.user).weight


def _ranks_by_run_time(node: NodeSettings) -> bool:
    return node.policy.order.rank_by == "run_time"
