"""Requests that change jobs. Each replies with the state that every job had, and the one that it has now."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator

from gpuco.attempt.state import cancellation
from gpuco.common.errors import InputError
from gpuco.common.limits import LONGEST_NOTE
from gpuco.common.text import printable
from gpuco.common.units import ranges_text
from gpuco.model.job import ENDED_STATES, OPEN_STATES, WAITING_STATES, JobState
from gpuco.model.plain import Seconds
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import Change, Cleaned
from gpuco.queue.code_store import delete_unused_code
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.checks import check_user
from gpuco.queue.removal import remove_jobs, still_needed, unreported
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.erasure import call_for_erasure, erase
from gpuco.queue.store.job_rows import in_states

CLEANED_AT_ONCE = 1000
ERASURE_TRIES, ERASURE_RETRY_REAL_S = 100, 0.1

Changes = list[Change]
log = logging.getLogger(__name__)


class Selection:
    """The jobs that a request names, with their states when it came."""

    def __init__(
        self,
        caller: Caller,
        jobs: tuple[str, ...],
        all_in: Iterable[JobState] | None,
        user: str | None = None,
        takes_lab_copies: bool = False,
    ) -> None:
        """With `all_in`, they are all the jobs in those states of `user`, or else of the caller.

        A change to a node's copy of a lab's job would get round the head, and so round the lab's rules.
        """
        self._caller, self._store, self._label = caller, caller.queue.store.jobs, caller.queue.store.label
        if user not in (None, caller.user):
            caller.require_admin("change another user's jobs")
            check_user(caller, user)
        if all_in:
            job_ids = self._store.ids_where(f"user = ? AND {in_states(all_in)}", user or caller.user)
        else:
            job_ids = caller.job_ids(jobs)
            job_ids = self._store.ids_where(f"id IN {LISTED} AND +user = ?", listed(job_ids), user) if user else job_ids
            caller.require_owner(job_ids, "change it")
        if caller.queue.node.has_users and not (takes_lab_copies or caller.from_lab):
            job_ids = self._without_lab_copies(job_ids, are_named=not all_in)
        states = self._store.column_of("state", job_ids)
        self.before: dict[int, JobState] = {job_id: states[job_id] for job_id in job_ids}
        self._left_out: Changes = []

    def _without_lab_copies(self, job_ids: list[int], are_named: bool) -> list[int]:
        lab_ids = self._store.column_of("json_extract(job, '$.lab_id')", job_ids)
        own = [job_id for job_id in job_ids if not lab_ids[job_id]]
        if are_named and job_ids and not own:
            raise InputError(f"Job {job_ids[0]} of this node is the lab's job c{lab_ids[job_ids[0]]}. Give that id.")
        return own

    def that_were(self, *states: JobState) -> list[int]:
        return [job_id for job_id, state in self.before.items() if state in states]

    def where(self, condition: str) -> list[int]:
        return self._store.ids_where(f"id IN {LISTED} AND {condition}", listed(self.before))

    def signed(
        self, job_ids: Iterable[int], action: str, note: str | None
    ) -> Iterator[tuple[list[int], dict[str, str]]]:
        """Yield the jobs of each owner with the caller's signature, and log what is done to other users' jobs."""
        by_owner: dict[str, list[int]] = {}
        for job_id, owner in self._store.column_of("user", job_ids).items():
            by_owner.setdefault(owner, []).append(job_id)
        for owner, own_ids in by_owner.items():
            if "by" in (signature := self._caller.signature(owner, note)):
                why = signature.get("note", "no reason given")
                log.info("%s %s %s's job %s (%s)", self._caller.user, action, owner, ranges_text(own_ids), why)
            yield own_ids, signature

    def respect_admin_holds(self, action: str) -> None:
        """Leave out the jobs that an administrator has held, unless the caller is one. Refuse if no other is left."""
        held = set() if self._caller.is_admin else set(self.where("+mark = 'admin_hold'"))
        if held and held == self.before.keys():
            labels = ranges_text(map(self._caller.queue.store.label, held))
            self._caller.require_admin(f"{action} job {labels}, since one has held it")
        self.leave_out(held, f"held by an administrator, and only an administrator may {action} such a job")

    def leave_out(self, job_ids: Iterable[int], why: str) -> None:
        """Take these jobs out of the selection. The reply still lists them, with the reason."""
        for job_id in sorted(job_ids):
            state = self.before.pop(job_id)
            self._left_out.append({"id": self._label(job_id), "was": state, "state": state, "refused": why})

    def changes(self) -> Changes:
        now = self._store.column_of("state", self.before)
        changes: Changes = [
            {"id": self._label(job_id), "was": was, "state": now.get(job_id)} for job_id, was in self.before.items()
        ]
        return changes + self._left_out


def cancel(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    grace_s: Seconds | None = None,
    user: str | None = None,
    reason: str | None = None,
    hopeless: str | None = None,  # from a cluster: why it stops these jobs early
) -> Changes:
    queue, chosen = caller.queue, Selection(caller, jobs, OPEN_STATES if all_mine else None, user, not all_mine)
    waiting, dependency_failed = chosen.that_were(*WAITING_STATES), chosen.where("+mark = 'stranded'")
    kept_back = [] if caller.is_admin else chosen.where("+mark = 'admin_hold'")
    if waiting or dependency_failed:
        with queue.changing() as now:
            queue.store.jobs.unmark(dependency_failed, because("cancelled"))
            for job_ids, signature in chosen.signed(waiting, "cancelled", reason):
                # Cancelling one user's jobs may have failed a dependency of the next one's.
                queue.store.jobs.unmark(chosen.where("+mark = 'stranded'"), because("cancelled"))
                still_waiting = queue.store.jobs.ids_where(
                    f"id IN {LISTED} AND +{in_states(WAITING_STATES)}", listed(job_ids)
                )
                queue.lifecycle.move(still_waiting, "cancelled", because("cancelled", **signature), now)
            queue.store.jobs.set_mark(kept_back, "admin_hold")  # or a retry would undo the hold
    for job_id in chosen.that_were("running") if hopeless else ():
        queue.stop_early(job_id, printable(hopeless or "")[:LONGEST_NOTE])
    for job_ids, signature in chosen.signed([] if hopeless else chosen.that_were("running"), "cancelled", reason):
        queue.end_jobs(job_ids, cancellation(queue.node.config.jobs.grace_s, grace_s, signature))
    return chosen.changes()


def hold(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    user: str | None = None,
    reason: str | None = None,
) -> Changes:
    queue, states = caller.queue, WAITING_STATES if user not in (None, caller.user) else WAITING_STATES[:1]
    chosen = Selection(caller, jobs, states if all_mine else None, user)
    held_otherwise = set(chosen.where("+state = 'held' AND +mark IS NOT 'admin_hold'"))
    with queue.changing() as now:
        for job_ids, signature in chosen.signed(chosen.that_were(*WAITING_STATES), "held", reason):
            queued = [job_id for job_id in job_ids if chosen.before[job_id] == "queued"]
            why = because("held_by_admin" if "by" in signature else "held", **signature)
            queue.lifecycle.move(queued, "held", why, now)
            if "by" in signature:
                queue.store.jobs.set_mark(job_ids, "admin_hold", why)
            else:  # or a higher budget would release them
                queue.store.jobs.unmark(chosen.where("+mark = 'budget'"), why)
    taken_over = set(map(queue.store.label, held_otherwise.intersection(chosen.where("+mark = 'admin_hold'"))))
    return [change | {"edited": True} if change["id"] in taken_over else change for change in chosen.changes()]


def release(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    user: str | None = None,
    reason: str | None = None,
) -> Changes:
    chosen = Selection(caller, jobs, ["held"] if all_mine else None, user)
    chosen.respect_admin_holds("release")
    if over_budget := chosen.where("+mark = 'budget'"):  # they would be held again at once
        if set(over_budget) == set(chosen.that_were("held")):
            reason_text = caller.views.of(caller.record(str(over_budget[0])))["reason"]
            raise InputError(f"Job {caller.queue.store.label(over_budget[0])} is {reason_text}.")
        chosen.leave_out(over_budget, "held by a group's budget. Raise that with `gpuco edit GROUP --max-gpu-hours N`")
    with caller.queue.changing() as now:
        for job_ids, signature in chosen.signed(chosen.that_were("held"), "released", reason):
            caller.queue.lifecycle.move(job_ids, "queued", because("released", **signature), now)
    return chosen.changes()


async def clean(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    states: tuple[JobState, ...] = ENDED_STATES,
    older_than_s: Seconds = 0.0,
    dry_run: bool = False,
) -> Cleaned:
    """Remove ended jobs, except those that are still needed and, unless named, those of a group under way."""
    queue, store = caller.queue, caller.queue.store
    states = tuple(state for state in states if state in ENDED_STATES)
    removable = f"+{in_states(states)} AND +ended_at <= {queue.clock.now() - older_than_s!r}"
    ended = Selection(caller, jobs, None if jobs else states, takes_lab_copies=True).where(removable)
    kept = still_needed(store, ended, in_open_groups=not jobs)
    kept |= set() if jobs else unreported(queue, ended, caller.user)
    going = [job_id for job_id in ended if job_id not in kept]
    packs: set[str] = set()
    for first in range(0, 0 if dry_run else len(going), CLEANED_AT_ONCE):
        some = listed(going[first : first + CLEANED_AT_ONCE])
        packs |= remove_jobs(caller.queue, store.jobs.ids_where(f"id IN {LISTED} AND {removable}", some))
        await asyncio.sleep(0)
    if going and not dry_run:
        await _erase_removed(caller)
    if packs:
        await delete_unused_code(queue, packs)
    return {"removed": list(map(store.label, going)), "kept": list(map(store.label, sorted(kept)))}


async def _erase_removed(caller: Caller) -> None:
    """Leave nothing of the removed jobs in the database's files. What cannot be done now is left to housekeeping."""
    store = caller.queue.store
    with contextlib.suppress(sqlite3.OperationalError), store.transaction:
        call_for_erasure(store.database)
    for _ in range(ERASURE_TRIES):
        if erase(store.database, caller.queue.home.database):
            return
        await asyncio.sleep(ERASURE_RETRY_REAL_S)
