"""Drives the core. Every action is on disk before it takes effect."""

from __future__ import annotations

import asyncio
import functools
import logging
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuco.agent.clock import Clock
from gpuco.agent.fitter import Fitter
from gpuco.agent.follower import Follower
from gpuco.agent.launch import job_environment
from gpuco.agent.records import AttemptRecord, DecisionRecord, Topic
from gpuco.agent.runner import Runner
from gpuco.agent.sampler import Sampler
from gpuco.agent.store import Store
from gpuco.agent.tasks import Tasks
from gpuco.agent.telemetry import Telemetry
from gpuco.client.paths import Home
from gpuco.devices.backends import Cards
from gpuco.learn.kinds import Knowledge
from gpuco.learn.usage import Meter
from gpuco.model.config import Config
from gpuco.model.job import Outcome, fingerprint_of
from gpuco.model.policy import Policy
from gpuco.model.reason import Reason
from gpuco.schedule import actions, events
from gpuco.schedule.admit import STALE_AFTER_SAMPLES
from gpuco.schedule.core import Core
from gpuco.supervisor.processes import boot_id

SAVE_EVERY_S = 30.0  # real time; a crash loses this much telemetry, and of the running jobs' energy and evidence
MOST_UNSAVED_ROWS = 1000
log = logging.getLogger(__name__)

Effect = Callable[[], object]


class Agent:
    def __init__(self, home: Home, config: Config, policy: Policy, store: Store, clock: Clock, cards: Cards) -> None:
        self.home, self.store, self.clock = home, store, clock
        self.core = Core(policy, config, Knowledge(store.runs()), store.habits())
        self.node = self.core.node
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._tasks = Tasks(self.fail)
        self._sampler = Sampler(cards, clock, config.sample_interval_s, lambda: self._runner.roots())
        self._runner = Runner(home, clock, config.jobs.grace_s, self._on_launch, self._on_exit, self._tasks)
        self.telemetry = Telemetry(store.database, STALE_AFTER_SAMPLES * config.sample_interval_s)
        self._fitter = Fitter(home, config.sample_interval_s)
        self._timer: asyncio.TimerHandle | None = None
        self._job_ended = asyncio.Event()
        self._outcomes: dict[int, Outcome] = {}

    async def start(self) -> None:
        """Takes over whatever the last agent left: its queue, and its running jobs."""
        records = self.store.jobs()
        self.feed(events.Discovered(self._sampler.gpus))
        adoptions: list[events.Event] = []
        for record in records:
            if record.state == "running":
                attempt = record.attempts[-1]
                self._runner.adopt(record)
                job = (
                    record.job
                    if attempt.files is None
                    else replace(record.job, fingerprint=fingerprint_of(attempt.files))
                )
                adoptions.append(events.Adopted(job, attempt.gpu_uuids, attempt.started_at, attempt.meter or Meter()))
                if record.stop_grace_s is not None:
                    adoptions.append(events.CancelAsked((job.id,), record.stop_grace_s))
        self._runner.remove_stale_files()
        self.feed(*adoptions)  # before the first await, when their followers begin to report
        self.feed(await self._sampler.take())
        self.feed(events.Submitted(tuple(record.job for record in records if record.state == "queued")))
        self._tasks.start(self._sampler.run(self._on_samples))
        self._tasks.start(self._fitter.run(self.save, self.feed))
        self._save_regularly()

    def feed(self, *batch: events.Event) -> None:
        if self.ended.done():
            return
        try:
            with self.store.transaction:
                decided = self.core.handle(self.clock.now(), *batch)
                effects = [effect for action in decided for effect in self._record(action)]
            for effect in effects:
                effect()
        except Exception as error:  # the core and the disk may now disagree, and only a restart mends that
            self.fail(error)

    async def until_a_job_ends(self) -> None:
        await self._job_ended.wait()

    def stop(self) -> None:
        if not self.ended.done():
            self.save()
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_exception(error)

    def close(self) -> None:
        self._tasks.cancel()
        self._runner.close()

    def _record(self, action: actions.Action) -> Iterator[Effect]:
        """Writes the action, and yields what is to be done once that is committed."""
        match action:
            case actions.Start():
                yield self._record_start(action)
            case actions.Stop(job_id, grace_s, reason):
                self.store.set_stopping(job_id, grace_s, reason.text)
                yield functools.partial(self._runner.followers[job_id].stop, grace_s)
            case actions.Finish():
                yield from self._record_finish(action)
            case actions.Remember(kind, run):
                self.store.add_run(kind, run)
            case actions.Note(reason, job_id, uuid):
                self._tell("note", reason, job_id, self.node.cards[uuid].info.index if uuid else None)
            case actions.WakeAt(at):
                if self._timer:
                    self._timer.cancel()
                self._timer = self._loop.call_later(self.clock.real_s(at - self.clock.now()), self.feed, events.Timer())

    def _record_start(self, start: actions.Start) -> Effect:
        job_id, node = start.job.id, self.node
        record = self.store.job(job_id)
        assert record is not None
        given = [node.cards[uuid] for uuid in start.gpus]
        indices = tuple(card.info.index for card in given)
        attempt = AttemptRecord(len(record.attempts) + 1, start.gpus, indices, node.now, boot_id())
        self.store.move(job_id, "running", start.reason.text)
        self.store.save_attempt(job_id, attempt)
        self._tell("start", start.reason, job_id)
        for reason in start.why_now:
            self._tell("why_now", reason, job_id)
        for reason in start.why_here:
            self._tell("why_here", reason, job_id)
        submitted = self.store.environment(job_id)
        environment = job_environment(submitted, job_id, attempt.number, given, node.cards.values(), node.config.gpus)
        return functools.partial(self._runner.launch, record, attempt, environment)

    def _record_finish(self, finish: actions.Finish) -> Iterator[Effect]:
        job_id = finish.job_id
        self.store.move(job_id, finish.state, finish.reason.text)
        self._tell("note" if finish.state == "queued" else "end", finish.reason, job_id)
        if finish.state != "queued":
            self.store.set_result(job_id, finish.ended_at, finish.usage)
        if follower := self._runner.followers.pop(job_id, None):
            outcome = self._outcomes.pop(job_id)
            if outcome.cause == "never_launched":
                self.store.drop_attempt(job_id, follower.attempt.number)
            else:
                self.store.save_attempt(job_id, replace(follower.attempt, meter=None, outcome=outcome))
            yield follower.remove_files
            yield self._sampler.sample_now
        yield self._job_ended.set
        yield self._job_ended.clear

    def _tell(self, topic: Topic, reason: Reason, job_id: int | None, gpu: int | None = None) -> None:
        text = reason.text
        self.store.add_decision(self.node.now, job_id, DecisionRecord(topic, reason.code, text, gpu))
        if topic in ("start", "note", "end"):
            log.info("%s: %s", f"GPU {gpu}" if job_id is None else f"Job {job_id}", text)

    def _on_samples(self, *batch: events.Event) -> None:
        self.feed(*batch)
        for sample in (sample for event in batch if isinstance(event, events.Sampled) for sample in event.samples):
            self.telemetry.add(sample, self.node.cards[sample.uuid].heat.throttled)
            self._fitter.observe(sample)
        if self.telemetry.unsaved_rows > MOST_UNSAVED_ROWS:
            self.save()

    def _on_launch(self, job_id: int, follower: Follower) -> None:
        files = follower.facts["files"]
        follower.attempt = replace(follower.attempt, files=files, git_commit=follower.facts["git_commit"])
        with self.store.transaction:
            self.store.save_attempt(job_id, follower.attempt)
        self.feed(events.Launched(job_id, fingerprint_of(files)))

    def _on_exit(self, job_id: int, outcome: Outcome) -> None:
        self._outcomes[job_id] = outcome
        self.feed(events.Exited(job_id, outcome))

    def _save_regularly(self) -> None:
        self.save()
        self._loop.call_later(SAVE_EVERY_S, self._save_regularly)

    def save(self) -> None:
        """What is only measured, and so need not be on disk at once."""
        try:
            with self.store.transaction:
                for uuid, card in self.node.cards.items():
                    self.store.save_habits(uuid, card.heat.habits)
                self.telemetry.save(self.node.now)
                for job_id, attempt in self.node.running.items():
                    self.store.save_attempt(
                        job_id, replace(self._runner.followers[job_id].attempt, meter=attempt.meter)
                    )
        except sqlite3.Error as error:
            log.warning("Could not save the latest measurements: %s", error)
