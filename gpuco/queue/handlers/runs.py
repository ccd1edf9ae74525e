"""Lists jobs in short, for `results`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence

from gpuco.protocol.replies.runs import PackedRun
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.views.runs import RunViews

PAGE = 100  # the client reads one page while the next is built, and other work has its turn between them


def runs(caller: Caller, jobs: tuple[str, ...]) -> AsyncIterator[list[PackedRun]]:
    return run_pages(RunViews(caller.views), sorted(caller.job_ids(jobs)))


async def run_pages(views: RunViews, job_ids: Sequence[int]) -> AsyncIterator[list[PackedRun]]:
    for first in range(0, len(job_ids), PAGE):
        yield views.of(job_ids[first : first + PAGE])
        await asyncio.sleep(0)
