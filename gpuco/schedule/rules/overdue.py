"""Finds the jobs that have been overtaken so often that they go next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.schedule.rules import evaluate, monthly_budget, order
from gpuco.schedule.rules.scope import Scope
from gpuco.schedule.rules.types import Placement, Rejection
from gpuco.schedule.snapshot import Snapshot
from gpuco.schedule.state.line import Shape

READ = 10  # sub-queues of each shape
WITH_ARRIVALS = 1.5


class Overdue(NamedTuple):
    job: Job
    overtakes: int
    is_starved: bool  # it goes ahead of higher priorities too
    has_free_cards: bool = False  # it is not overdue, but would lose its chance


def find_overdue(snapshot: Snapshot) -> list[Overdue]:
    """Return the overdue jobs in the order in which they go, at most two of each shape.

    Only the oldest job of a shape is ever overdue. If all were, a long sweep would be overdue at once, and nothing
    could be interleaved with it.
    """
    node, found, chances = snapshot.node, [], []
    for shape, entries in snapshot.line.by_shape.items():
        starved = _oldest_overtaken(snapshot, shape, max(1, snapshot.max_overtakes))
        if starved:
            found.append(Overdue(*starved, is_starved=True))
        most = snapshot.max_overtakes
        if shape.gpus > 1:  # it would seldom find its cards free by chance
            most = min(most, node.policy.order.max_multi_gpu_overtakes)
        if most < max(1, snapshot.max_overtakes):
            due = _oldest_overtaken(snapshot, shape, most, -entries[0].place.minus_priority)
            if due and due != starved and (most == snapshot.max_overtakes or _has_waited_its_size(snapshot, due[0])):
                found.append(Overdue(*due, is_starved=False))
        if shape.gpus > 1 and _should_take_free_cards(snapshot, first := entries[0].jobs[0]):
            chances.append(Overdue(first, 0, is_starved=False, has_free_cards=True))
    return sorted(
        [*found, *chances],
        key=lambda due: (not due.is_starved, 0 if due.is_starved else -due.job.request.priority, due.job.id),
    )


def record_overtakes(snapshot: Snapshot, started: Placement, short_of_host: set[int]) -> None:
    """Record that the started job overtook the older jobs that could have used its resources."""
    line, node, job = snapshot.line, snapshot.node, started.candidate.job
    for shape, ids in line.ids_by_shape.items():
        # Under fair share another user's older job overtakes too, or a long sweep of short jobs could shut one out.
        is_of_another_user = order.has_fair_share(node) and shape.user != job.kind.user
        if ids[0] >= job.id and not is_of_another_user:
            continue
        request, gpus = line.job(ids[0]).request, started.gpus
        wants_its_cards = any(not shape.on or uuid in shape.on for uuid in gpus) if shape.gpus else not gpus
        wants_the_host = request.cpus or request.ram_mib or ids[0] in short_of_host
        if wants_its_cards or wants_the_host or node.policy.order.one_at_a_time:
            line.record_overtake(shape, max(job.id, ids[0] + 1), snapshot.max_overtakes)


def _should_take_free_cards(snapshot: Snapshot, job: Job) -> bool:
    """Whether a multi-GPU job can start, and would lose more by waiting for the smaller jobs than they all would by it.

    Once one of them has a card, it waits until they have all ended, and for those that arrive meanwhile.
    """
    line, gpus = snapshot.line, job.request.gpus
    if snapshot.node.policy.order.rank_by != "run_time" or sum(not v.job_ids for v in snapshot.cards.values()) < gpus:
        return False
    smaller = [each for shape, entries in line.by_shape.items() if 0 < shape.gpus < gpus for each in entries[:READ]]
    rivals = [each for each in smaller if each.place.minus_priority == -job.request.priority]
    rivals = [each for each in rivals if not each.jobs[0].request.is_service]
    if not rivals or any(_is_moved_ahead(each.jobs[0], job) for each in rivals):
        return False
    if job.has_made_way or monthly_budget.spent_account(snapshot.node, job):
        return False
    runs = [(len(each.jobs), line.needs_in(each.subqueue, each.jobs[0]).mean_run_s) for each in rivals]
    drain_s = max(sum(count * run_s for count, run_s in runs) / gpus, *(run_s for _, run_s in runs))
    weighted = sum(len(each.jobs) / order.user_weight(snapshot, each.jobs[0].kind.user) for each in rivals)
    delay_s = weighted * line.needs_of(job).mean_run_s * order.user_weight(snapshot, job.kind.user)
    return WITH_ARRIVALS * drain_s > delay_s and isinstance(evaluate(snapshot, job), Placement)


def _is_moved_ahead(rival: Job, job: Job) -> bool:
    return rival.request.fronted_at > job.request.fronted_at or rival.request.holds_up_gang


def _has_waited_its_size(snapshot: Snapshot, job: Job) -> bool:
    """Whether the job has waited as long as its own card time, which a long job can afford."""
    return snapshot.now - job.submitted_at >= (snapshot.line.needs_of(job).estimate.run_s or 0.0) * job.request.gpus


def _oldest_overtaken(
    snapshot: Snapshot, shape: Shape, times: int, priority: int | None = None
) -> tuple[Job, int] | None:
    """Return the shape's oldest job that was overtaken `times` times and that waiting could help, and its count."""
    line = snapshot.line
    overtakers = sorted(line.overtakers.get(shape, ())) if len(line.overtakers.get(shape, ())) >= times else None
    if overtakers is None:
        return None
    scopes: list[Scope] = []
    for job in _oldest_first(snapshot, shape, below_id=overtakers[-times] if times else None):
        if priority not in (None, job.request.priority) or any(s.covers(job, line.needs_of(job)) for s in scopes):
            continue
        if job.has_made_way or monthly_budget.spent_account(snapshot.node, job):
            continue
        if (rejection := _lasting_rejection(snapshot, job)) is None:
            return job, sum(job_id > job.id for job_id in overtakers)
        if scope := Scope.of(rejection):
            if scope.covers_all:
                return None
            scopes = [*scopes[-3:], scope]
    return None


def _oldest_first(snapshot: Snapshot, shape: Shape, below_id: int | None) -> Iterator[Job]:
    for job_id in snapshot.line.ids_by_shape[shape]:
        if below_id is not None and job_id >= below_id:
            return
        yield snapshot.line.job(job_id)


def _lasting_rejection(snapshot: Snapshot, job: Job) -> Rejection | None:
    """Return the job's rejection if it is over a limit, or could not start even on the empty node."""
    result = evaluate(snapshot, job)
    if isinstance(result, Rejection) and not result.is_limit:
        result = evaluate(snapshot.emptied(), job)
    return result if isinstance(result, Rejection) else None
