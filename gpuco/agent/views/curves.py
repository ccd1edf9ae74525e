"""Puts a job's curves together, from the store and from the supervisor of its running attempt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpuco.model.curve import JobsCurves, Point, joined, parse_curve
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.supervision.follower import Follower

_HAS_ONE_ATTEMPT = "+state NOT IN ('queued', 'held') AND (SELECT max(number) FROM attempts WHERE job_id = id) = 1"


def node_curves(
    store: Store, followers: Mapping[int, Follower], job_ids: Sequence[int], names: Sequence[str]
) -> JobsCurves:
    texts: dict[tuple[int, int], dict[str, str]] = {}  # by job and attempt
    for job_id, number, name, text in store.curves.of(job_ids, names):
        texts.setdefault((job_id, number), {})[name] = text
    for job_id in followers.keys() & job_ids:
        if live := followers[job_id].facts.get("curves"):
            texts[job_id, followers[job_id].attempt.number] = {n: t for n, t in live.items() if n in names or not names}
    # Most jobs have had one attempt, and reading their records would take longer than all the rest.
    simple = set(store.jobs.ids_where(f"id IN {LISTED} AND {_HAS_ONE_ATTEMPT}", listed(job_ids)))
    found: JobsCurves = {
        job_id: {name: parse_curve(text) for name, text in texts.get((job_id, 1), {}).items()} for job_id in simple
    }
    for record in store.jobs.get_all([job_id for job_id in job_ids if job_id not in simple]):
        parts: dict[str, list[tuple[float, list[Point]]]] = {}
        before_s = 0.0
        for attempt in record.attempts_of_this_run:
            for name, text in texts.get((record.job.id, attempt.number), {}).items():
                parts.setdefault(name, []).append((before_s, parse_curve(text)))
            before_s += attempt.outcome.ended_at - attempt.started_at if attempt.outcome else 0.0
        found[record.job.id] = {name: joined(its) for name, its in parts.items()}
    return found
