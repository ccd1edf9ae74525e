"""Drives one attempt of a job across nodes. Each state is stored before an order that follows from it is sent.

- It is one job, with one state. Cancelling a part cancels the whole, and `--retries` runs all parts again. Parts share
  their cards with no other job, and the time for which they hold them before the start is charged.
- `logs` prints all parts, and `logs --node ws2` one. The first part writes `--output`, and the others the same name
  with `.node1` and so on.
- `--servers` have no card, and are ended once all workers have succeeded.
- With `--checkpoint`, every part gets the signal at the time limit, or when one is pre-empted. The job is `done` if all
  workers then exit with 0, one has reached its end, and none shows that it has not. Otherwise `--requeue-at-limit`
  queues the whole again.
- Give `accelerate launch --multi_gpu` the `--num_processes` of one node.
"""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import zlib
from collections.abc import Callable
from dataclasses import replace

from gpuco.attempt.verdict import Verdict, after_slice, with_retries
from gpuco.cluster.coordinator import lost_parts, results
from gpuco.cluster.coordinator.gang_view import GangView
from gpuco.cluster.coordinator.members import Member, OutOfReachError
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.coordinator.submission import submit_on
from gpuco.cluster.gangs import strays
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import HOUR_S
from gpuco.model.job import Job
from gpuco.protocol import requests
from gpuco.protocol.reasons import AnyReason, WordedReason, because
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.node import PartReport
from gpuco.queue.handlers.handed_over import request_of_part
from gpuco.queue.part_variables import part_variables
from gpuco.queue.store.records import AttemptRecord, PartRecord
from gpuco.queue.store.secrets import view_to_store
from gpuco.queue.supervision.follower import WAKE_EVERY_S
from gpuco.schedule.gang import ENDS_BY_SAVING, EndKind, Gang, Order, Part, PartEnd, Result, Watch

QUICK_POLL_S, POLL_S, PAUSE_S = 0.1, 1.0, 0.02  # real time
CAUSE_WAIT_S = 10.0  # likewise
# Likewise: a stopped supervisor is woken that often, a container takes time to die, and a heartbeat may be late.
SELF_END_MARGIN_S = WAKE_EVERY_S + 15.0
KINDS_BY_REASON: dict[str, EndKind] = {
    "code_refused": "unserved",
    "cut_off": "bystander",
    "never_started": "unused",
    "part_not_launched": "unused",
    "part_requeued": "saved",
    "time_limit": "time_limit",
}


def part_end(kind: EndKind, at: float, reason: AnyReason) -> PartEnd:
    return PartEnd(kind, at, reason.code, reason.text)


class GangRun:
    def __init__(
        self, coordinator: Coordinator, job_id: int, attempt: AttemptRecord, on_change: Callable[[], None]
    ) -> None:
        assert attempt.gang is not None
        self.job_id, self.gang, self.parts, self.is_over = job_id, attempt.gang, attempt.parts, False
        self._coordinator, self._jobs, self._attempt = coordinator, coordinator.store.jobs, attempt
        self._views = coordinator.parts_seen.setdefault(job_id, {})
        self._on_change = on_change
        self._counts: dict[int, tuple[float, float | None]] = {}  # by part: its latest progress, as done and total
        self._warned_of = self._view({}).warnings
        for index in range(len(self.parts)):
            coordinator.tasks.start(self._follow(index))

    @property
    def job(self) -> Job:
        return self._coordinator.bound[self.job_id]

    @property
    def nodes(self) -> list[str]:
        return [part.node for part in self.parts]

    def give_up(self, why: AnyReason) -> None:
        """Queue the job again, unless it has been told to start."""
        self._store(self.gang.abort(part_end("unused", self._coordinator.clock.now(), why)))

    async def _follow(self, index: int) -> None:
        coordinator, real_time = self._coordinator, asyncio.get_running_loop().time
        heard_at = real_time()
        while not self.is_over:
            seen = coordinator.changed.count
            with contextlib.suppress(sqlite3.OperationalError):  # the next round tries again
                self._check_cancel_and_hold()
                try:
                    if not self.is_over and (order := self._order_for(index)):
                        await self._exchange(index, order)
                    heard_at = real_time()
                except GpucoError:
                    self._check_silence(index, real_time() - heard_at)
            is_steady = self.gang.parts[index].phase in ("unsent", "kept", "ended") or self._is_queued(index)
            await asyncio.sleep(PAUSE_S)
            await coordinator.changed.after(seen, POLL_S if is_steady else QUICK_POLL_S)

    def _order_for(self, index: int) -> Order | None:
        """Return the gang's order, but let the part whose failure is the first cause end by itself."""
        order, since, clock = self.gang.order_for(index), self.gang.cause_unknown_since, self._coordinator.clock
        return "watch" if order and since is not None and clock.real_s(clock.now() - since) < CAUSE_WAIT_S else order

    def _is_queued(self, index: int) -> bool:
        return index in self._views and self._views[index]["state"] == "queued"

    def _own_grace_s(self) -> float | None:
        return ending.hard_grace_s if (ending := self._jobs.ending_of(self.job_id)) else None

    def _check_cancel_and_hold(self) -> None:
        gang, now = self.gang, self._coordinator.clock.now()
        if (ending := self._jobs.ending_of(self.job_id)) and ending.grace_s is not None:
            self._store(gang.abort(part_end("cancelled", now, because("cancelled"))))
        elif gang.has_held_too_long(now):
            late = {node: None for node, part in zip(self.nodes, gang.parts, strict=True) if part.phase != "holding"}
            self.give_up(because("hold_over", held_s=gang.hold_s, nodes=", ".join(late)))

    def _check_silence(self, index: int, silent_s: float) -> None:
        clock, settings, node = self._coordinator.clock, self._coordinator.node.config.cluster, self.parts[index].node
        limit_s = settings.lost_after_s if self.gang.is_committed else min(settings.lease_s, settings.lost_after_s)
        if (silent_s >= limit_s and not self.gang.can_wait_for(index)) or node not in self._coordinator.members:
            why = because("part_lost", node=node, silent_s=silent_s)
            self._store(self.gang.on_node_lost(index, part_end("lost", clock.now() - silent_s * clock.speed, why)))

    async def _exchange(self, index: int, order: Order) -> None:
        member, part = self._coordinator.member(self.parts[index].node), self.parts[index]
        if order == "claim" and self.gang.parts[index].phase == "unsent" and not await self._submit(index, member):
            return
        arguments: dict[str, object] = {"token": part.token, "order": order, "grace_s": self._own_grace_s()}
        arguments["finished_parts"] = self.gang.finished_parts
        if order == "start" and member.is_in_lab:  # its node takes no variable from a lab's head
            arguments["endpoints"] = [each.endpoint or "" for each in self.parts]
        elif order == "start":
            environment = self._jobs.environment(self.job_id)
            arguments["variables"] = part_variables(self.job.request, self.parts, index, environment)
        have_all_stalled = self._view(self._views).have_all_stalled
        report = await member.ask(requests.DIRECT_PART, **arguments, have_all_stalled=have_all_stalled)
        now = self._coordinator.clock.now()
        if report is None:
            self._store(self.gang.on_node_lost(index, part_end("lost", now, because("gone_from", node=member.name))))
        elif not self.is_over:
            self._views[index] = view = member.on_our_clock(report["job"]) | {"node": member.name}
            if report["done"] is not None:
                self._counts[index] = report["done"], report["total"]
            if (gang := self.gang.on_report(index, _part_from(report, member.name, now), now)) != self.gang:
                where = replace(self.parts[index], port=report["port"], endpoint=report["endpoint"])
                self._store(gang, index, replace(where, view=view_to_store(view)))
            self._tell_of_troubles()

    def _view(self, latest: dict[int, JobView]) -> GangView:
        return GangView(replace(self._attempt, gang=self.gang, parts=self.parts), latest)

    def _tell_of_troubles(self) -> None:
        """Notify of new warnings. The parts' views are stored too, so that a restarted head does not repeat it."""
        now = self._view(self._views).warnings
        if self.is_over or results.urgent_codes(now) == results.urgent_codes(self._warned_of):
            return
        parts = self._with_latest_views(self.parts)
        with self._coordinator.changing():
            self._jobs.save_attempt(self.job_id, replace(self._attempt, gang=self.gang, parts=parts))
            results.tell_of_troubles(self._coordinator, self.job_id, self._warned_of, now)
        self.parts, self._warned_of = parts, now

    def _with_latest_views(self, parts: tuple[PartRecord, ...]) -> tuple[PartRecord, ...]:
        views = {index: view_to_store(view) for index, view in self._views.items()}
        return tuple(replace(each, view=views.get(at, each.view)) for at, each in enumerate(parts))

    async def _submit(self, index: int, member: Member) -> bool:
        """Queue the part on its node. Return False if the node refuses it, or it is no longer wanted."""
        coordinator, asked, record = self._coordinator, self.job.request, self._jobs.get(self.job_id)
        assert record is not None
        request = request_of_part(asked, index)
        settings, run_id = coordinator.node.config.cluster, zlib.crc32(self.parts[0].token.encode()) >> 1
        request = replace(request, lease_s=settings.lease_s, cut_off_after_s=settings.lost_after_s, run_id=run_id)
        if self.gang.lead != index:  # the other parts' cards are idle for as long as this one waits
            request = replace(request, holds_up_gang=True)
        try:
            address, interface, _ = await member.on_host("interface")
            self._store(self.gang, index, replace(self.parts[index], address=address, interface=interface))
            if not self.is_over:
                await submit_on(coordinator, record, member, self.parts[index].token, request, index)
        except OutOfReachError:
            raise
        except GpucoError as error:
            now, why = coordinator.clock.now(), because("refused_by", node=member.name, why=str(error))
            refused = Part("ended", False, part_end("failed" if isinstance(error, InputError) else "unused", now, why))
            self._store(self.gang.on_report(index, refused, now))
            return False
        if self.is_over:  # meanwhile, so the node may have been asked to end the part before it had it
            with coordinator.changing():
                strays.add(coordinator, [self.parts[index]])
        return not self.is_over

    def _store(self, gang: Gang, index: int = 0, part: PartRecord | None = None) -> None:
        parts = (*self.parts[:index], part, *self.parts[index + 1 :]) if part else self.parts
        if self.is_over or (gang, parts) == (self.gang, self.parts):
            return
        coordinator, result = self._coordinator, gang.result()
        if result:  # a lost part's last view is the only record of its use
            parts = self._with_latest_views(parts)
        with coordinator.changing() as now:
            attempt = replace(self._attempt, gang=gang, parts=parts)
            self._jobs.save_attempt(
                self.job_id, results.with_run_times(attempt, self._views.values() if result else (), now)
            )
            if result:
                self._finish(gang, result, now)
            else:
                coordinator.lifecycle.note_start(self.job, now)
        self.gang, self.parts, self.is_over = gang, parts, result is not None
        if result:
            del coordinator.bound[self.job_id], coordinator.parts_seen[self.job_id]
        self._on_change()

    def _finish(self, gang: Gang, result: Result, now: float) -> None:
        coordinator, job, state = self._coordinator, self.job, result.state
        why: AnyReason = WordedReason(result.ending.code, result.ending.text)
        unsettled = (part.phase != "ended" or part.is_lost for part in gang.parts)
        strays.add(coordinator, (part for part, is_left in zip(self.parts, unsettled, strict=True) if is_left))
        self._note_lost_parts(gang, now)
        has_run = any(part.has_run for part in gang.parts)
        if state != "failed" and not has_run:
            self._jobs.drop_attempt(self.job_id, self._attempt.number)
        if state == "held" and result.part is not None:
            why = results.why_held(coordinator, job.id, self._views[result.part])
        verdict = Verdict(state, why, job)
        if state == "queued" and any(_reached_its_limit(view) for view in self._views.values()):
            verdict = after_slice(job, *max(self._counts.values(), key=lambda count: count[0], default=(None, None)))
        state, why, job = with_retries(verdict, self._jobs.ending_of(job.id), may_have_succeeded=False)
        self._jobs.update(job)
        coordinator.store.groups.charge(job.group, HOUR_S * sum(view["gpu_hours"] for view in self._views.values()))
        coordinator.earlier_runs.note_end(job.id)
        if state == "held":
            results.hold_for_its_code(coordinator, job.id, why, now)
            return
        results.note_inputs(coordinator, job.id, self._views.values() if state == "done" else ())
        if coordinator.is_lab and (has_run or result.state == "failed"):
            rows = coordinator.accounts.rows_of_gang(job, self._views.values(), result.state == "failed", now)
            coordinator.store.ledger.add(rows)
        results.move_on(coordinator, job.id, state, why, now, has_run)
        run_s = max((view["run_s"] or 0.0 for view in self._views.values()), default=0.0)
        coordinator.lifecycle.count_result(job, state, run_s, now)

    def _note_lost_parts(self, gang: Gang, now: float) -> None:
        for index, (part, record) in enumerate(zip(gang.parts, self.parts, strict=True)):
            if part.is_lost and part.has_run:
                within_s, speed = gang.ends_itself_within_s(index), self._coordinator.clock.speed
                gone_at = None if within_s is None else now + (within_s + SELF_END_MARGIN_S) * speed
                lost = lost_parts.LostPart(self.job_id, record.node, gone_at)
                lost_parts.add(self._coordinator.store, record.token, lost)


def _part_from(report: PartReport, node: str, now: float) -> Part:
    """Translate a report. An end is dated by its age, since two clocks can differ by more than two ends do."""
    view = report["job"]
    why = WordedReason(view["reason_code"], because("part_ended", node=node, why=view["reason"]).text)
    if report["phase"] != "ended":
        watch = Watch(tuple(report["watched_parts"]), report["ends_after_silence_s"], report["ends_after_farewell_s"])
        saving = part_end("saved", now - report["saving_s"], why) if report["is_saving"] else None
        return Part(report["phase"], ending=saving, watch=watch)
    usual: EndKind = "done" if view["state"] == "done" else "cancelled" if view["state"] == "cancelled" else "failed"
    kind = KINDS_BY_REASON.get(view["reason_code"], usual)
    kind = "bystander" if kind == "failed" and report["lost_peer"] else kind
    ended_at = now - (report["now"] - (view["ended_at"] or report["now"]))
    ended_at -= report["saving_s"] if kind in ENDS_BY_SAVING else 0.0
    ending = part_end(kind, ended_at, WordedReason("finished", view["reason"]) if kind == "done" else why)
    part = Part("ended", report["has_run"], ending, report["has_exited_well"], report["reached_end"])
    return part if report["silent_parts"] is None else replace(part, silent_parts=tuple(report["silent_parts"]))


def _reached_its_limit(view: JobView) -> bool:
    return any(attempt["cause"] == "time_limit" for attempt in view["attempts"])
