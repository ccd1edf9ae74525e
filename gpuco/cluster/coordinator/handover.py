"""Hands jobs to nodes, and follows them there.

A hand-over is stored with a token before it is sent, and the node makes one job for one token. So it can be sent
again after any failure. A job leaves a node only on that node's word, or if its user allowed that.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gpuco.cluster.coordinator import results
from gpuco.cluster.coordinator.members import CLOCK_SLACK_REAL_S, Member, OutOfReachError
from gpuco.cluster.coordinator.on_nodes import AttemptsOnNodes, is_current
from gpuco.cluster.coordinator.results import ABANDONED
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.coordinator.submission import submit_on
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import HOUR_S
from gpuco.model.carryover import Carryover
from gpuco.model.job import ENDED_STATES, WAITING_STATES, Job, JobState
from gpuco.model.plain import from_plain
from gpuco.protocol import requests
from gpuco.protocol.reasons import AnyReason, Reason, WordedReason, because
from gpuco.protocol.replies.jobs import JobView
from gpuco.queue.store.records import AttemptRecord, DecisionRecord, Handover, JobRecord
from gpuco.queue.store.secrets import view_to_store

REPORT_EVERY_S, RETRY_S, PAUSE_S = 1.0, 0.5, 0.02  # real time


class Handovers:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._jobs = coordinator, coordinator.store.jobs
        self._attempts = AttemptsOnNodes(coordinator.store)
        self._lost_at: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def begin(self, job: Job, member: Member, why: Reason) -> None:
        coordinator = self._coordinator
        with coordinator.changing() as now:
            number = max((number for _, number in self._jobs.attempts_of([job.id])), default=0) + 1
            attempt = AttemptRecord(number, (), (), now, "", handover=Handover(member.name, secrets.token_hex(16)))
            self._jobs.move([job.id], "running", why, now)
            self._jobs.save_attempt(job.id, attempt)
            coordinator.store.decisions.add(now, [job.id], DecisionRecord.of("start", why, state="running"))
        coordinator.bound[job.id] = job
        self._attempts.add(member.name, job.id)
        await self.settle(member)

    async def await_reports(self, job_ids: Iterable[int]) -> None:
        """Hear from the nodes of those jobs that have only just been handed over."""
        coordinator = self._coordinator
        unseen = self._jobs.get_all([i for i in job_ids if i in coordinator.bound and i not in coordinator.seen])
        nodes = {handover.node for record in unseen if (handover := record.attempts[-1].handover)}
        for member in coordinator.reachable:
            if member.name in nodes:
                with contextlib.suppress(GpucoError):
                    await self.settle(member)

    async def take_back(self, job_id: int) -> None:
        record = self._jobs.get(job_id)
        if record and (handover := record.attempts[-1].handover) and handover.remote_id:
            await (member := self._coordinator.members[handover.node]).ask(
                requests.WITHDRAW, job=str(handover.remote_id)
            )
            await self.settle(member)

    async def follow(self, member: Member) -> None:
        coordinator, seen = self._coordinator, -1
        while coordinator.members.get(member.name) is member:
            try:
                reply = member.ask(
                    requests.REPORT, jobs=[], seen=-1 if member.problem else seen, timeout_s=REPORT_EVERY_S
                )
                await self._await_reply(asyncio.ensure_future(reply), member)
                seen, before = await self.settle(member), seen
                if seen != before:
                    coordinator.changed.fire()
                await asyncio.sleep(PAUSE_S)
            except (GpucoError, sqlite3.OperationalError) as error:
                member.problem = member.problem or str(error)
                with contextlib.suppress(sqlite3.OperationalError):
                    self._requeue_movable_jobs(member)
                await asyncio.sleep(RETRY_S)

    async def settle(self, member: Member) -> int:
        """Send the node its new jobs and cancels, and apply its report. Return its count of changes."""
        async with self._locks.setdefault(member.name, asyncio.Lock()):
            for record, attempt in self._attempts.on(member.name):
                if not self._is_settled(record, attempt):
                    await self._send(member, record, attempt)
            there = self._attempts.on(member.name)
            remote_ids = [
                attempt.handover.remote_id for _, attempt in there if attempt.handover and attempt.handover.remote_id
            ]
            report = await member.ask(requests.REPORT, jobs=remote_ids, seen=-1, timeout_s=0)
            lead_s = self._coordinator.clock.now() - report["now"]
            if abs(lead_s - member.clock_lead_s) > CLOCK_SLACK_REAL_S * self._coordinator.clock.speed:
                member.clock_lead_s = lead_s
            member.cards, member.problem = member.on_our_clock(report["cards"]), None
            member.changes = report["count"]
            self._lost_at.pop(member.name, None)
            views = {view["origin"]: member.on_our_clock(view) | {"node": member.name} for view in report["jobs"]}
            for record, attempt in self._attempts.on(member.name):
                if attempt.handover and attempt.handover.remote_id in remote_ids:
                    token = attempt.handover.token
                    if token in report["carryovers"] and is_current(record, attempt):
                        self._keep_carryover(record.job, from_plain(Carryover, report["carryovers"][token]))
                    self._apply_report(record, attempt, views.get(token))
            return report["count"]

    def give_up_on(self, member: Member) -> None:
        """Fail the jobs of a node that will never be back."""
        for record, attempt in self._attempts.on(member.name):
            self._apply_report(record, attempt, None)

    async def _await_reply(self, reply: asyncio.Future[Any], member: Member) -> None:
        """Wait for the node's reply, but return early if there is a cancel to send."""
        changed = self._coordinator.endings_added
        try:
            while not reply.done() and not any(
                self._needs_cancel(*each) for each in self._attempts.on(member.name) if not member.problem
            ):
                ours = asyncio.ensure_future(changed.after(changed.count))
                await asyncio.wait([reply, ours], return_when=asyncio.FIRST_COMPLETED)
                ours.cancel()
            if reply.done():
                reply.result()
        finally:
            reply.cancel()

    def _is_settled(self, record: JobRecord, attempt: AttemptRecord) -> bool:
        has_arrived = bool(attempt.handover and attempt.handover.remote_id)
        return has_arrived and is_current(record, attempt) and not self._needs_cancel(record, attempt)

    def _needs_cancel(self, record: JobRecord, attempt: AttemptRecord) -> bool:
        is_unwanted = record.ending is not None or not is_current(record, attempt)
        return is_unwanted and bool(attempt.handover and not attempt.handover.was_cancelled)

    async def _send(self, member: Member, record: JobRecord, attempt: AttemptRecord) -> None:
        assert attempt.handover is not None
        job_id, handover = record.job.id, attempt.handover
        if record.state == "queued" and attempt is record.attempts[-1]:  # it is back before the job went elsewhere
            with self._coordinator.changing() as now:
                self._jobs.move([job_id], "running", because("node_back", node=member.name), now)
                self._forget(job_id, attempt)
            self._coordinator.bound[job_id], record = record.job, replace(record, state="running")
        if handover.remote_id is None:
            try:
                request, hold = record.job.request.for_node, self._needs_cancel(record, attempt)
                remote_id = await submit_on(self._coordinator, record, member, handover.token, request, hold=hold)
                handover = replace(handover, remote_id=remote_id)
            except OutOfReachError:
                raise
            except GpucoError as error:  # it has answered, so it has no such job
                state: JobState = "failed" if isinstance(error, InputError) else "queued"
                self._end(record, attempt, state, because("refused_by", node=member.name, why=str(error)), None)
                return
            self._save(job_id, attempt, handover)
        if self._needs_cancel(record := self._jobs.get(job_id) or record, attempt):
            grace_s, hopeless = record.ending and record.ending.hard_grace_s, None
            if record.ending and record.ending.why == "stopped_early":
                hopeless = record.ending.facts["evidence"]
            with contextlib.suppress(InputError):
                if (await member.ask(requests.SHOW, job=str(handover.remote_id)))["origin"] == handover.token:
                    await member.ask(
                        requests.CANCEL, jobs=[str(handover.remote_id)], grace_s=grace_s, hopeless=hopeless
                    )
            self._save(job_id, attempt, replace(handover, was_cancelled=True))

    def _keep_carryover(self, job: Job, carryover: Carryover) -> None:
        """Store it as soon as it changes, since a node that is lost cannot be asked when the job leaves it."""
        if (updated := carryover.applied_to(job)) != job:
            with self._coordinator.changing():
                self._jobs.update(updated)
            self._coordinator.bound[job.id] = updated

    def _apply_report(self, record: JobRecord, attempt: AttemptRecord, view: JobView | None) -> None:
        assert attempt.handover is not None
        job_id, node = record.job.id, attempt.handover.node
        if view is None:
            self._end(record, attempt, "failed", because("gone_from", node=node), None)
        elif view["state"] == "cancelled" and view["reason_code"] == "withdrawn" and record.ending is None:
            self._end(record, attempt, "queued", because("taken_back", node=node), view)
        elif view["reason_code"] == "code_refused":
            self._end(record, attempt, "held", results.why_held(self._coordinator, job_id, view), view)
        elif view["state"] != "paused" and view["state"] in ENDED_STATES:
            self._end(record, attempt, view["state"], WordedReason(view["reason_code"], view["reason"]), view)
        elif is_current(record, attempt):
            before, self._coordinator.seen[job_id] = self._coordinator.seen.get(job_id), view
            if not before or _outline(before) != _outline(view):
                with self._coordinator.changing() as now:
                    self._jobs.save_attempt(
                        job_id, replace(attempt, handover=replace(attempt.handover, view=view_to_store(view)))
                    )
                    self._coordinator.lifecycle.note_start(record.job, now)
                    stored = attempt.handover.view and json.loads(attempt.handover.view)
                    results.tell_of_troubles(
                        self._coordinator, job_id, stored.get("warnings", []) if stored else [], view["warnings"]
                    )

    def _end(
        self, record: JobRecord, attempt: AttemptRecord, state: JobState, why: AnyReason, view: JobView | None
    ) -> None:
        assert attempt.handover is not None
        coordinator, job = self._coordinator, record.job
        ending = self._jobs.ending_of(job.id)  # it may have come during a request
        is_stopped_early = ending and state == "cancelled" and "stopped_early" in (ending.why, why.code)
        is_signed = (
            ending and state == "cancelled" and ending.why == "cancelled" and ending.facts
        )  # the node is not told
        if ending and (state in WAITING_STATES or is_stopped_early or is_signed):
            state, why = "cancelled", ending.reason
        with coordinator.changing() as now:
            stored = view_to_store(view) if view else attempt.handover.view
            ended, views = replace(attempt, handover=replace(attempt.handover, view=stored)), [view] if view else []
            self._save_as_ended(job.id, ended, now)
            self._forget(job.id, attempt)
            coordinator.store.groups.charge(job.group, HOUR_S * json.loads(stored or "{}").get("gpu_hours", 0.0))
            coordinator.earlier_runs.note_end(job.id)
            if is_current(record, attempt) and state == "held":
                results.hold_for_its_code(coordinator, job.id, why, now)
            elif is_current(record, attempt):
                results.note_inputs(coordinator, job.id, views if state == "done" else ())
                results.move_on(coordinator, job.id, state, why, now, bool(view and view["attempts"]))
                coordinator.lifecycle.count_result(job, state, (view and view["run_s"]) or 0.0, now)
        if is_current(record, attempt):
            coordinator.bound.pop(job.id, None)
            coordinator.seen.pop(job.id, None)

    def _requeue_movable_jobs(self, member: Member) -> None:
        coordinator = self._coordinator
        lost_s = coordinator.clock.now() - self._lost_at.setdefault(member.name, coordinator.clock.now())
        for record, attempt in self._attempts.on(member.name):
            after_s = record.job.request.move_after_s
            if after_s is not None and lost_s >= after_s and is_current(record, attempt) and record.ending is None:
                with coordinator.changing() as now:
                    coordinator.store.set_value(
                        ABANDONED, [*self._attempts.abandoned(), [record.job.id, attempt.number]]
                    )
                    self._save_as_ended(record.job.id, attempt, now)
                    coordinator.lifecycle.move([record.job.id], "queued", because("moved_from", node=member.name), now)
                coordinator.bound.pop(record.job.id, None)
                coordinator.seen.pop(record.job.id, None)

    def _save_as_ended(self, job_id: int, attempt: AttemptRecord, now: float) -> None:
        stored = attempt.handover and attempt.handover.view
        self._jobs.save_attempt(job_id, results.with_run_times(attempt, [json.loads(stored)] if stored else [], now))

    def _save(self, job_id: int, attempt: AttemptRecord, handover: Handover) -> None:
        with self._coordinator.changing():
            self._jobs.save_attempt(job_id, replace(attempt, handover=handover))

    def _forget(self, job_id: int, attempt: AttemptRecord) -> None:
        if [job_id, attempt.number] in (abandoned := self._attempts.abandoned()):
            self._coordinator.store.set_value(
                ABANDONED, [each for each in abandoned if each != [job_id, attempt.number]]
            )


def _outline(view: JobView) -> tuple[object, ...]:
    """Return what is worth storing a new view for."""
    return view["state"], len(view["attempts"]), results.urgent_codes(view["warnings"])
