"""A node's side of its lab's accounts: it sends its ledger, and keeps its own jobs within what the head allows."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import replace

from gpuco.agent.seals.member import LabMember
from gpuco.model.job import Job
from gpuco.model.lab_accounts import Allowance, NodeUse, UseElsewhere
from gpuco.model.plain import from_plain
from gpuco.queue.service import QueueService
from gpuco.schedule import events, lab_use
from gpuco.schedule.state.lab import RestOfLab

ELSEWHERE = "use elsewhere"  # its key in the store
SAVE_EVERY_S, OFFER_KEPT_S = 600.0, 3.0  # real time
MOST_OFFERS = 64


class NodeAccounts:
    def __init__(self, agent: QueueService) -> None:
        self._agent, self._store, self._node = agent, agent.store, agent.node
        self._life, self._turns = os.urandom(8).hex(), 0
        self._offers: dict[object, tuple[float, Job]] = {}  # of personal clusters, each with the end of its life
        self._allowances: dict[str, Allowance] = {}  # the head counts them for longer, so they need not be stored
        stored = self._store.get_value(ELSEWHERE) or [0.0, {}]
        self._month_ends_at, self._elsewhere = stored[0], from_plain(UseElsewhere, stored[1])
        self._saved_at, self._keeps_rows = -math.inf, bool(self._store.unsent_rows.head())
        self._spent_when_saved = self._node.accounts.over_budget
        if self._keeps_rows:
            self._skip_ids()

    @property
    def turn(self) -> str:
        """A request takes effect only if it names this, which then changes. So a late or repeated one does nothing."""
        return f"{self._life}.{self._turns}"

    def pending_events(self, member: LabMember | None) -> Iterator[events.Event]:
        if not member:
            self._forget_the_lab()
        allowances = self._allowances if member and not member.works_alone else None
        if (lab := RestOfLab(self._elsewhere, self._month_ends_at, allowances)) != self._node.lab:
            yield events.LabChanged(lab)

    def apply(self, head: str, allowances: dict[str, Allowance], elsewhere: UseElsewhere) -> None:
        agent = self._agent
        if self._store.unsent_rows.head() != head:
            with self._store.transaction:
                self._store.unsent_rows.begin(head, agent.clock.now())
            self._keeps_rows = True
        self._turns += 1
        self._allowances, self._elsewhere = allowances, elsewhere
        self._month_ends_at = agent.clock.now() + elsewhere.month_left_s
        agent.feed()
        spent = self._node.accounts.over_budget  # and stays so across a restart, whichever node's use has tipped it
        if spent != self._spent_when_saved or (elsewhere.users_s and _real_s() >= self._saved_at + SAVE_EVERY_S):
            with contextlib.suppress(sqlite3.OperationalError):
                with self._store.transaction:
                    self._store.set_value(ELSEWHERE, [self._month_ends_at, elsewhere])
                self._saved_at, self._spent_when_saved = _real_s(), spent

    def rows_after(self, row_id: int, most: int) -> list[tuple[int, list[object]]]:
        """Return the next rows for a head that has all until that one."""
        unsent = self._store.unsent_rows
        if (first := unsent.after(0, 1)) and first[0][0] <= row_id:
            with contextlib.suppress(sqlite3.OperationalError), self._store.transaction:
                unsent.forget_through(row_id)
        if rows := unsent.after(row_id, most):
            self._skip_ids()  # which also flushes them, or a power cut could have the same time charged again
        return rows

    def note_offer(self, job: Job) -> None:
        """Ask for an allowance for a personal cluster's job, since it is handed over only once it could start."""
        if job.lab_id is None and self._node.lab.allowances is not None:
            self._forget_old_offers()
            is_new = (key := (job.kind, job.request)) not in self._offers
            if not is_new or len(self._offers) < MOST_OFFERS:
                self._offers[key] = _real_s() + OFFER_KEPT_S, job
            if is_new:
                self._agent.changed.fire()

    def use(self) -> NodeUse:
        self._give_up_shared_cards()
        self._forget_old_offers()
        waiting = (job for job in self._node.backlog.jobs.values() if job.lab_id is not None)
        return lab_use.node_use(self._agent.core.cycle.snapshot, waiting, [job for _, job in self._offers.values()])

    def _give_up_shared_cards(self) -> None:
        """That is stored before the head hears of it, since such a job may then no longer take a card unasked."""
        for job in list(lab_use.sharers(self._agent.core.cycle.snapshot)):
            with contextlib.suppress(sqlite3.OperationalError):
                with self._store.transaction:
                    (record,) = self._store.jobs.get_all([job.id])
                    self._store.jobs.update(replace(record.job, shares_users_card=True))
                if attempt := self._node.running.get(job.id):
                    self._agent.feed(events.Edited(replace(attempt.job, shares_users_card=True)))

    def _forget_old_offers(self) -> None:
        self._offers = {key: offer for key, offer in self._offers.items() if offer[0] > _real_s()}

    def _forget_the_lab(self) -> None:
        if self._keeps_rows:
            self._allowances, self._elsewhere, self._month_ends_at = {}, UseElsewhere(), 0.0
            with contextlib.suppress(sqlite3.OperationalError):
                with self._store.transaction:
                    self._store.unsent_rows.end(self._agent.clock.now())
                    self._store.set_value(ELSEWHERE, None)
                self._keeps_rows = False

    def _skip_ids(self) -> None:
        with contextlib.suppress(sqlite3.OperationalError), self._store.transaction:
            self._store.unsent_rows.skip_ids(self._agent.clock.now())


def _real_s() -> float:
    return asyncio.get_running_loop().time()
