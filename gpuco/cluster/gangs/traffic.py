"""Learns how much each kind of job sends, from the counters of its nodes' network interfaces.

RDMA does not show in those counters, so such a job must declare its --traffic.
"""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Sequence

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.model.job import Job
from gpuco.queue.store import TRAFFIC
from gpuco.schedule.network import flows

ASSUMED_MIB_S = 100.0  # enough to prefer fast links
MIN_WATCH_S, MAX_WATCH_S, POLL_S = 2.0, 600.0, 0.5  # real time
MIN_WORK_SHARE = 0.05  # of a run that its links seem to have filled
MAX_KINDS = 500


def traffic_of(coordinator: Coordinator, job: Job) -> tuple[float, str]:
    """Return the MiB that each of its workers sends for a second of work, and how that is known."""
    if job.request.traffic_mib_s:
        return job.request.traffic_mib_s, "as declared"
    learned = (coordinator.store.get_value(TRAFFIC) or {}).get(job.kind.short_id)
    return (ASSUMED_MIB_S, "a guess") if learned is None else (learned, "as measured")


async def learn(coordinator: Coordinator, job: Job, nodes: Sequence[str], is_alone: Callable[[], bool]) -> None:
    """Watch the first minutes of a job, for as long as no other job across nodes is on any of its nodes."""
    workers, servers = nodes[: job.request.nodes], nodes[job.request.nodes :]
    shares: dict[str, float] = {}
    for (source, _), share in flows(workers, servers).items():
        shares[source] = shares.get(source, 0.0) + share

    async def sent_mib() -> list[float]:
        return [each[2] for each in await asyncio.gather(*(coordinator.member(n).on_host("interface") for n in shares))]

    loop = asyncio.get_running_loop()
    with contextlib.suppress(GpucoError, sqlite3.OperationalError):
        before, began_at = await sent_mib(), loop.time()
        while is_alone() and loop.time() - began_at < MAX_WATCH_S:
            await asyncio.sleep(POLL_S)
        after, watched_s = await sent_mib(), loop.time() - began_at
        # Other traffic only adds, so the least is nearest the truth.
        mib = min(((a - b) / share for a, b, share in zip(after, before, shares.values(), strict=True)), default=-1.0)
        if watched_s >= MIN_WATCH_S and mib >= 0:
            sending_s = max(coordinator.network.loads(workers, servers, mib).values())
            _remember(coordinator, job, mib / max(watched_s - sending_s, MIN_WORK_SHARE * watched_s))


def _remember(coordinator: Coordinator, job: Job, mib_s: float) -> None:
    known = dict(coordinator.store.get_value(TRAFFIC) or {})
    known[job.kind.short_id] = (known.pop(job.kind.short_id, mib_s) + mib_s) / 2
    with coordinator.changing():
        coordinator.store.set_value(TRAFFIC, dict(list(known.items())[-MAX_KINDS:]))
