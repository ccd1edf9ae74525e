"""Drives the core. Every action is on disk before it takes effect."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from dataclasses import replace

from gpuco.agent.clock import Clock
from gpuco.agent.fitter import Fitter
from gpuco.agent.intake import Intake
from gpuco.agent.lifecycle import Lifecycle
from gpuco.agent.notifier import Notifier
from gpuco.agent.power_limits import PowerLimits
from gpuco.agent.pulse import Pulse
from gpuco.agent.recorder import Recorder
from gpuco.agent.runner import Runner
from gpuco.agent.sampler import Sampler
from gpuco.agent.store import Store
from gpuco.agent.store.records import JobRecord
from gpuco.agent.store.telemetry import Telemetry
from gpuco.agent.tasks import Tasks
from gpuco.client.paths import Home
from gpuco.devices.backends import Cards
from gpuco.learn.usage import Meter
from gpuco.model.config import Config
from gpuco.model.gpu import Drain
from gpuco.model.job import fingerprint_of
from gpuco.model.plain import from_plain
from gpuco.model.policy import Policy
from gpuco.schedule import actions, events
from gpuco.schedule.core import Core

SAVE_EVERY_S = 30.0  # real time; a crash loses this much telemetry, and of the running jobs' energy and evidence
MOST_UNSAVED_ROWS = 1000
LEASE_S = 30.0
log = logging.getLogger(__name__)


class Agent:
    def __init__(self, home: Home, config: Config, policy: Policy, store: Store, clock: Clock, cards: Cards) -> None:
        self.home, self.store, self.clock = home, store, clock
        self.core = Core(policy, config, store.knowledge(), store.learned.habits())
        self.node = self.core.node
        self.node.clock_speed = clock.speed
        self.lifecycle = Lifecycle(store)
        self.changed = Pulse()  # a job or a card's state has, or something was decided
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._tasks = Tasks(self.fail)
        self._intake = Intake(store, self.node)
        self._sampler = Sampler(cards, clock, config.sample_interval_s, lambda: self.runner.roots())
        self.runner: Runner = Runner(home, clock, config.jobs, self.feed, self._tasks)
        self._recorder = Recorder(self.node, store, self.lifecycle, self.runner)
        self._notifier = Notifier(home, store, self.runner, clock.now)
        self._power_limits = PowerLimits(store, cards)
        self.telemetry = Telemetry(store.database, self.node.stale_after_s)
        self._fitter = Fitter(home, self.node.knowledge)
        self._timer: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        """Takes over whatever the last agent left: its queue, and its running jobs."""
        self._power_limits.restore_all()
        drain = from_plain(Drain, self.store.recall("drain") or {})
        self.feed(events.Discovered(self._sampler.gpus), events.DrainChanged(drain))
        adoptions = [event for record in self.store.jobs.running() for event in self._adopt(record)]
        self.runner.remove_stale_files()
        self.feed(*adoptions)  # before the first await, when their followers begin to report
        self.feed(await self._sampler.take())
        self._intake.begin()
        self.feed()
        self._tasks.start(self._sampler.run(self._on_samples))
        self._tasks.start(self._fitter.run(self.save, self._on_fits))
        self._tasks.start(self._power_limits.run(self.feed))
        self._tasks.start(self._notifier.run())
        self._save_regularly()

    def feed(self, *batch: events.Event) -> None:
        if self.ended.done():
            return
        try:
            with self.store.transaction:
                decided = self.core.handle(self.clock.now(), *self._intake.news(), *batch)
                for event in batch:
                    if isinstance(event, events.Launched):
                        self.store.jobs.save_attempt(event.job_id, self.runner.followers[event.job_id].attempt)
                effects = [effect for action in decided for effect in self._recorder.record(action)]
            for effect in effects:
                effect()
            for action in decided:
                self._carry_out(action)
            if effects:
                self.changed.fire()
        except Exception as error:  # the core and the disk may now disagree, and only a restart mends that
            self.fail(error)

    @contextlib.contextmanager
    def changing(self) -> Iterator[float]:
        """For a change to the store that was asked for. It gives the time, and the core hears of the change."""
        with self.store.transaction:
            yield self.clock.now()
        self.feed()
        self.changed.fire()
        self._notifier.look()

    def stop(self) -> None:
        if not self.ended.done():
            self.save()
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_exception(error)

    def close(self) -> None:
        self._tasks.cancel()
        self.runner.close()
        self._power_limits.restore_all()

    def _adopt(self, record: JobRecord) -> Iterator[events.Event]:
        job, attempt = record.job, record.attempts[-1]
        self.runner.adopt(record)
        if attempt.files is not None:
            job = replace(job, fingerprint=fingerprint_of(attempt.files))
        yield events.Adopted(job, attempt.gpu_uuids, attempt.started_at, attempt.meter or Meter())
        if record.stop_grace_s is not None:
            yield events.CancelAsked((job.id,), record.stop_grace_s)

    def _carry_out(self, action: actions.Action) -> None:
        """What needs nothing written."""
        followers = self.runner.followers
        match action:
            case actions.Stop(job_id, grace_s) if job_id in followers:
                followers[job_id].stop(grace_s)
                self.changed.fire()
            case actions.Pause(job_id) | actions.Resume(job_id) if job_id in followers:
                followers[job_id].send(pause_s=LEASE_S * isinstance(action, actions.Pause))
            case actions.Checkpoint(job_id, signal, patience_s) if job_id in followers:
                followers[job_id].send(checkpoint=signal, patience_s=patience_s)
            case actions.SetPowerLimit(uuid, limit_w):
                self._power_limits.want(uuid, limit_w)
            case actions.Remember():
                self._fitter.count_run()
            case actions.Finish():
                self._sampler.sample_now()
                self._notifier.look()
            case actions.WakeAt(at):
                if self._timer:
                    self._timer.cancel()
                self._timer = self._loop.call_later(self.clock.real_s(at - self.clock.now()), self.feed, events.Timer())

    def _on_samples(self, *batch: events.Event) -> None:
        if (due_at := self.store.jobs.next_time_gate()) and due_at <= self.clock.now():
            with self.changing() as now:
                self.store.jobs.open_time_gates(now)
        self.feed(*batch)
        for sample in (sample for event in batch if isinstance(event, events.Sampled) for sample in event.samples):
            self.telemetry.add(sample, self.node.cards[sample.uuid].heat.throttled)
            self._fitter.observe(sample)
        if self.telemetry.unsaved_rows > MOST_UNSAVED_ROWS:
            self.save()

    def _on_fits(self, *batch: events.Event) -> None:
        self.feed(*batch)
        with self.store.transaction:
            self.store.keep("tree", self.node.knowledge.tree)

    def _save_regularly(self) -> None:
        self.save()
        self._loop.call_later(SAVE_EVERY_S, self._save_regularly)

    def save(self) -> None:
        """What is only measured, and so need not be on disk at once."""
        try:
            with self.store.transaction:
                for uuid, card in self.node.cards.items():
                    self.store.learned.save_habits(uuid, card.heat.habits)
                self.store.keep("slowdowns", self.node.knowledge.slowdowns)
                self.telemetry.save(self.node.now)
                for job_id, attempt in self.node.running.items():
                    record = replace(self.runner.followers[job_id].attempt, meter=attempt.meter)
                    self.store.jobs.save_attempt(job_id, record)
        except sqlite3.Error as error:
            log.warning("Could not save the latest measurements: %s", error)
