"""Questions about jobs."""

from __future__ import annotations

import array
import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

from gpuco.client.logs import LogFile, last_lines
from gpuco.common.errors import GpucoError
from gpuco.model.job import ENDED_STATES, OPEN_STATES, Job, JobState
from gpuco.model.plain import Between, Count, Seconds
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.intake import WINDOW
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.jobs import in_states
from gpuco.queue.store.keys import strand_of
from gpuco.queue.views.job import duration_view
from gpuco.schedule import explain

PAGE = 200  # between pages, other work has its turn
LAST_LINES = 12
_IN_WHY = (
    *("id", "name", "state", "class", "reason", "work_left", "now"),
    *("expected_start_at", "expected_start_low_at", "expected_start_high_at", "expected_end_at"),
)

Pages = AsyncIterator[list[dict[str, Any]]]


def queue(caller: Caller, ended_too: bool = False, jobs: tuple[str, ...] = ()) -> Pages:
    condition = "1" if ended_too else in_states(OPEN_STATES)
    if not jobs:
        return _pages(caller, caller.queue.store.jobs.ids_where(condition))
    chosen = listed(caller.job_ids(jobs))
    return _pages(caller, caller.queue.store.jobs.ids_where(f"id IN {LISTED} AND +{condition}", chosen))


def history(
    caller: Caller,
    last_s: Seconds | None = None,
    user: str | None = None,
    state: JobState | None = None,
    jobs: tuple[str, ...] = (),
    most: Count | None = None,
) -> Pages:
    """The jobs that have ended, in that order."""
    filters = {
        "ended_at >= ?": caller.queue.clock.now() - last_s if last_s else 0.0,
        "+user = ?": user,
        "+state = ?": state,
        f"id IN {LISTED}": listed(caller.job_ids(jobs)) if jobs else None,
    }
    given = {condition: value for condition, value in filters.items() if value is not None}
    newest_first = caller.queue.store.jobs.ids_where(
        " AND ".join(given), *given.values(), order="ended_at DESC, id DESC", most=most or -1
    )
    return _pages(caller, newest_first[::-1])


def last_submission(caller: Caller) -> str:
    """What @ means now, as a range."""
    job_ids = caller.job_ids(["@"])
    return f"{caller.queue.store.label(job_ids[0])}-{job_ids[-1]}"


def show(caller: Caller, job: str) -> dict[str, Any]:
    view = caller.views.of(caller.record(job))
    return view | {"last_lines": _last_lines(view["log"]) if view["state"] == "failed" and view["log"] else None}


def why(caller: Caller, job: str) -> dict[str, Any]:
    record = caller.record(job)
    view = caller.views.of(record)
    in_line = record.state == "queued" and record.gate is None
    cycle = caller.queue.core.cycle
    by_card = explain.why_waiting(cycle, record.job).by_card if in_line else {}
    return {
        **story_of(caller, view, record.job.id),
        "jobs_ahead": _jobs_ahead(caller, record.job) if in_line else None,
        "is_overdue": any(held.job.id == record.job.id and held.is_overdue for held in cycle.snapshot.reservations),
        "gpus": [{"index": index, "code": reason.code, "text": reason.text} for index, reason in by_card.items()],
    }


def story_of(caller: Caller, view: dict[str, Any], job_id: int) -> dict[str, Any]:
    decisions = caller.views.told(caller.queue.store.decisions.on_job(job_id))
    return {key: view[key] for key in _IN_WHY} | {"decisions": decisions}


def plan(caller: Caller) -> dict[str, Any]:
    core, views, slots = caller.queue.core, caller.views, []
    node, estimator = core.node, core.estimator
    for job_id, slot in sorted(core.plan.slots.items(), key=lambda item: item[1].start_at):
        attempt = node.running.get(job_id)
        job = attempt.job if attempt else node.backlog.jobs[job_id]
        low_at, high_at = core.plan.start_ranges.get(job_id, (None, None))
        slots.append(
            {
                "id": job_id,
                "name": views.name_of(job),
                "state": "queued" if attempt is None else "paused" if attempt.paused else "running",
                **slot._asdict(),
                "start_low_at": low_at,
                "start_high_at": high_at,
                "work_left": duration_view(estimator.left(attempt) if attempt else estimator.expect(job).duration),
                "reason": None if attempt else explain.why_waiting(core.cycle, job).reason.text,
            }
        )
    unplanned = caller.queue.store.jobs.count_where(in_states(OPEN_STATES)) - len(slots)
    return {"now": node.now, "jobs": slots, "unplanned": unplanned}


async def wait(
    caller: Caller, jobs: tuple[str, ...] = (), all_mine: bool = False, unsuccessful_only: bool = False
) -> Pages:
    """Replies once the jobs have ended, those that joined meanwhile included, or a failing sweep is held."""
    store = caller.queue.store.jobs
    while True:
        job_ids = store.ids_where(f"user = ? AND {in_states(OPEN_STATES)}", caller.user) if all_mine else None
        job_ids = caller.job_ids(jobs) if job_ids is None else job_ids
        pending = store.ids_where(f"id IN {LISTED} AND +{in_states(OPEN_STATES)}", listed(job_ids))
        if not pending or not await _until_ended(caller, pending):
            break
    if all_mine:
        job_ids = store.ids_where("user = ?" + " AND +state != 'done'" * unsuccessful_only, caller.user)
    elif unsuccessful_only:
        job_ids = store.ids_where(f"id IN {LISTED} AND +state != 'done'", listed(job_ids))
    async for page in _pages(caller, job_ids):
        yield page


def read_log(
    caller: Caller, job: str, attempt: Count, offset: Annotated[int, Between(0)] = 0, most: Count = 0
) -> dict[str, Any]:
    """For a client that cannot open the file. Each byte is one character."""
    caller.require_owner([job_id := caller.job_id(job)], "read its log")
    log = LogFile(caller.queue.home.log_of(job_id, attempt))
    try:
        return {"size": log.size(), "data": log.read(offset, min(most, 1 << 20)).decode("latin-1")}
    except OSError as error:
        if isinstance(error, FileNotFoundError) and caller.queue.store.jobs.state_of(job_id) == "running":
            return {"size": 0, "data": ""}
        raise GpucoError(f"The log of job {job} cannot be read: {error.strerror}.") from None


async def _until_ended(caller: Caller, pending: list[int]) -> bool:
    """False if only a held sweep keeps them from ending."""
    changed, store = caller.queue.changed, caller.queue.store.jobs
    while pending:
        seen = changed.count
        if store.state_of(pending[-1]) in (*ENDED_STATES, None):
            pending.pop()
            continue
        if store.any_where("mark = 'tripped'"):
            among = f"id IN {LISTED} AND "
            can_go_on = among + "(+state = 'running' OR (+state = 'queued' AND +gate IS NOT 'needs'))"
            if store.any_where(among + "+mark = 'tripped'", listed(pending)):
                if not store.any_where(can_go_on, listed(pending)):
                    return False
                await asyncio.sleep(len(pending) / 100_000)  # those looks were as slow as the list is long
        await changed.after(seen)
    return True


async def _pages(caller: Caller, job_ids: Sequence[int]) -> Pages:
    views, job_ids = caller.views, array.array("q", job_ids)  # a slow reader keeps them in memory
    for first in range(0, len(job_ids), PAGE):
        yield [views.of(record) for record in caller.queue.store.jobs.get_all(job_ids[first : first + PAGE])]
        await asyncio.sleep(0)


def _jobs_ahead(caller: Caller, job: Job) -> int:
    """Where the core sees only the oldest of a strand, the rest are taken to rank with them."""
    snapshot, store = caller.queue.core.cycle.snapshot, caller.queue.store.jobs
    ahead, own_strand, last_ids = 0, strand_of(job), dict[int, int]()
    for entry, count in explain.jobs_ahead(snapshot, job):
        ahead += count
        if count == len(entry.jobs) and snapshot.node.backlog.count_of(entry.jobs[-1].kind) >= WINDOW:
            strand = strand_of(entry.jobs[-1])
            last_ids[strand] = min(last_ids.get(strand, entry.jobs[-1].id), entry.jobs[-1].id)
    for strand, last_id in last_ids.items():
        unseen = store.ready_ids_between(strand, last_id, job.id if strand == own_strand else store.next_id())
        ahead += sum(job_id not in snapshot.line for job_id in unseen)
    return ahead


def _last_lines(path: str) -> list[str] | None:
    try:
        return last_lines(LogFile(path), LAST_LINES)
    except OSError:
        return None
