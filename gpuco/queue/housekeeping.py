"""Keeps the database and the logs bounded. It works in small steps, so that nothing waits for it."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sqlite3

from gpuco.common.errors import GpucoError
from gpuco.common.units import DAY_S, HOUR_S
from gpuco.queue.code_store import delete_unused_code
from gpuco.queue.old_snapshots import convert_old_snapshots
from gpuco.queue.removal import remove_jobs, still_needed
from gpuco.queue.service import QueueService
from gpuco.queue.store.erasure import erase
from gpuco.schedule import events

AT_ONCE = 200
MIN_INTERVAL_REAL_S = 0.3
LONGEST_HISTORY_S = 400 * DAY_S
SUCCESS_KEPT_S, FAILURE_KEPT_S = DAY_S, 30 * DAY_S  # the outcome of a removed job
LEDGER_DETAIL_S = 35 * DAY_S  # older rows are summed by day
MAX_KINDS = 2000  # for each user


async def run_housekeeping(queue: QueueService) -> None:
    code_checked_at = -math.inf
    while True:
        await asyncio.sleep(max(MIN_INTERVAL_REAL_S, queue.clock.real_s(HOUR_S / 6)))
        with contextlib.suppress(
            sqlite3.OperationalError, GpucoError, OSError
        ):  # the agent reports a full disk elsewhere
            packs = await _remove_old_jobs(queue)
            await _forget_old_outcomes(queue)
            _forget_old_kinds(queue)
            if packs or queue.clock.now() > code_checked_at + DAY_S:
                code_checked_at = queue.clock.now()
                convert_old_snapshots(queue)
                await delete_unused_code(queue, packs)
            with queue.store.transaction:
                keep_s = queue.node.config.history.keep_s or LONGEST_HISTORY_S
                queue.forget_history_before(queue.node.now - keep_s)
                queue.store.ledger.sum_up_a_day(queue.node.now - min(keep_s, LEDGER_DETAIL_S))
            erase(queue.store.database, queue.home.database)  # if a full disk or a reader was in the way before


async def _remove_old_jobs(queue: QueueService) -> set[str]:
    """Return the packs of code that they had."""
    jobs, settings = queue.store.jobs, queue.node.config.history
    until = queue.node.now - settings.keep_s if settings.keep_s else 0.0
    if jobs.next_id() > settings.keep_jobs:
        until = max(until, jobs.end_of_newest_but(settings.keep_jobs) or 0.0)
    kept, packs = set[int](), set[str]()
    while old := jobs.ids_where("ended_at <= ?", until, order="ended_at", most=len(kept) + AT_ONCE):
        if not (new := [job_id for job_id in old if job_id not in kept]):
            break
        kept |= still_needed(queue.store, new, in_open_groups=False)
        packs |= remove_jobs(queue, [job_id for job_id in new if job_id not in kept])
        await asyncio.sleep(0.01)
    return packs


async def _forget_old_outcomes(queue: QueueService) -> None:
    while True:
        at = min([queue.clock.now(), *queue.waits_since])  # time stands still for as long as someone waits
        with queue.store.transaction:
            if queue.store.outcomes.forget(at - SUCCESS_KEPT_S, at - FAILURE_KEPT_S, 10 * AT_ONCE) < 10 * AT_ONCE:
                return
        await asyncio.sleep(0.01)


def _forget_old_kinds(queue: QueueService) -> None:
    histories = queue.node.knowledge.histories
    if len(histories) <= MAX_KINDS:
        return
    seen: dict[str, int] = {}
    for kind in sorted(histories, key=lambda kind: -histories[kind].runs[-1].ended_at):
        seen[kind.user] = seen.get(kind.user, 0) + 1
        if MAX_KINDS < seen[kind.user] <= MAX_KINDS + AT_ONCE:
            with queue.store.transaction:
                queue.store.learned.replace_runs(kind, ())
            queue.feed(events.ProfileEdited(kind, ()))
