"""Keeps a follower on every running job: it passes on the core's orders, and reports what they see as events."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpuco.agent.execution import reports
from gpuco.agent.execution.rescue import Rescuer
from gpuco.agent.execution.terminals import Terminals
from gpuco.agent.execution.trials import Trials
from gpuco.agent.gpus.tracer import Roots
from gpuco.agent.ports import AgentPorts
from gpuco.attempt.messages import ControlSpec, Facts, MemoryGuardSpec, Spec, SuspensionSpec
from gpuco.attempt.state import AttemptState, cancellation
from gpuco.attempt.verdict import BY_A_RULE, Ending
from gpuco.client.submission import to_wire
from gpuco.learn.usage import Meter
from gpuco.model.job import NEVER_RAN, Outcome, Request, fingerprint_of
from gpuco.model.plain import to_plain
from gpuco.queue.dependencies import EarlierRuns, on_file_clock
from gpuco.queue.notifier import journal_name
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import AttemptRecord, JobRecord
from gpuco.queue.store.secrets import secrets_of
from gpuco.queue.supervision.follower import Follower
from gpuco.schedule import events
from gpuco.schedule.monitor.card_use import pids_at_work
from gpuco.schedule.orders import borrowers_of

FIRST_RETRY_S, LONGEST_RETRY_S = 0.05, 30.0  # real time
REPEAT_S, MIN_REPEAT_REAL_S = 5.0, 0.2  # well within a lease
CARD_USE_EVERY_S = 1.0


class Runner:
    def __init__(self, queue: QueueService, ports: AgentPorts, cuda_site: Callable[[], dict[str, Any]]) -> None:
        self.followers: dict[int, Follower] = {}
        self.terminals = Terminals()
        self.trials = Trials(queue.store, ports.processes.boot_id())
        self._queue, self._node, self._home, self._ports = queue, queue.node, queue.home, ports
        self._cuda_site, self._rescuer = cuda_site, Rescuer(queue, ports, cuda_site)
        self._told_of_cards: set[Follower] = set()
        self._earlier_runs = EarlierRuns(queue.store)
        self._retry_s = FIRST_RETRY_S
        self._repeating: asyncio.TimerHandle | None = None

    def launch(self, record: JobRecord, attempt: AttemptRecord, additions: dict[str, Any]) -> None:
        job, command = record.job, record.command
        runs_here = sum(bool(each.outcome and each.outcome.cause not in NEVER_RAN) for each in record.attempts)
        additions = additions | {
            "attempt": attempt.number,
            "batch_id": record.batch_id,
            "port": attempt.port,
            "is_service": job.request.is_service,
            "checkpoint_signal": job.request.checkpoint_signal,
            "requeue_at_limit": job.request.requeue_at_limit,
            "cpu_count": job.request.cpus,
            "output_path": command.output and command.output.replace("{id}", str(job.id)),
            "runs_before": runs_here + command.runs_elsewhere,
            "lease_s": job.request.lease_s,
            "cut_off_after_s": job.request.cut_off_after_s,
            "run_id": job.request.run_id,
            "memory_guard": self._memory_guard_spec(attempt.gpu_uuids),
            "suspension": self._suspension_spec(job.request, attempt.gpu_uuids, additions["scope"]),
        }
        if command.code:
            additions["code_store"] = to_wire(self._home.code_of(command.owner.uid if command.owner else os.geteuid()))
            spans = on_file_clock(self._ports.clock, command.earlier_runs or self._earlier_runs.of(record.batch_id))
            additions["earlier_runs"] = [span for span in spans if span[1] >= command.code.taken_at]
        spec = self._queue.supervisors.spec(record, attempt, additions)
        follower = self._add_follower(record, attempt)
        if job.request.attached:
            self._queue.tasks.start(self._follow_terminal(record, follower, spec))
            return
        spec["pipes_path"] = self._rescuer.pipes_path(follower)
        log_path = self._home.log_of(job.id, attempt.number)
        lock_fds = self._ports.card_locks.descriptors(attempt.gpu_uuids)
        follower.attach(self._ports.launcher.launch(follower.name, spec, log_path, command.owner, lock_fds))
        self._queue.tasks.start(self._follow(record, follower))

    def adopt(self, record: JobRecord) -> list[events.Event]:
        """Follow a job that an earlier agent started. Feed the core these events before any await."""
        job, attempt = record.job, record.attempts[-1]
        follower = self._add_follower(record, attempt)
        follower.attach(self._ports.launcher.connect(follower.name) if follower.same_boot else None)
        follower.read_journal()
        if attempt.files is not None:
            job = replace(job, fingerprint=fingerprint_of(attempt.files))
        state, meter = AttemptState(follower.status, record.order, record.ending), attempt.meter or Meter()
        found: list[events.Event] = [
            events.Adopted(job, attempt.gpu_uuids, attempt.started_at, meter, state, attempt.was_overdue),
            *self._take_facts(record, follower, follower.facts),
        ]
        if "cancel_grace_s" in follower.facts:
            ending = cancellation(follower.facts["cancel_grace_s"], follower.facts.get("cancel_hard_grace_s"), {})
            found.append(events.EndRequested((job.id,), ending))
        if (by_rule := follower.facts.get("rule_ending")) and by_rule.why in BY_A_RULE:
            found.append(events.EndRequested((job.id,), by_rule))
        self._queue.tasks.start(self._follow(record, follower))
        return found

    def direct(self, job_id: int) -> None:
        """Send a job the orders that are in force, and again until it has none."""
        attempt, follower = self._node.running.get(job_id), self.followers.get(job_id)
        if not (attempt and follower):
            return
        borrower_ids = borrowers_of(self._node, attempt) if attempt.state.is_suspended else []
        supervisors = (self.followers[each].supervisor for each in borrower_ids if each in self.followers)
        signal, checkpoint_s = attempt.job.request.checkpoint_signal, self._node.config.jobs.checkpoint_s
        follower.direct(
            orders := attempt.state.orders(signal, checkpoint_s, [each.pid for each in supervisors if each])
        )
        if orders and not self._repeating:
            real_s = max(MIN_REPEAT_REAL_S, self._ports.clock.real_s(REPEAT_S))
            self._repeating = asyncio.get_running_loop().call_later(real_s, self.repeat_orders)

    def tell_time_limit(self, job_id: int) -> None:
        attempt, follower = self._node.running.get(job_id), self.followers.get(job_id)
        if attempt and follower:
            follower.set_time_limit(attempt.job.request.time_limit_s and attempt.time_limit_s)

    def repeat_orders(self) -> None:
        """Renew the leases, but not a pause for heat: only a sample can tell that it is still needed."""
        self.stop_repeating()
        for job_id, attempt in self._node.running.items():
            if not attempt.state.order.is_heat_pause:
                self.direct(job_id)

    def stop_repeating(self) -> None:
        if self._repeating:
            self._repeating.cancel()
        self._repeating = None

    def note_cancel(self, job_id: int, ending: Ending) -> bool:
        """Write a cancel to the job's journal, where the next agent would find it. Return whether that worked."""
        if ending.why != "cancelled" or ending.grace_s is None:
            return False
        facts: Facts = {"cancel_grace_s": ending.grace_s, "cancel_hard_grace_s": ending.hard_grace_s}
        return self._ports.launcher.add_to_journal(self.followers[job_id].name, facts)

    def note_rule_ending(self, job_id: int, ending: Ending) -> None:
        """Do the same for an end by a rule. Without its reason, the next agent would take the end for a cancel."""
        if ending.why in BY_A_RULE and (follower := self.followers.get(job_id)):
            self._ports.launcher.add_to_journal(follower.name, {"rule_ending": to_plain(ending)})

    def forget(self, job_id: int) -> None:
        self._ports.launcher.remove(self.followers.pop(job_id).name)

    def free_port(self, job_id: int) -> int | None:
        """Return a port that nothing listens on, and that no running job was given."""
        return self._ports.launcher.free_port(job_id, {follower.attempt.port for follower in self.followers.values()})

    def remove_stale_files(self) -> None:
        stored = self._queue.store.notices
        notices = (*map(journal_name, stored.ids()), *map(journal_name, stored.of_lab()))
        self._ports.launcher.remove_all_but({*notices, *(follower.name for follower in self.followers.values())})

    def roots(self) -> Roots:
        """Map the pids that jobs' processes descend from, and the ids of their containers, to the jobs' ids."""
        roots: Roots = {}
        for job_id, follower in self.followers.items():
            supervisor, orphans = follower.supervisor, follower.orphans
            pids = list(orphans.started_ticks) if orphans else [supervisor.pid] if supervisor else []
            if follower.same_boot:
                roots |= {root: job_id for root in (*pids, follower.facts.get("container_id")) if root}
        return roots

    def _memory_guard_spec(self, uuids: tuple[str, ...]) -> MemoryGuardSpec | None:
        cards, config = self._node.cards, self._node.config
        unified = [uuid for uuid in uuids if uuid in cards and cards[uuid].info.unified_memory]
        if not (unified and (floor_mib := config.jobs.floor_mib(cards[unified[0]].info.capacity_mib or 0))):
            return None
        mock_folder = self._home.mock if config.backend == "mock" else None
        return {"floor_mib": floor_mib, "gpu": unified[0], "mock_folder": mock_folder}

    def _suspension_spec(
        self, request: Request, uuids: tuple[str, ...], scope: dict[str, Any] | None
    ) -> SuspensionSpec | None:
        """It has none where a trial would be sure to fail, since that failure would count for the whole node."""
        card = self._node.cards.get(uuids[0]) if len(uuids) == 1 and not self._node.suspension_problem else None
        if not (request.suspendable and card and card.info.can_suspend and not card.has_mps_server):
            return None
        settings, (needs_trial, trial_key) = self._node.config.suspension, self.trials.plan(card.info, scope)
        return {
            "site": self._cuda_site(),
            "gpu": uuids[0],
            "max_s": settings.max_s,
            "move_timeout_s": settings.move_timeout_s,
            "needs_trial": needs_trial,
            "trial_key": trial_key,
        }

    def _take_facts(self, record: JobRecord, follower: Follower, new: Facts) -> list[events.Event]:
        return [*self.trials.take_result(new), *reports.take_facts(self._home, record, follower, new)]

    def _add_follower(self, record: JobRecord, attempt: AttemptRecord) -> Follower:
        limit_s, extra_s = (
            record.job.request.time_limit_s,
            attempt.meter.pace.extension.granted_s if attempt.meter else 0,
        )
        spec: ControlSpec = self._queue.supervisors.control_spec(limit_s and limit_s + extra_s)
        if attempt.grace_s is not None:  # the config may have changed since
            spec["grace_s"] = attempt.grace_s
        follower = self.followers[record.job.id] = Follower(self._ports, str(record.job.id), record, attempt, spec)
        return follower

    async def _follow_terminal(self, record: JobRecord, follower: Follower, spec: Spec) -> None:
        if await self.terminals.await_arrival(record.job.id):
            hand_over = functools.partial(self.terminals.hand_over, record.job.id)
            follower.attach(self._ports.launcher.launch_in_terminal(follower.name, spec, hand_over))
            await self._follow(record, follower)
        else:
            self._report_end(record, follower, Outcome("terminal_gone", self._ports.clock.now()))

    async def _follow(self, record: JobRecord, follower: Follower) -> None:
        follower.on_facts = functools.partial(self._report_facts, record, follower)
        self._begin_telling_of_cards(record.job.id, follower)
        rescue = self._rescuer.for_job(record, follower)
        outcome = await follower.follow(self._node.config.jobs.start_timeout_s, rescue)
        await self._rescuer.remove_temporary_files(record, follower)
        if outcome.cause == "never_launched":
            await asyncio.sleep(self._retry_s)
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        else:
            self._retry_s = FIRST_RETRY_S
        self._report_end(record, follower, outcome)

    def _report_facts(self, record: JobRecord, follower: Follower, new: Facts) -> None:
        if "cause" in follower.facts or follower.attempt.outcome:  # they go with its end
            return
        if found := self._take_facts(record, follower, new):
            self._queue.feed(*found)
        self._begin_telling_of_cards(record.job.id, follower)
        if "phase" in new:  # an order may have waited for this phase, and a lender for this supervisor's pid
            self.repeat_orders()

    def _begin_telling_of_cards(self, job_id: int, follower: Follower) -> None:
        if "is_in_background" in follower.facts and follower not in self._told_of_cards:
            self._told_of_cards.add(follower)
            self._queue.tasks.start(self._tell_of_cards(job_id, follower))

    async def _tell_of_cards(self, job_id: int, follower: Follower) -> None:
        """Tell a job that goes on in the background whether it uses its cards, which only NVML can show."""
        clock, since = self._ports.clock, self._ports.clock.now()
        while not follower.attempt.outcome:
            if (attempt := self._node.running.get(job_id)) and (
                pids := pids_at_work(self._node, attempt, since)
            ) is not None:
                follower.send({"card_pids": pids})
            await asyncio.sleep(max(MIN_REPEAT_REAL_S, clock.real_s(CARD_USE_EVERY_S)))
        self._told_of_cards.remove(follower)

    def _report_end(self, record: JobRecord, follower: Follower, outcome: Outcome) -> None:
        last = self._take_facts(record, follower, follower.facts) if "cause" in follower.facts else []
        if outcome.detail:  # it may quote the command, and goes into the job's reason and its notification
            secrets = secrets_of(record.command, self._queue.store.jobs.environment(record.job.id))
            outcome = replace(outcome, detail=secrets.mask_text(outcome.detail))
        follower.attempt = replace(follower.attempt, outcome=outcome)
        self._earlier_runs.note_end(record.job.id)
        self._queue.feed(*last, events.Exited(record.job.id, outcome))
