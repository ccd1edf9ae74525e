"""Gives the history of jobs' metrics."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from gpuco.common.limits import MAX_METRICS
from gpuco.protocol.replies.jobs import JobCurves
from gpuco.queue.handlers.caller import Caller

CURVES_IN_A_PAGE = 100  # between pages, other work has its turn


async def curves(caller: Caller, jobs: tuple[str, ...], names: tuple[str, ...] = ()) -> AsyncIterator[list[JobCurves]]:
    """List the curves of these metrics, or without names of all. Another user's job has none."""
    queue, job_ids = caller.queue, caller.job_ids(jobs)
    users = queue.store.jobs.column_of("user", job_ids)
    count = max(1, CURVES_IN_A_PAGE // (len(names) or MAX_METRICS // 3))
    for first in range(0, len(job_ids), count):
        page = job_ids[first : first + count]
        found = await queue.curves_of([job_id for job_id in page if caller.viewer in (None, users[job_id])], names)
        yield [{"id": queue.store.label(job_id), "curves": found.get(job_id, {})} for job_id in page]
        await asyncio.sleep(0)
