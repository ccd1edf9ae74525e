"""Writes the core's actions to the store, and says what is to be done once they are committed."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuco.agent.records import AttemptRecord, DecisionRecord, Topic
from gpuco.agent.runner import Runner
from gpuco.agent.store import Store
from gpuco.agent.surroundings import job_cpus, job_environment, mps_daemon_runs
from gpuco.model.reason import Reason, because
from gpuco.schedule import actions
from gpuco.schedule.node import Node
from gpuco.supervisor.processes import boot_id

LEASE_S = 30.0
log = logging.getLogger(__name__)

Effect = Callable[[], object]


class Recorder:
    def __init__(self, node: Node, store: Store, runner: Runner) -> None:
        self._node, self._store, self._runner = node, store, runner

    def record(self, action: actions.Action) -> Iterator[Effect]:
        followers = self._runner.followers
        match action:
            case actions.Start():
                yield self._start(action)
            case actions.Stop(job_id, grace_s, reason):
                self._store.set_stopping(job_id, grace_s, reason.text)
                yield functools.partial(followers[job_id].stop, grace_s)
            case actions.Pause(job_id) | actions.Resume(job_id):
                yield functools.partial(followers[job_id].send, pause_s=LEASE_S * isinstance(action, actions.Pause))
            case actions.Checkpoint(job_id, signal, patience_s):
                yield functools.partial(followers[job_id].send, checkpoint=signal, patience_s=patience_s)
            case actions.Finish():
                yield from self._finish(action)
            case actions.Remember(kind, run):
                self._store.add_run(kind, run)
            case actions.Note(reason, job_id, uuid):
                self._tell("note", reason, job_id, self._node.cards[uuid].info.index if uuid else None)

    def _start(self, start: actions.Start) -> Effect:
        job, node, store = start.job, self._node, self._store
        record = store.job(job.id)
        assert record is not None
        given = [node.cards[uuid] for uuid in start.gpus]
        indices = tuple(card.info.index for card in given)
        attempt = AttemptRecord(len(record.attempts) + 1, start.gpus, indices, node.now, boot_id())
        store.move(job.id, "running", start.reason.text)
        store.save_attempt(job.id, attempt)
        self._tell("start", start.reason, job.id)
        for reason in start.why_now:
            self._tell("why_now", reason, job.id)
        for reason in start.why_here:
            self._tell("why_here", reason, job.id)
        submitted = store.environment(job.id)
        mps = job.request.mps and mps_daemon_runs(submitted)
        if job.request.mps and not mps:
            self._tell("note", because("no_mps"), job.id)
        additions = {
            "environment": job_environment(node, job, submitted, attempt.number, given, mps),
            "cpus": job_cpus(node, job, record.command.cpus, given),
            "required_fingerprint": job.fingerprint if start.rests_on_files else None,
        }
        return functools.partial(self._runner.launch, record, attempt, additions)

    def _finish(self, finish: actions.Finish) -> Iterator[Effect]:
        job_id, store = finish.job_id, self._store
        store.move(job_id, finish.state, finish.reason.text)
        self._tell("note" if finish.requeued else "end", finish.reason, job_id)
        if finish.requeued:
            store.update_job(finish.requeued)
        else:
            store.set_result(job_id, finish.ended_at, finish.usage)
        if follower := self._runner.followers.pop(job_id, None):
            outcome = follower.attempt.outcome
            if outcome and outcome.cause in ("never_launched", "files_changed"):
                store.drop_attempt(job_id, follower.attempt.number)
            else:
                store.save_attempt(job_id, replace(follower.attempt, meter=None))
            yield follower.remove_files

    def _tell(self, topic: Topic, reason: Reason, job_id: int | None, gpu: int | None = None) -> None:
        text = reason.text
        self._store.add_decision(self._node.now, job_id, DecisionRecord(topic, reason.code, text, gpu))
        if topic in ("start", "note", "end"):
            log.info("%s: %s", f"GPU {gpu}" if job_id is None else f"Job {job_id}", text)
