"""Decides whether an executor's worker should end between two calls, so that a waiting job can start."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from gpuco.model.job import Job
from gpuco.schedule.rules import order, place_in_line
from gpuco.schedule.rules.overdue import find_overdue
from gpuco.schedule.rules.reservation import Opening, find_opening
from gpuco.schedule.snapshot import RunningJob, Snapshot
from gpuco.schedule.state.line import Place
from gpuco.schedule.walk import walk

ForWhom = Literal["higher_priority", "ahead", "anyone"]
MAX_CONSIDERED = 32


def opening_by_workers(
    snapshot: Snapshot, worker_id: int, own_ids: set[int], estimate_s: float | None, for_whom: ForWhom
) -> Opening | None:
    """Return the opening of the first job that should go before a new worker, and that needs this one to end.

    `own_ids` are all of the executor's jobs. A job that would have to wait for other jobs too is left waiting.
    """
    if not (worker := snapshot.running.get(worker_id)):
        return None
    hypothetical = snapshot.with_ended(
        [job_id for job_id, each in snapshot.running.items() if each.state.is_ending and job_id != worker_id]
    )
    for job in _going_first(snapshot, worker.job, own_ids, estimate_s, for_whom):
        others = [
            each
            for each in hypothetical.running.values()
            if each.job.request.is_worker and each is not worker
            if each.job.id in own_ids or for_whom == "anyone" or each.job.request.priority < job.request.priority
        ]
        opening = find_opening(hypothetical, job, [worker, *others])
        if not isinstance(opening, Opening):
            continue
        if worker in opening.blockers:
            return opening
        needs = opening.placement.candidate.needs
        started = RunningJob(job, needs, opening.placement.gpus, snapshot.now, needs.estimate.duration)
        hypothetical = hypothetical.with_ended([each.job.id for each in opening.blockers]).with_started(started)
    return None


def _going_first(
    snapshot: Snapshot, worker: Job, worker_ids: set[int], estimate_s: float | None, for_whom: ForWhom
) -> list[Job]:
    new = replace(worker, id=-1, submitted_at=snapshot.now, request=replace(worker.request, estimate_s=estimate_s))
    place = place_in_line(snapshot, new)
    if order.has_fair_share(snapshot.node):
        place = order.place_among_users(snapshot, new, place)

    def is_ahead(other: Place) -> bool:
        return other < place if for_whom == "ahead" else other.minus_priority < place.minus_priority

    def candidates() -> Iterator[Job]:
        if for_whom != "higher_priority":
            due = find_overdue(snapshot)
            yield from (
                each.job for each in due if each.is_starved or each.job.request.priority >= new.request.priority
            )
        for turn in walk(snapshot):
            if not (for_whom == "anyone" or is_ahead(turn.place)):
                return
            yield turn.job
            alike = snapshot.line.entries[snapshot.line.subqueue_of(turn.job.id)].jobs[: len(worker_ids)]
            yield from (job for job in alike if job.request.priority == turn.job.request.priority)

    foreign = (job for job in candidates() if job.id not in worker_ids)
    return list({job.id: job for job in itertools.islice(foreign, MAX_CONSIDERED)}.values())
