"""Waits for jobs to end. The reply is the same whether or not they have been removed meanwhile."""

from __future__ import annotations

import asyncio

from gpuco.model.job import ENDED_STATES, OPEN_STATES
from gpuco.model.plain import Seconds
from gpuco.queue.dependencies import blocked_by_held_sweeps
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.jobs import Pages, pages
from gpuco.queue.service import QueueService
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import SUCCEEDED, in_states
from gpuco.queue.store.records import HELD_BY_GPUCO

MAX_SHARE_OF_TIME = 0.2  # of the agent's, for one waiter's checks
_HAS_WARNINGS = """EXISTS (
    SELECT 1 FROM attempts WHERE job_id = outcomes.id AND (
        json_array_length(attempt, '$.warnings')
        OR json_array_length(json_extract(attempt, '$.handover.view'), '$.warnings')
    )
)"""


async def wait(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    unsuccessful_only: bool = False,  # leave out the jobs that are done, unless they have warnings
    since: Seconds | None = None,  # when the wait began, since a restart makes the client ask again
) -> Pages:
    """Reply once the jobs have ended, those that joined meanwhile included, or a held sweep blocks the rest."""
    queue, store = caller.queue, caller.queue.store
    since = queue.clock.now() if since is None else since

    jobs = caller.with_names_resolved(jobs)
    wanted = f"(NOT {SUCCEEDED} OR {_HAS_WARNINGS})" if unsuccessful_only else "1"

    def ids_where(condition: str) -> list[int]:
        if all_mine:
            mine = f"user = ? AND coalesce(removed_at, ?2) >= ?2 AND {condition}"
            return store.outcomes.ids_where(mine, caller.user, since)
        named = caller.job_ids(jobs, removed_since=since)
        matching = set(store.outcomes.ids_where(f"id IN {LISTED} AND +{condition}", listed(named)))
        return [job_id for job_id in named if job_id in matching]

    queue.waits_since.append(since)
    try:
        while (pending := ids_where(in_states(OPEN_STATES))) and await _until_ended(queue, pending):
            pass
        async for page in pages(caller, ids_where(wanted), removed_too=True):
            yield page
    finally:
        queue.waits_since.remove(since)


def last_submission(caller: Caller) -> str:
    """Return what @ means now, as a range of ids."""
    job_ids = caller.job_ids(["@"], removed_since=caller.queue.clock.now())
    return f"{caller.queue.store.label(job_ids[0])}-{job_ids[-1]}"


async def _until_ended(queue: QueueService, pending: list[int]) -> bool:
    """Wait for the jobs to end. Return False if a held sweep keeps them from that."""
    loop = asyncio.get_running_loop()
    while pending:
        seen, began_at = queue.changed.count, loop.time()
        if queue.store.jobs.state_of(pending[-1]) in (*ENDED_STATES, None):
            pending.pop()
            continue
        if queue.store.jobs.any_where(HELD_BY_GPUCO):
            if _are_blocked(queue.store, pending):
                return False
            await asyncio.sleep((loop.time() - began_at) / MAX_SHARE_OF_TIME)
        await queue.changed.after(seen)
    return True


def _are_blocked(store: Store, job_ids: list[int]) -> bool:
    """Whether what gpuco has held blocks some of the jobs, and none of the others can go on."""
    values = listed(job_ids), listed(blocked_by_held_sweeps(store))
    blocked = f"coalesce(+{HELD_BY_GPUCO}, 0) OR (+gate IS 'needs' AND +batch_id IN {LISTED})"
    can_go_on = f"+state IN ('running', 'queued') AND NOT ({blocked})"
    has_blocked = store.jobs.any_where(f"id IN {LISTED} AND ({blocked})", *values)
    return has_blocked and not store.jobs.any_where(f"id IN {LISTED} AND {can_go_on}", *values)
