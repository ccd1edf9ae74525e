"""Lists jobs and groups."""

from __future__ import annotations

import array
import asyncio
from collections.abc import AsyncIterator, Sequence

from gpuco.common.text import printable
from gpuco.model.job import NEXT_STATES, OPEN_STATES, JobState
from gpuco.model.plain import Count, Seconds
from gpuco.protocol.replies.jobs import Candidates, GroupState, JobView
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.checks import check_user
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import in_states

PAGE = 200  # between pages, other work has its turn
MAX_CANDIDATES = 100
TELLING_STATES: tuple[JobState, ...] = ("running", "failed", "queued", "held", "cancelled", "done")  # most first

Pages = AsyncIterator[list[JobView]]


def queue(
    caller: Caller,
    ended_too: bool = False,
    jobs: tuple[str, ...] = (),
    most: Count | None = None,
    user: str | None = None,
) -> Pages:
    """List jobs by id. With `most`, only the newest if `ended_too` is set, and otherwise the next to run."""
    store = caller.queue.store.jobs
    condition = "1" if ended_too else in_states(OPEN_STATES)
    check_user(caller, user)
    values = [listed(caller.job_ids(jobs))] if jobs else []
    condition = f"id IN {LISTED} AND +{condition}" if jobs else condition
    condition, values = (f"{condition} AND user = ?", [*values, user]) if user else (condition, values)
    if most is None:
        return pages(caller, store.ids_where(condition, *values))
    if ended_too:
        return pages(caller, store.ids_where(condition, *values, order="id DESC", most=most)[::-1])
    matching = dict.fromkeys(store.ids_where(condition, *values, order="state = 'held', id"))
    planned = [job.id for job in caller.views.in_order() if job.id in matching]
    return pages(caller, sorted(list(dict.fromkeys([*planned, *matching]))[:most]))


def history(
    caller: Caller,
    last_s: Seconds | None = None,
    user: str | None = None,
    state: JobState | None = None,
    jobs: tuple[str, ...] = (),
    most: Count | None = None,
    since_at: Seconds = 0.0,
    until_at: Seconds | None = None,
    project: str | None = None,
) -> Pages:
    """List the jobs that have ended, in the order that they ended."""
    filters = {
        "ended_at >= ?": caller.queue.clock.now() - last_s if last_s else since_at,
        "ended_at <= ?": until_at,
        "+user = ?": user,
        "+state = ?": state,
        "json_extract(job, '$.request.project') = ?": project and printable(project),
        f"id IN {LISTED}": listed(caller.job_ids(caller.with_namesakes(jobs))) if jobs else None,
    }
    given = {condition: value for condition, value in filters.items() if value is not None}
    newest_first = caller.queue.store.jobs.ids_where(
        " AND ".join(given), *given.values(), order="ended_at DESC, id DESC", most=most or -1
    )
    return pages(caller, newest_first[::-1])


def group_states(caller: Caller, names: tuple[str, ...] = (), prefix: str | None = None) -> dict[str, GroupState]:
    """Sum up the caller's groups that have one of these names, or that prefix. Removed jobs count too."""
    store, views, states = caller.queue.store, caller.views, dict[str, GroupState]()
    if prefix:
        stored = store.groups.names_with_prefix(caller.user, prefix)
        names = (*names, *stored, *store.outcomes.former_group_names(caller.user, prefix))
    for name in dict.fromkeys(names):
        if group_id := caller.known_group_id(name):
            counts = store.outcomes.counts(group_id)
            tally = store.outcomes.tally(group_id)
            if state := next((state for each in (tally, counts) for state in TELLING_STATES if each[state]), None):
                job_ids = store.outcomes.ids_where("group_id = ? AND state = ?", group_id, state, most=1)
                states[name] = {
                    "counts": counts,
                    "tally": tally,
                    "job": views.of(store.known_jobs(job_ids)[0]),
                }
    return states


def candidates(caller: Caller, states: tuple[JobState, ...] = tuple(NEXT_STATES), prefix: str = "") -> Candidates:
    """List the caller's latest jobs and groups, for a shell to complete."""
    store = caller.queue.store
    mine = f"user = ? AND +{in_states(states)} AND substr(id, 1, ?) = ?"
    digits = prefix.removeprefix(store.id_prefix)
    digits = digits if digits.isascii() and digits.isdecimal() else ""
    job_ids = store.jobs.ids_where(mine, caller.user, len(digits), digits, order="id DESC", most=MAX_CANDIDATES)
    records = store.jobs.get_all(job_ids)
    return {
        "jobs": {str(store.label(record.job.id)): f"{record.state} {record.job.name}" for record in records},
        "groups": {group.label: group.title for group in store.groups.latest_of(caller.user, MAX_CANDIDATES)},
    }


async def pages(caller: Caller, job_ids: Sequence[int], removed_too: bool = False) -> Pages:
    views, job_ids = caller.views, array.array("q", job_ids)  # a slow reader keeps them in memory
    read = caller.queue.store.known_jobs if removed_too else caller.queue.store.jobs.get_all
    for first in range(0, len(job_ids), PAGE):
        yield [views.of(record) for record in read(job_ids[first : first + PAGE])]
        await asyncio.sleep(0)
