"""Drives the core. Every action is on disk before it takes effect."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
from dataclasses import replace

from gpuco.agent.clock import Clock
from gpuco.agent.fitter import Fitter
from gpuco.agent.power_limits import PowerLimits
from gpuco.agent.recorder import Recorder
from gpuco.agent.runner import Runner
from gpuco.agent.sampler import Sampler
from gpuco.agent.store import Store
from gpuco.agent.tasks import Tasks
from gpuco.agent.telemetry import Telemetry
from gpuco.client.paths import Home
from gpuco.devices.backends import Cards
from gpuco.learn.usage import Meter
from gpuco.model.config import Config
from gpuco.model.job import fingerprint_of
from gpuco.model.policy import Policy
from gpuco.schedule import actions, events
from gpuco.schedule.admit import STALE_AFTER_SAMPLES
from gpuco.schedule.core import Core

SAVE_EVERY_S = 30.0  # real time; a crash loses this much telemetry, and of the running jobs' energy and evidence
MOST_UNSAVED_ROWS = 1000
log = logging.getLogger(__name__)


class Agent:
    def __init__(self, home: Home, config: Config, policy: Policy, store: Store, clock: Clock, cards: Cards) -> None:
        self.home, self.store, self.clock = home, store, clock
        self.core = Core(policy, config, store.knowledge(), store.habits())
        self.node = self.core.node
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._tasks = Tasks(self.fail)
        self._sampler = Sampler(cards, clock, config.sample_interval_s, lambda: self._runner.roots())
        self._runner = Runner(home, clock, config.jobs.grace_s, self.feed, self._tasks)
        self._recorder = Recorder(self.node, store, self._runner)
        self._power_limits = PowerLimits(store, cards)
        self.telemetry = Telemetry(store.database, STALE_AFTER_SAMPLES * config.sample_interval_s)
        self._fitter = Fitter(home, self.node.knowledge)
        self._timer: asyncio.TimerHandle | None = None
        self._job_ended = asyncio.Event()

    async def start(self) -> None:
        """Takes over whatever the last agent left: its queue, and its running jobs."""
        records = self.store.jobs()
        self._power_limits.restore_all()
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
        self._tasks.start(self._fitter.run(self.save, self._on_fits))
        self._tasks.start(self._power_limits.run(self.feed))
        self._save_regularly()

    def feed(self, *batch: events.Event) -> None:
        if self.ended.done():
            return
        try:
            with self.store.transaction:
                decided = self.core.handle(self.clock.now(), *batch)
                for event in batch:
                    if isinstance(event, events.Launched):
                        self.store.save_attempt(event.job_id, self._runner.followers[event.job_id].attempt)
                effects = [effect for action in decided for effect in self._recorder.record(action)]
            for effect in effects:
                effect()
            for action in decided:
                self._carry_out(action)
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
        self._power_limits.restore_all()

    def _carry_out(self, action: actions.Action) -> None:
        """What needs nothing written."""
        match action:
            case actions.SetPowerLimit(uuid, limit_w):
                self._power_limits.want(uuid, limit_w)
            case actions.Remember():
                self._fitter.count_run()
            case actions.Finish():
                self._sampler.sample_now()
                self._job_ended.set()
                self._job_ended.clear()
            case actions.WakeAt(at):
                if self._timer:
                    self._timer.cancel()
                self._timer = self._loop.call_later(self.clock.real_s(at - self.clock.now()), self.feed, events.Timer())

    def _on_samples(self, *batch: events.Event) -> None:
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
                    self.store.save_habits(uuid, card.heat.habits)
                self.store.keep("slowdowns", self.node.knowledge.slowdowns)
                self.telemetry.save(self.node.now)
                for job_id, attempt in self.node.running.items():
                    self.store.save_attempt(
                        job_id, replace(self._runner.followers[job_id].attempt, meter=attempt.meter)
                    )
        except sqlite3.Error as error:
            log.warning("Could not save the latest measurements: %s", error)
