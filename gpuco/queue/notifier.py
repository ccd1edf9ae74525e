"""Has each stored notification run under a supervisor, as a job would be, but without a card."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
from collections.abc import Callable

from gpuco.agent.execution.runner import Runner
from gpuco.common.paths import Home
from gpuco.protocol.reasons import because
from gpuco.queue.store import Store
from gpuco.queue.store.records import DecisionRecord

AT_ONCE = 4
log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, home: Home, store: Store, runner: Runner, now: Callable[[], float]) -> None:
        self._home, self._store, self._runner, self._now = home, store, runner, now
        self._look = asyncio.Event()
        self._in_hand: dict[int, asyncio.Task[None]] = {}

    def look(self) -> None:
        if self._store.notices.may_have_any:
            self._look.set()

    async def run(self) -> None:
        while True:
            self._look.clear()
            for notice in self._store.notices.oldest(2 * AT_ONCE):
                if notice[0] not in self._in_hand and len(self._in_hand) < AT_ONCE:
                    self._in_hand[notice[0]] = asyncio.create_task(self._deliver(*notice))
            await self._look.wait()

    async def _deliver(self, notice_id: int, job_id: int, line: str, variables: dict[str, str]) -> None:
        """It leaves the store first: a crash at this moment loses one message, and never repeats a command."""
        store, log_path = self._store, self._home.notify_log_of(job_id)
        try:
            with store.transaction:
                store.notices.remove(notice_id)
            if record := store.jobs.get(job_id):
                environment = store.jobs.environment(job_id) | variables
                if problem := await self._runner.run_line(record, f"notice-{notice_id}", line, environment, log_path):
                    reason = because("notify_failed", why=problem, log=log_path)
                    with store.transaction:
                        store.decisions.add(self._now(), [job_id], DecisionRecord("note", reason.code, reason.text))
            self.look()
        except (OSError, sqlite3.Error) as error:
            log.warning("Job %d could not notify: %s", job_id, error)
        finally:
            del self._in_hand[notice_id]
