"""Writes the core's actions to the store, and says what is to be done once they are committed."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import get_args

from gpuco.agent.execution.job_env import container_launch, job_cpus, job_environment, scope_variables
from gpuco.agent.execution.runner import Runner
from gpuco.agent.execution.scopes import Scopes
from gpuco.agent.execution.services import service_variables
from gpuco.agent.execution.trials import SUSPENSION_PROBLEM
from gpuco.agent.gpus.requests import has_mps
from gpuco.agent.store import NodeStore
from gpuco.attempt.verdict import BY_A_RULE, EndReason
from gpuco.common.text import printable
from gpuco.model.job import Job, Request
from gpuco.model.plain import suggest
from gpuco.model.profile import Consumption
from gpuco.protocol.reasons import (
    CARD_ALERTS,
    JOB_WARNINGS,
    AnyReason,
    Reason,
    because,
)
from gpuco.protocol.replies.jobs import Topic
from gpuco.protocol.troubles import RULE_WARNINGS, URGENT_TROUBLES
from gpuco.queue import notices
from gpuco.queue.service import QueueService
from gpuco.queue.store.keys import inputs_among
from gpuco.queue.store.ledger import entries_of, entry_of
from gpuco.queue.store.records import AttemptRecord, DecisionRecord
from gpuco.schedule import actions
from gpuco.supervisor.losses import is_loss

log = logging.getLogger(__name__)

ALARMING = (
    "lost",
    "xid",
    "fatal_xid",
    "failing",
    "probe_failed",
    "no_cuda",
    "suspension_failed",
    "node_cannot_suspend",
    "cannot_save",
    "budget_by_fewer_jobs",
    "budget_exceeded",
    "cannot_restore",
    "server_problem",
    "card_gone",
    *CARD_ALERTS,
    *URGENT_TROUBLES,
)
TOLD_TO_THE_JOB = (*RULE_WARNINGS, *BY_A_RULE)  # in its log, or its terminal
CURVES_EVERY_S = 600.0
Effect = Callable[[], object]


class Recorder:
    def __init__(self, queue: QueueService, store: NodeStore, runner: Runner, scopes: Scopes) -> None:
        self._node, self._store, self._lifecycle, self._runner = queue.node, store, queue.lifecycle, runner
        self._estimator, self._scopes, self._boot_id = queue.core.estimator, scopes, queue.ports.processes.boot_id()
        self.unsaved: set[int] = set()  # jobs whose attempts have new files or warnings
        self._curves_due_at = 0.0
        self._logged_endings: dict[int, str] = {}  # by running job: why it was told to end

    def record_attempts(self) -> None:
        """Store what has changed about running attempts. It can wait for the next write: their journals have it."""
        unsaved, self.unsaved = self.unsaved & self._node.running.keys(), set()
        for job_id in sorted(unsaved & self._runner.followers.keys()):
            follower, running = self._runner.followers[job_id], self._node.running[job_id]
            if tuple(running.troubles) == running.meter.watch.warned_of:  # not so until it is judged after a restart
                follower.attempt = follower.attempt.with_troubles(running.troubles.values())
            self._store.jobs.save_attempt(job_id, replace(follower.attempt, meter=running.meter))

    def record_curves(self) -> None:
        """Store the running attempts' curves now and then. Only a reboot or a killed supervisor would lose them."""
        if self._node.now >= self._curves_due_at:
            self._curves_due_at = self._node.now + CURVES_EVERY_S
            for job_id in self._node.running.keys() & self._runner.followers.keys():
                self._save_curves(job_id)

    def _save_curves(self, job_id: int) -> None:
        follower = self._runner.followers[job_id]
        if curves := follower.facts.get("curves"):
            self._store.curves.save(job_id, follower.attempt.number, curves)

    def record_open_spans(self) -> None:
        self._store.save_spans(self._node.accounts, self._node.now)

    def record(self, action: actions.Action) -> Iterator[Effect]:
        """Write the action, and yield its effects. Only the store changes, so a rollback can be followed by a retry."""
        match action:
            case actions.Start():
                yield from self._start(action)
            case actions.Direct(job_id, order, ending):
                self._store.jobs.direct(job_id, order, ending)
            case actions.Finish():
                self._finish(action)
                yield functools.partial(self._log_finish, action.job_id, action.reason)
                yield functools.partial(self._runner.forget, action.job_id)
            case actions.RecordRun(kind, run):
                self._store.learned.add_run(kind, run)
            case actions.Charge(span, until):
                self._store.ledger.add([entry_of(span, until)])
            case actions.Note(reason, job_id, uuid):
                yield from self._note(reason, job_id, uuid)
            case actions.Withdraw(job_id) | actions.ExtendLimit(job_id):
                self.unsaved.add(job_id)

    def _note(self, reason: Reason, job_id: int | None, uuid: str | None) -> Iterator[Effect]:
        index = self._node.cards[uuid].info.index if uuid in self._node.cards else None
        self._add_decision("note", reason, job_id, index)
        follower, attempt = self._runner.followers.get(job_id or 0), self._node.running.get(job_id or 0)
        if reason.code in JOB_WARNINGS and follower:
            follower.attempt = follower.attempt.with_warning(reason)
            self.unsaved.add(job_id or 0)
        if reason.code in TOLD_TO_THE_JOB and follower:
            yield functools.partial(follower.send, {"say": printable(reason.with_ids(self._node.known_as).text)})
        if reason.code in RULE_WARNINGS and attempt and (line := self._node.config.notify.jobs):
            notices.of_warning(self._store, attempt.job, line, reason)
        if reason.code == "stalled" and follower:
            yield functools.partial(follower.send, {"read_stacks": True})
        if reason.code in URGENT_TROUBLES and attempt and reason.facts["evidence"] != attempt.job.bad_loss:
            notices.of_trouble(self._store, attempt.job.id, reason)
        if reason.code in ("fatal_xid", "failing", "probe_failed", "undrained"):
            self._store.save_faults(self._boot_id, self._node.faults)
        if reason.code == "suspension_failed":
            self._save_unsuspendable()
        if reason.code == "node_cannot_suspend":
            self._store.set_value(SUSPENSION_PROBLEM, {self._boot_id: self._node.suspension_problem})
        if uuid in self._node.cards:  # its baseline holds its alerts, which must not be given twice
            self._store.save_baseline(uuid, self._node.cards[uuid].heat.baseline)
        subject = f"Job {job_id}" if job_id else "The node" if index is None else f"GPU {index}"
        yield functools.partial(_log, subject, reason)
        if attempt and reason.code in get_args(EndReason):
            yield functools.partial(self._logged_endings.update, {attempt.job.id: reason.text})

    def _log_finish(self, job_id: int, reason: AnyReason) -> None:
        if self._logged_endings.pop(job_id, None) != reason.text:
            _log(f"Job {job_id}", reason)

    def _start(self, start: actions.Start) -> Iterator[Effect]:
        job, node, jobs = start.job, self._node, self._store.jobs
        record = jobs.get(job.id)
        assert record is not None
        if (limit_s := job.request.time_limit_s) != record.job.request.time_limit_s:  # by a rule that is newer than it
            jobs.update(replace(record.job, request=job.request))
            record = replace(record, job=replace(record.job, request=job.request))
            self._add_decision("note", because("time_by_rule", limit_s=limit_s, key="in the config"), job.id)
        given = [node.cards[uuid] for uuid in start.gpus]
        indices = tuple(card.info.index for card in given)
        waited_s = max(0.0, node.now - jobs.column_of("ready_at", [job.id])[job.id])
        waited_s += 0.0 if record.attempts else job.waited_in_lab_s
        attempt = AttemptRecord(
            len(record.attempts) + 1,
            start.gpus,
            indices,
            node.now,
            self._boot_id,
            code=record.command.code,
            waited_s=waited_s,
            grace_s=node.config.jobs.grace_s,
            was_overdue=start.was_overdue,
        )
        started = because("started", gpus=list(indices), waited_s=waited_s)
        jobs.move([job.id], "running", started, node.now)
        self._add_decision("start", started, job.id)
        for reason in start.why_now:
            self._add_decision("why_now", reason, job.id)
        for reason in start.why_here:
            self._add_decision("why_here", reason, job.id)
        submitted = jobs.environment(job.id)
        mps = job.request.mps and has_mps(node, submitted)
        if job.request.mps and not mps:
            self._add_decision("note", because("no_mps"), job.id)
            attempt = attempt.with_warning(because("no_mps"))
        scope = self._scopes.spec_for(
            job, attempt.number, [card.info for card in given], node.config.jobs, node.rules_of(job.kind.user)
        )
        jobs.save_attempt(
            job.id,
            attempt := replace(attempt, port=self._runner.free_port(job.id), scope=scope["folder"] if scope else None),
        )
        self._lifecycle.note_start(job, node.now)
        submitted |= record.command.parameter_variables | service_variables(node, self._runner.followers, job)
        own = job_environment(node, job, record.command.argv, submitted, attempt.number, given, mps)
        container, narrowed = container_launch(job, record.command.argv, own, given)
        if narrowed:
            self._add_decision("note", narrowed, job.id)
        additions = container | {
            "environment": own,
            "prints_into_log": not job.request.has_terminal,
            "scope": scope and scope | {"variables": scope_variables(scope, own, given, mps)},
            "cpus": job_cpus(node, job, self._estimator.expect(job), record.command.cpus, given),
            "changes_at_submission": self._store.code.changes(record.batch_id),
            "required_fingerprint": job.fingerprint if start.relies_on_files else None,
        }
        yield functools.partial(self._runner.launch, record, attempt, additions)
        yield functools.partial(_log, f"Job {job.id}", started)

    def _finish(self, finish: actions.Finish) -> None:
        job_id, store = finish.job_id, self._store
        attempt = self._runner.followers[job_id].attempt.with_troubles(finish.troubles)
        (job,) = store.jobs.for_the_core([job_id])
        cause = attempt.outcome and attempt.outcome.cause
        if finish.state == "done":
            attempt = _with_unread_metrics(attempt, job.request)
        if (
            finish.reason.code == "stopped_early"
            and cause == "preempted"
            and attempt.outcome
            and attempt.outcome.exit_code
        ):
            attempt = attempt.with_warning(because("failed_to_save", code=attempt.outcome.exit_code))
        if cause == "not_restored":
            self._save_unsuspendable()
        is_void = cause in ("never_launched", "files_changed") or (cause == "never_started" and not job.request.lease_s)
        if is_void or finish.state == "held":
            store.jobs.drop_attempt(job_id, attempt.number)
        else:
            ended = replace(attempt, meter=None, gpu_s=finish.usage.gpu_s, wasted_gpu_s=finish.usage.wasted_gpu_s)
            ended = replace(
                ended,
                lost_to_sharing_s=finish.usage.lost_to_sharing_s,
                suspended_s=finish.usage.suspended_s,
                consumption=Consumption.of(finish.usage),
            )
            store.jobs.save_attempt(job_id, ended)
            self._save_curves(job_id)
            store.groups.charge(job.group, finish.usage.gpu_s)
            failed = finish.state == "failed" or finish.reason.code in ("retrying", "retry_alone")
            store.ledger.add(entries_of(job, attempt, finish.ended_at, finish.usage, failed))
        if next_job := finish.requeued or finish.for_retry:
            store.jobs.update(next_job)
        elif finish.state == "done":
            self._note_inputs(job, attempt)
        self._lifecycle.move(
            [job_id], finish.state, finish.reason, self._node.now, "code" if finish.state == "held" else None
        )
        if finish.state == "held":
            notices.of_hold(store, job_id)
        elif not finish.requeued:
            store.jobs.set_result(job_id, finish.ended_at, finish.usage)
            self._lifecycle.count_result(job, finish.state, finish.ended_at - attempt.started_at, self._node.now)

    def _note_inputs(self, job: Job, attempt: AttemptRecord) -> None:
        """Store what it has really read, such as a config that an earlier step made, for --skip-done to compare."""
        (record,) = self._store.jobs.get_all([job.id])
        if (inputs := job.inputs | inputs_among(attempt.files or {}, record.command.directory)) != job.inputs:
            self._store.jobs.update(replace(job, inputs=inputs))

    def _save_unsuspendable(self) -> None:
        self._store.set_value("unsuspendable", sorted(self._node.knowledge.unsuspendable))

    def _add_decision(self, topic: Topic, reason: Reason, job_id: int | None, gpu: int | None = None) -> None:
        decision = DecisionRecord.of(
            topic, reason.with_ids(self._node.known_as), gpu, "running" if topic == "start" else None
        )
        self._store.decisions.add(self._node.now, [job_id], decision)


def _with_unread_metrics(attempt: AttemptRecord, request: Request) -> AttemptRecord:
    """Warn if an option that the user relies on had nothing to go by."""
    advice = "Print it where the job's log gets it, and not only into a file"
    if "not_finite" in (request.stop_if or ()) and not any(map(is_loss, attempt.metrics)):
        attempt = attempt.with_warning(because("no_loss_read", advice=advice))
    if request.stop_early and (name := request.stop_early.rpartition(":")[0]) not in attempt.metrics:
        advice = suggest(name, attempt.metrics).rstrip(".") if attempt.metrics else advice
        attempt = attempt.with_warning(because("no_such_metric", name=name, advice=advice))
    return attempt


def _log(subject: str, reason: AnyReason) -> None:
    log.log(logging.WARNING if reason.code in ALARMING else logging.INFO, "%s: %s", subject, printable(reason.text))
