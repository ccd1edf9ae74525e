"""Follows one attempt to its end: through its supervisor, or in its place if that has been killed."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import signal
from collections.abc import Callable
from typing import Any

from gpuco.attempt.messages import ControlSpec, Facts, Order, Phase
from gpuco.attempt.phases import IN_SUSPENSION, Status
from gpuco.attempt.save_watch import MAX_SAVE_S
from gpuco.attempt.signals import Control
from gpuco.model.job import EndCause, Outcome
from gpuco.queue.ports import Link, Ports
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.queue.supervision.facts import JournalMigration, validate
from gpuco.queue.supervision.orphans import Orphans, Rescue
from gpuco.supervisor.processes import Process, descendants

LONGEST_DETAIL = 2000
# In real time
ORPHAN_POLL_S = 0.2
LAST_WORD_POLLS = 10
LAST_OUTPUT_S = 10.0  # a process that is not the job's may keep its pipe open
WAKE_EVERY_S = 30.0
LATE_S = 35.0  # after the grace period; by then a supervisor has given up on the unkillable

_OUTCOME = [field.name for field in dataclasses.fields(Outcome)]


class Follower:
    def __init__(self, ports: Ports, name: str, record: JobRecord, attempt: AttemptRecord, spec: ControlSpec) -> None:
        self.name, self.attempt = f"{name}.{attempt.number}", attempt
        self.facts: Facts = {}
        self.status = Status()
        self.supervisor: Process | None = None
        self.orphans: Orphans | None = None
        self.on_facts: Callable[[Facts], None] = lambda _: None  # it gets the new ones, once `facts` has them
        self.same_boot = attempt.boot_id == ports.processes.boot_id()
        self._clock, self._launcher, self._processes = ports.clock, ports.launcher, ports.processes
        self._spec, self._job_id, self._owner = spec, record.job.id, record.command.owner
        self._migration, self._adopted_order = JournalMigration(), record.order
        self._is_suspendable = record.job.request.suspendable and len(attempt.gpu_uuids) == 1
        self._link: Link | None = None
        self._control: Control | None = None
        self._orders: list[Order] = []  # the latest
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._kill_at = self._hard_kill_at = math.inf  # by a stop, and by one that no save outlasts
        self._ends_at = math.inf  # by those or by its time limit
        self._hung_for_s: float | None = None

    def attach(self, link: Link | None) -> None:
        """Use this connection, and pass on the orders that came while there was none."""
        self._link = link
        self.set_time_limit(self._spec["time_limit_s"])
        self.direct(self._orders)

    def direct(self, orders: list[Order]) -> None:
        """Send the orders that are in force. Whoever takes over the job gets them too."""
        self._orders = orders
        for order in orders:
            self.send(order)
            if "stop_grace_s" in order:
                self._kill_at = min(self._kill_at, self._clock.now() + order["stop_grace_s"])
            if (hard_grace_s := order.get("hard_grace_s")) is not None:
                self._hard_kill_at = min(self._hard_kill_at, self._clock.now() + hard_grace_s)
        if orders:
            self._wake_supervisor()
            self._watch_the_time()

    def set_time_limit(self, limit_s: float | None) -> None:
        self._spec["time_limit_s"] = limit_s
        self.send({"time_limit_s": limit_s})
        self._watch_the_time()

    def send(self, order: Order) -> None:
        if self._control:
            self._control.obey(order, self._clock.now())
        elif self._link:
            self._link.send(order)

    def read_journal(self) -> bool:
        """Take the facts in its journal. Return whether there is one."""
        if (reported := self._launcher.read_journal(self.name)) is not None:
            self._take(reported)
        return reported is not None

    async def follow(self, start_timeout_s: float, rescue: Rescue | None = None) -> Outcome:
        """Wait until the attempt has ended, and return how."""
        if link := self._link:
            self._call_later("start", start_timeout_s, self._give_up_if_hung, start_timeout_s)
            self._call_later("wake", WAKE_EVERY_S, self._keep_awake)
            try:
                while "cause" not in self.facts and (reported := await link.receive()) is not None:
                    self._take(reported)
            finally:
                self._link = None
                link.close()
                for timer in self._timers.values():
                    timer.cancel()
        has_journal = "cause" in self.facts or self.read_journal()
        if "cause" in self.facts:
            return self._outcome()
        if not self.same_boot:
            return Outcome("reboot", self._clock.now())
        if self._hung_for_s is not None:
            detail = f"its directory or its files did not answer within {self._hung_for_s:g} s"
            return Outcome("cannot_start", self._clock.now(), detail=detail)
        if "pid" in self.facts:
            await self._stand_in(rescue)
            return self._outcome()
        self._kill_scope()
        cause: EndCause = "never_launched" if has_journal or self.attempt.files is None else "unsupervised"
        return Outcome(cause, self._clock.now())

    def _outcome(self) -> Outcome:
        facts: dict[str, Any] = dict(self.facts)
        if self.same_boot and facts["cause"] != "exited":
            self._kill_scope()
        if not self.same_boot and facts["cause"] == "exited" and facts.get("signal") in ("SIGTERM", "SIGHUP"):
            facts["cause"] = "reboot"
        facts["detail"] = facts.get("detail", "")[:LONGEST_DETAIL]
        facts["ended_at"] = min(self._clock.now(), self.attempt.started_at + facts.get("ran_s", math.inf))
        return Outcome(**{name: facts[name] for name in _OUTCOME if name in facts})

    def _take(self, reported: dict[str, Any]) -> None:
        now, uptime_s = self._clock.now(), self._processes.uptime_s()
        new = validate(reported) | self._migration.facts_for(reported, self.attempt, self._adopted_order, now, uptime_s)
        if not self._is_possible(new.get("phase"), new):
            del new["phase"]
        if "phase" in new and new.get("phase_uptime_s", 0.0) < self.facts.get("phase_uptime_s", 0.0):
            new = validate({name: reported[name] for name in reported.keys() - self.facts.keys()})  # a stale journal
        self.facts |= new
        if self._link and not self.supervisor and (named := self._processes.look_up(new.get("supervisor", 0))):
            self.supervisor = named if self._is_the_owners(named) else None
        if "phase" in new:
            age_s = (uptime_s - new.get("phase_uptime_s", uptime_s)) * self._clock.speed if self.same_boot else 0.0
            at = max(self.attempt.started_at, now - max(0.0, age_s))
            worked_s, suspended_s = new.get("worked_s", 0.0), new.get("in_suspension_s", 0.0)
            self.status = Status.as_of(at, new["phase"], new.get("why"), worked_s, suspended_s)
        if "phase" in new or "has_begun_to_write" in new:
            self._watch_the_time()
        self.on_facts(new)

    def _is_possible(self, phase: Phase | None, facts: Facts) -> bool:
        """Whether a true supervisor could report this phase. The job's user can make it say anything."""
        return "cause" in facts if phase == "ended" else self._is_suspendable or phase not in IN_SUSPENSION

    # A supervisor that is stopped or hangs

    def _call_later(self, purpose: str, real_s: float, call: Callable[..., None], *arguments: object) -> None:
        if timer := self._timers.pop(purpose, None):
            timer.cancel()
        if self._link and real_s < math.inf:
            self._timers[purpose] = asyncio.get_running_loop().call_later(max(0.0, real_s), call, *arguments)

    def _watch_the_time(self) -> None:
        """Wake the supervisor when its job is due to end, and take the job over if that does not help."""
        limit_at = self.status.worked.reaches_at(self._spec["time_limit_s"])
        knows_its_clock = not self.facts.get("cannot_report_pauses")
        ends_at = min(self._kill_at, limit_at + self._spec["grace_s"] if knows_its_clock else math.inf)
        if self.facts.get("has_begun_to_write"):
            ends_at = min(ends_at + MAX_SAVE_S, self._hard_kill_at)
        if self._link and ends_at != self._ends_at:
            self._ends_at, now, real_s = ends_at, self._clock.now(), self._clock.real_s
            self._call_later("limit", real_s(limit_at - now), self._wake_supervisor)
            self._call_later("late", max(0.0, real_s(ends_at - now)) + LATE_S, self._replace_supervisor)
            if self.status.phase == "preparing" and self._kill_at < math.inf:
                self._call_later("stop", real_s(ends_at - now) + 1, self._give_up_if_hung, max(0.0, ends_at - now))

    def _keep_awake(self) -> None:
        """Wake the supervisor now and then. A stopped one would never tell of its job's end."""
        self._wake_supervisor()
        self._call_later("wake", WAKE_EVERY_S, self._keep_awake)

    def _wake_supervisor(self) -> None:
        self._processes.send(self._living_supervisor(), signal.SIGCONT)

    def _replace_supervisor(self) -> None:
        self._processes.send(self._living_supervisor(), signal.SIGKILL)
        if self._link:
            self._link.close()

    def _give_up_if_hung(self, after_s: float) -> None:
        """Kill a supervisor that hangs before its job has started. On a dead file server, only SIGKILL works."""
        if self.status.phase == "preparing":
            self.read_journal()  # it may be the agent that has stalled
        if self.facts.get("phase") == "preparing" and "cause" not in self.facts:
            self._hung_for_s = after_s
            children = descendants([each.pid for each in self._living_supervisor()], self._processes.all_processes())
            self._replace_supervisor()
            self._processes.send(filter(self._is_the_owners, children), signal.SIGKILL)
            self._kill_scope()

    def _living_supervisor(self) -> list[Process]:
        return self._processes.still_alive([self.supervisor]) if self.supervisor else []

    def _is_the_owners(self, process: Process) -> bool:
        """Whether the job's user owns the process. Root must never signal, on a user's word, another's."""
        return self._owner is None or self._processes.uid_of(process.pid) == self._owner.uid

    def _kill_scope(self) -> None:
        if self.attempt.scope:
            self._processes.kill_scope(self.attempt.scope)

    # A supervisor that has been killed

    async def _stand_in(self, rescue: Rescue | None) -> None:
        """Make the supervisor's decisions until the job's processes have gone, and keep its journal and output."""
        keeping = [asyncio.ensure_future(rescue.keep_output())] if rescue else []
        try:
            await self._watch_orphans(rescue)
            if keeping and (await asyncio.wait(keeping, timeout=LAST_OUTPUT_S))[0]:
                self._record(keeping[0].result())
        finally:
            for task in keeping:
                task.cancel()
        if "cause" in validate(reported := self._launcher.read_journal(self.name) or {}):
            self._take(reported)
        else:
            assert self._control is not None
            self._record(self._control.on_ended(self._clock.now()))

    async def _watch_orphans(self, rescue: Rescue | None) -> None:
        main, now = (self.facts["pid"], self.facts.get("started_ticks", 0)), self._clock.now
        self.orphans = orphans = Orphans(
            self._processes, self._job_id, main, self.attempt.scope, self._is_the_owners, rescue
        )
        self._control = control = Control(self._spec, orphans, self._record)
        control.on_supervisor_lost(self.status, self.facts, now())
        if orphans.family():
            self.direct(self._orders)
        has_main = True
        while orphans.family():
            if has_main and not (has_main := orphans.has_main):
                control.on_main_ended(now())
            if orphans.restoring and orphans.restoring.done():
                restored, orphans.restoring = orphans.restoring.result(), None
                control.on_moved(*restored, now())
            await asyncio.sleep(min(ORPHAN_POLL_S, max(0.0, self._clock.real_s(control.step(now()) - now()))))
        orphans.kill_container()  # it may have outlived its engine's client
        if orphans.killing_container:
            await orphans.killing_container
        for _ in range(LAST_WORD_POLLS):  # only the connection to it may have been lost
            if self._living_supervisor():
                await asyncio.sleep(ORPHAN_POLL_S)

    def _record(self, facts: Facts) -> None:
        self._launcher.add_to_journal(self.name, facts)
        self.facts |= facts
        assert self._control is not None
        self.status = self._control.status
        # Later, since the agent may be in the middle of a decision that gave the order.
        asyncio.get_running_loop().call_soon(self.on_facts, facts)
