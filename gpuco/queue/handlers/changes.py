"""Requests that change jobs. Each replies with the state that every job had, and the one that it has now."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from gpuco.common.errors import InputError
from gpuco.model.job import ENDED_STATES, OPEN_STATES, WAITING_STATES, JobState
from gpuco.model.plain import Seconds
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import Change, Cleaned
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.checks import check_queue_limit
from gpuco.queue.removal import remove_jobs, still_needed, unreported
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import in_states

CLEANED_AT_ONCE = 1000

Changes = list[Change]


class Selection:
    """The jobs that a request names, with their states when it came."""

    def __init__(self, caller: Caller, jobs: tuple[str, ...], all_mine_in: Iterable[JobState] | None) -> None:
        self._store, self._label = caller.queue.store.jobs, caller.queue.store.label
        if all_mine_in:
            job_ids = self._store.ids_where(f"user = ? AND {in_states(all_mine_in)}", caller.user)
        else:
            caller.require_owner(job_ids := caller.job_ids(jobs), "change it")
        states = self._store.column_of("state", job_ids)
        self.before: dict[int, JobState] = {job_id: states[job_id] for job_id in job_ids}

    def that_were(self, *states: JobState) -> list[int]:
        return [job_id for job_id, state in self.before.items() if state in states]

    def where(self, condition: str) -> list[int]:
        return self._store.ids_where(f"id IN {LISTED} AND {condition}", listed(self.before))

    def changes(self) -> Changes:
        now = self._store.column_of("state", self.before)
        return [
            {"id": self._label(job_id), "was": was, "state": now.get(job_id)} for job_id, was in self.before.items()
        ]


def cancel(
    caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False, grace_s: Seconds | None = None
) -> Changes:
    queue, chosen = caller.queue, Selection(caller, jobs, OPEN_STATES if all_mine else None)
    waiting, stranded = chosen.that_were(*WAITING_STATES), chosen.where("+mark = 'stranded'")
    if waiting or stranded:
        with queue.changing() as now:
            queue.store.jobs.unmark(stranded, because("cancelled"))
            queue.lifecycle.move(waiting, "cancelled", because("cancelled"), now)
    if running := chosen.that_were("running"):
        queue.stop_jobs(running, queue.node.config.jobs.grace_s if grace_s is None else grace_s)
    return chosen.changes()


def hold(caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False) -> Changes:
    chosen = Selection(caller, jobs, ["queued"] if all_mine else None)
    with caller.queue.changing() as now:
        caller.queue.lifecycle.move(chosen.that_were("queued"), "held", because("held"), now)
    return chosen.changes()


def release(caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False) -> Changes:
    chosen = Selection(caller, jobs, ["held"] if all_mine else None)
    with caller.queue.changing() as now:
        caller.queue.lifecycle.move(chosen.that_were("held"), "queued", because("released"), now)
    return chosen.changes()


def retry(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    states: tuple[JobState, ...] = ("failed", "cancelled"),
) -> Changes:
    """Queue ended jobs again. Also release a sweep that was held for their failures, and count those anew."""
    queue, store = caller.queue, caller.queue.store
    states = tuple(state for state in states if state in ENDED_STATES)
    chosen = Selection(caller, jobs, states if all_mine else None)
    again = store.jobs.for_the_core(chosen.that_were(*states))
    if len(chosen.before) == 1 and any(job.request.attached for job in again):
        raise InputError(f"Job {again[0].id} ran in a terminal. Start it again with `gpuco run`.")
    again = [job for job in again if not job.request.attached]
    job_ids = [job.id for job in again]
    check_queue_limit(caller, len(job_ids))
    with queue.changing() as now:
        for job in (job for job in again if job.retries_used or job.slices):
            store.jobs.update(replace(job, retries_used=0, slices=0, progress_at_limit=None))
        queue.lifecycle.move(job_ids, "queued", because("retried"), now)
        for batch_id in sorted(set(store.jobs.column_of("batch_id", job_ids).values())):
            queue.lifecycle.review_batch(batch_id, now)
        for group_id in {job.group for job in again if job.group}:
            chosen.before |= dict.fromkeys(queue.lifecycle.release_tripped(group_id, now), "held")
    stranded = set(map(store.label, chosen.where("+mark = 'stranded'")))
    return [change | {"stranded": change["id"] in stranded} for change in chosen.changes()]


async def clean(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    states: tuple[JobState, ...] = ENDED_STATES,
    older_than_s: Seconds = 0.0,
    dry_run: bool = False,
) -> Cleaned:
    """Remove ended jobs, except those that are still needed and, unless named, those of a group under way."""
    queue, store = caller.queue, caller.queue.store
    states = tuple(state for state in states if state in ENDED_STATES)
    removable = f"+{in_states(states)} AND +ended_at <= {queue.clock.now() - older_than_s!r}"
    ended = Selection(caller, jobs, None if jobs else states).where(removable)
    kept = still_needed(store, ended, in_open_groups=not jobs)
    kept |= set() if jobs else unreported(queue, ended, caller.user)
    going = [job_id for job_id in ended if job_id not in kept]
    snapshots = []
    for first in range(0, 0 if dry_run else len(going), CLEANED_AT_ONCE):
        some = listed(going[first : first + CLEANED_AT_ONCE])
        snapshots += remove_jobs(caller.queue, store.jobs.ids_where(f"id IN {LISTED} AND {removable}", some))
        await asyncio.sleep(0)
    reply: Cleaned = {"removed": list(map(store.label, going)), "kept": list(map(store.label, sorted(kept)))}
    return reply | {"kept_snapshots": snapshots} if snapshots else reply
