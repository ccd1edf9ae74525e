"""Gathers what any queue can tell `status` of the caller's jobs, and remembers when the caller last looked."""

from __future__ import annotations

import contextlib
import sqlite3
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from gpuco.common.units import DAY_S
from gpuco.model.job import Job
from gpuco.model.plain import Seconds
from gpuco.protocol.reasons import Reason
from gpuco.protocol.replies.runs import BlockedJobs, HeldJobs, PackedRun, Period, QueuedJobs, StatusPart, SweepView
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.runs import run_pages
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.views.job import JobViews
from gpuco.queue.views.overview import OverviewBuilder
from gpuco.queue.views.runs import RunViews

OVERVIEW_ROWS = 30


class _Look(TypedDict, total=False):
    now: float
    missed: dict[str, float]  # by node: since when nothing has been told of it


@dataclass(frozen=True)
class StatusQuery:
    """Without a period, it is from the caller's last look."""

    last_s: Seconds | None = None
    since_at: Seconds | None = None
    is_look: bool = False  # a person reads it, so the next period may begin now
    from_clusters_too: bool = True  # of a node: the jobs that a cluster has handed to it


async def status_parts(
    caller: Caller, query: StatusQuery, period: Period, add_errors: Callable[[list[PackedRun]], Awaitable[None]]
) -> AsyncIterator[list[StatusPart]]:
    """`add_errors` fills in the error of failed runs, which only their node can read."""
    views, jobs = caller.views, caller.queue.store.jobs
    # What went wrong within a day may still need its owner, whatever the period.
    recent = jobs.ids_where("ended_at >= ? AND +user = ?", min(period["since_at"], period["now"] - DAY_S), caller.user)
    running = jobs.ids_where("state = 'running' AND user = ?", caller.user)
    sweeps = _sweeps(caller, views, period["since_at"])
    members = jobs.ids_where(
        f"group_id IN {LISTED} AND +ended_at IS NOT NULL AND +user = ?", listed(sweeps), caller.user
    )
    queued = _queued(caller, views, query.from_clusters_too)
    yield [{"period": period, "sweeps": list(sweeps.values()), "held": _held(caller, views), "queued": queued}]
    run_views = RunViews(views, query.from_clusters_too, period["since_at"])
    async for runs in run_pages(run_views, sorted({*recent, *running, *members})):
        failed = [run for run in runs if run["state"] == "failed" and (run["ended_at"] or 0.0) >= period["since_at"]]
        await add_errors(failed)
        yield [{"runs": runs}]


def period_of(caller: Caller, query: StatusQuery, nodes: Collection[str] = ()) -> Period:
    """It goes back to before the last look if that missed one of these nodes of a cluster."""
    now = caller.queue.clock.now()
    if query.last_s is not None or query.since_at is not None:
        return {"now": now, "since_at": max(query.since_at or 0.0, now - (query.last_s or now)), "start": "asked"}
    last = _last_look(caller)
    if not last or last["now"] > now:  # the clock has been set back
        return {"now": now, "since_at": now - DAY_S, "start": "default"}
    since_at = min([last["now"], *(at for node, at in last.get("missed", {}).items() if node in nodes)])
    return {"now": now, "since_at": since_at, "start": "last_look"}


def note_look(caller: Caller, query: StatusQuery, period: Period, missed_nodes: Collection[str] = ()) -> None:
    """Let the next period begin where this one ends, if it was a look. The news of nodes that it missed is kept."""
    if query.is_look and period["start"] != "asked":
        earlier = (_last_look(caller) or {}).get("missed", {})
        look = {"now": period["now"], "missed": {node: earlier.get(node, period["since_at"]) for node in missed_nodes}}
        with contextlib.suppress(sqlite3.OperationalError), caller.queue.store.unflushed_transaction():  # a full disk
            caller.queue.store.set_value(_last_look_key(caller), look)


def blocked_jobs(caller: Caller, found: Iterable[tuple[Sequence[Job], Reason]]) -> list[BlockedJobs]:
    """Gather the jobs by their reason, with the rest of each long sweep, of which the core sees only the first."""
    store, alike = caller.queue.store, dict[str, dict[int, Job]]()
    for jobs, reason in found:
        alike.setdefault(reason.text, {}).update((job.id, job) for job in jobs)
    return [
        {
            "ids": list(map(store.label, sorted({*its, *_unseen_twins(caller, its)}))),
            "name": its[min(its)].name,
            "reason": text,
        }
        for text, its in alike.items()
    ]


def _unseen_twins(caller: Caller, job_ids: Collection[int]) -> list[int]:
    """Return the ready jobs of each sweep key whose jobs in the core are all among these."""
    jobs, backlog, twins = caller.queue.store.jobs, caller.queue.node.backlog.jobs, []
    for sweep_key in set(jobs.column_of("strand", job_ids).values()):
        ready = jobs.ready_ids(sweep_key, sys.maxsize)
        if ready and ready[0] in job_ids and all(job_id in job_ids for job_id in ready if job_id in backlog):
            twins += ready
    return twins


def _last_look(caller: Caller) -> _Look | None:
    look: _Look | None = caller.queue.store.get_value(_last_look_key(caller))
    return look


def _last_look_key(caller: Caller) -> str:
    return f"last look of {caller.user}"


def _sweeps(caller: Caller, views: JobViews, since_at: float) -> dict[int, SweepView]:
    """Return the caller's groups that are open, or that have ended in the period, by id."""
    groups = caller.queue.store.groups.open_or_ended_since(caller.user, since_at)
    is_any_open = any(group.ended_at is None for group in groups)
    rows = OverviewBuilder(views, OVERVIEW_ROWS).build()["rows"] if is_any_open else []
    ends_at = {row["key"]: row["end_at"] for row in rows}
    return {
        group.id: {
            "group": group.label,
            "name": group.title,
            "counts": caller.queue.store.outcomes.tally(group.id),
            "expected_end_at": ends_at.get(group.key),
        }
        for group in groups
    }


def _held(caller: Caller, views: JobViews) -> list[HeldJobs]:
    store, alike = caller.queue.store, dict[str, list[int]]()
    job_ids = store.jobs.ids_where("state = 'held' AND user = ?", caller.user)
    for job_id, key in store.jobs.column_of("printf('%s %s', group_id, reason)", job_ids).items():
        alike.setdefault(key, []).append(job_id)
    firsts = map(views.of, store.jobs.get_all([its[0] for its in alike.values()]))
    return [
        {
            "ids": list(map(store.label, its)),
            "name": first["name"],
            "group": first["group"],
            "reason": first["reason"],
            "reason_code": first["reason_code"],
        }
        for its, first in zip(alike.values(), firsts, strict=True)
    ]


def _queued(caller: Caller, views: JobViews, from_clusters_too: bool) -> list[QueuedJobs]:
    jobs, backlog = caller.queue.store.jobs, caller.queue.node.backlog.jobs
    left_out = [] if from_clusters_too else [job.id for job in backlog.values() if job.origin]
    mine = (f"state = 'queued' AND user = ? AND id NOT IN {LISTED}", caller.user, listed(left_out))
    if not (count := jobs.count_where(*mine)):
        return []
    planned = (job.id for job in views.in_order() if job.id in backlog and job.kind.user == caller.user)
    first_id = next((job_id for job_id in planned if job_id not in left_out), None) or jobs.ids_where(*mine, most=1)[0]
    first = views.of(jobs.get_all([first_id])[0])
    return [
        {"count": count, "id": first["id"], "reason": first["reason"], "expected_start_at": first["expected_start_at"]}
    ]
