"""Runs each stored notification under a supervisor, as a job would be run.

A `--notify` line runs as the job's user, in its directory and environment. If that directory is gone, it runs in an
empty folder. For a sweep it runs once, when the group has ended or is held. It also runs for a warning.

Each message is sent exactly once, even if the agent crashes. One that fails is not sent again, and `gpuco why` says so.
"""

from __future__ import annotations

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable

from gpuco.protocol.reasons import Reason
from gpuco.queue.ports import Launcher, Link
from gpuco.queue.store import Store
from gpuco.queue.store.outbox import Notice
from gpuco.queue.store.records import DecisionRecord, JobRecord
from gpuco.queue.supervision.supervisors import TASK_LIMIT_S, Supervisors
from gpuco.queue.verdicts import Verdicts

AT_ONCE = 4  # for each user
log = logging.getLogger(__name__)


class Notifier:
    def __init__(
        self,
        store: Store,
        supervisors: Supervisors,
        now: Callable[[], float],
        verdicts: Verdicts,
        run_line: Callable[[Notice, JobRecord], Awaitable[Reason | None]],
    ) -> None:
        self._store, self._supervisors, self._now, self._run_line = store, supervisors, now, run_line
        self._verdicts, self._woken = verdicts, asyncio.Event()
        self._running: dict[int, tuple[str, asyncio.Task[None]]] = {}  # with their users

    def wake(self) -> None:
        if self._store.notices.may_have_any:
            self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            while not self._supervisors.launcher.problem() and (notice := self._next()):
                self._running[notice.id] = notice.user, asyncio.create_task(self._deliver(notice))
            await self._woken.wait()

    def _next(self) -> Notice | None:
        counts = Counter(user for user, _ in self._running.values())
        return self._store.notices.oldest(self._running, (user for user in counts if counts[user] >= AT_ONCE))

    async def _deliver(self, notice: Notice) -> None:
        """Run one notification, exactly once. Its row stays until it has ended, and its journal outlasts the row."""
        store, journal = self._store, journal_name(notice.id)
        store.notices.under_way.add(notice.id)
        try:
            failure = None if await has_run(self._supervisors.launcher, journal) else await self._send(notice)
            with store.transaction:
                store.notices.remove(notice.id)
                if failure and store.jobs.get(notice.job_id):
                    store.decisions.add(self._now(), [notice.job_id], DecisionRecord.of("note", failure))
            self._supervisors.launcher.remove(journal)
            self.wake()
        except (OSError, sqlite3.Error) as error:
            log.warning("Job %d could not notify: %s", notice.job_id, error)
        finally:
            store.notices.under_way.remove(notice.id)
            del self._running[notice.id]

    async def _send(self, notice: Notice) -> Reason | None:
        """Return why it failed, if it did."""
        if not (record := self._store.jobs.get(notice.job_id)):
            return None
        variables = notice.variables | await self._verdicts.of(notice, record)
        return await self._run_line(notice._replace(variables=variables), record)


def journal_name(notice_id: int | str) -> str:
    return f"notice-{notice_id}.1"


async def has_run(launcher: Launcher, journal: str) -> bool:
    """Whether an earlier agent has sent it. The journal is final only once its supervisor has gone."""
    if link := launcher.connect(journal):
        try:
            await asyncio.wait_for(_until_closed(link), 2 * TASK_LIMIT_S)
        except asyncio.TimeoutError:  # it hangs, and may yet send it
            return True
        finally:
            link.close()
    facts = launcher.read_journal(journal) or {}
    return facts["cause"] != "cannot_start" if "cause" in facts else "pid" in facts


async def _until_closed(link: Link) -> None:
    while await link.receive() is not None:
        pass
