"""Lists the jobs that words name, for a client that selects among those of several queues."""

from __future__ import annotations

from gpuco.protocol.replies.selection import NamedJob
from gpuco.queue.handlers.caller import Caller


def named_jobs(caller: Caller, jobs: tuple[str, ...], removed_too: bool = False) -> list[NamedJob]:
    named = caller.named_jobs(list(jobs), caller.queue.clock.now() if removed_too else None)
    return [job | {"parameters": job["masked"]} for job in named]
