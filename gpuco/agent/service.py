"""Drives the core. Every action is on disk before it takes effect."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpuco.agent.execution.code_recorder import record_changes
from gpuco.agent.execution.committer import Committer
from gpuco.agent.execution.recorder import Recorder
from gpuco.agent.execution.runner import Runner
from gpuco.agent.execution.scopes import Scopes
from gpuco.agent.fitting.fitter import Fitter
from gpuco.agent.gpus import requests
from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.agent.gpus.power_limits import PowerLimits
from gpuco.agent.gpus.prober import Prober
from gpuco.agent.gpus.sampler import Sampler
from gpuco.agent.gpus.telemetry import Telemetry
from gpuco.agent.ops.admin_notifier import AdminNotifier
from gpuco.agent.ops.calendar import Calendar
from gpuco.agent.ops.metrics import keep_metrics_file, metrics_text
from gpuco.agent.settings import Settings
from gpuco.agent.store import NodeStore
from gpuco.agent.views.jobs import NodeViews
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.threads import run_in_thread
from gpuco.common.units import duration_text
from gpuco.devices.backends import Cards
from gpuco.devices.probe import cuda_site
from gpuco.learn.usage import Meter
from gpuco.model.config import Config
from gpuco.model.job import Job, Outcome, Request, fingerprint_of
from gpuco.protocol.reasons import COOLING_ALERTS, because
from gpuco.protocol.wire import RESTART
from gpuco.queue.clock import Clock
from gpuco.queue.housekeeping import run_housekeeping
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import JobRecord
from gpuco.schedule import actions, events
from gpuco.schedule.core import Core
from gpuco.schedule.power import floors
from gpuco.schedule.rules import set_aside
from gpuco.schedule.state.node import Conditions
from gpuco.schedule.state.saved import SavedSchedule
from gpuco.server.access import Peer, unknown_names

SAVE_EVERY_S = 30.0  # real time; a crash loses this much telemetry, and of the running jobs' energy and evidence
MAX_UNSAVED_ROWS = 1000
LEASE_S = 30.0
# After these notes the scheduling state is saved at once, since the next agent could not work it out.
SAVED_AT_ONCE = (
    "checkpointing",
    "paused_for",
    "suspended_for",
    "restored",
    "suspension_failed",
    "not_suspended",
    "cooling_accepted",
    "idle_ended",
    "reservation_ended",
    *COOLING_ALERTS,
)

log = logging.getLogger(__name__)


class Agent(QueueService):
    store: NodeStore

    def __init__(
        self, home: Home, settings: Settings, store: NodeStore, clock: Clock, cards: Cards, has_users: bool
    ) -> None:
        self._settings, config = settings, settings.config
        self._locks = CardLocks({"nvml": "", "mock": config.mock.machine}.get(config.backend))
        core = Core(settings.policy, config, store.knowledge(), store.baselines(), has_users)
        super().__init__(home, store, clock, core)
        self.estimator = core.estimator
        self.runner = Runner(
            home, clock, self.node, self.supervisors, self._locks, self.feed, self.tasks, self._cuda_site
        )
        self.node.shares = store.shares()
        self.attempts_ended = Counter(dict.fromkeys(("done", "failed", "cancelled"), 0))
        self.calendar, self.scopes = Calendar(store, self.node), Scopes()
        self._admin_notifier = AdminNotifier(self.node)
        self._loop = asyncio.get_running_loop()
        self._sampler = Sampler(cards, clock, config.sample_interval_s, self.runner.roots)
        self._prober = Prober(self.node, clock, self._cuda_site)
        self._recorder = Recorder(core, store, self.lifecycle, self.runner, self.scopes)
        self._committer = Committer(store, self._recorder, home.state_dir)
        self._power_limits = PowerLimits(store, cards)
        self.telemetry = Telemetry(store.database, self.node.stale_after_s)
        self._fitter = Fitter(home, self.node.knowledge)
        self._timer: asyncio.TimerHandle | None = None
        self._has_taken_over = False  # until then it knows only a part of the queue, and decides nothing

    async def start(self, waits_for_driver: bool, is_under_systemd: bool = False) -> None:
        """Take over whatever the last agent left: its queue, and its running jobs."""
        if is_under_systemd:
            await run_in_thread(self.scopes.probe)
        if problem := self.scopes.shortfall(self.node.config.jobs):
            log.warning("%s", problem)
        await self._sampler.find_cards(waits_for_driver)
        self._committer.check_disk_space(self.clock.now())
        self.feed(
            *self._on_discovery(), events.DrainChanged(self.store.drain()), events.FaultsChanged(self.store.faults())
        )
        adoptions = [event for record in self.store.jobs.running() for event in self._adopt(record)]
        self.runner.remove_stale_files()
        # Before an await lets their followers report.
        self.feed(*adoptions, events.Restored(self.store.schedule(), self.store.spans()))
        self.feed(await self._prober.take(None))
        self.feed(await self._sampler.take())
        self._check_budget(self.node.config)
        self._intake.begin()
        self._has_taken_over = True
        self.feed()
        self.tasks.start(self._sampler.run(self._on_samples))
        self.tasks.start(self._prober.run(self.feed))
        self.tasks.start(self._fitter.run(self.save, self._on_fits))
        self.tasks.start(self._power_limits.run(self.feed))
        self.tasks.start(self._notifier.run())
        self.tasks.start(self._admin_notifier.run())
        self.tasks.start(run_housekeeping(self))
        self.tasks.start(record_changes(self))
        self.tasks.start(keep_metrics_file(self.clock, self.node, self.metrics))
        self._save_regularly()

    def feed(self, *batch: events.Event) -> None:
        if self.ended.done():
            return
        try:
            if any(isinstance(event, events.Exited) for event in batch):  # an end can hold or free other jobs
                self._act_on(ends := self.core.apply(self.clock.now(), *batch), bool(self.node.backlog.jobs))
                if any(isinstance(end, actions.Finish) and set(end.gpus) & self.node.cards.keys() for end in ends):
                    return  # a sample of its cards follows at once, and with it a decision
                batch = ()
            self._recorder.launched |= {event.job_id for event in batch if isinstance(event, events.Launched)}
            self._act_on(self._decide(*batch))
            if self.node.drain.releases_driver and not (self._sampler.has_let_go or self._limits_hold_budget):
                self._power_limits.restore_all()
            self._sampler.let_go(self.node.drain.releases_driver)
            node, config = self.node, self.node.config
            if (
                node.running
                or node.backlog.jobs
                or node.has_users
                or config.metrics.file
                or config.power.budget_w
                or config.notify.admin
            ):
                self._sampler.keep_awake()
            self._locks.keep_only([uuid for uuid, card in self.node.cards.items() if card.job_ids])
        except Exception as error:  # the core and the disk may now disagree, and only a restart fixes that
            self.fail(error)

    async def wake(self) -> None:
        """Read the cards now, if the agent has been resting."""
        was_resting = self.is_resting
        self._sampler.keep_awake()
        if was_resting and not self.node.drain.releases_driver:
            self._on_samples(await self._sampler.take(), has_discovered=False, is_full_round=False)

    def keep_awake(self) -> None:
        self._sampler.keep_awake()

    @property
    def is_resting(self) -> bool:
        return self._sampler.is_resting

    @property
    def has_let_go_of_driver(self) -> bool:
        return self._sampler.has_let_go

    def catch_up(self) -> None:
        """Write what a full disk had kept out of the store."""
        if self._committer.pending:
            self.feed()

    def changing(self) -> contextlib.AbstractContextManager[float]:  # type: ignore[override]
        self.catch_up()
        if self._committer.pending:
            raise sqlite3.OperationalError(self._committer.problem)
        return super().changing()

    def views(self, viewer: str | None) -> NodeViews:
        return NodeViews(self.home, self.store, self.core, viewer, self.runner.followers)

    def stop_jobs(self, job_ids: Sequence[int], grace_s: float, signature: dict[str, str]) -> None:
        self.feed(events.CancelRequested(tuple(job_ids), grace_s, signature))
        if signature:
            self.save()

    def note_submitter(self, peer: Peer) -> None:
        self.calendar.note_submitter(peer)

    def check_running_edit(self, job: Job, changes_limit: bool) -> None:
        follower, attempt = self.runner.followers.get(job.id), self.node.running.get(job.id)
        if not (changes_limit and follower and attempt):
            return
        if follower.facts.get("is_ending"):
            raise GpucoError(f"Job {job.id} has already been told to end, so its limit cannot change.")
        if "pid" in follower.facts and not follower.facts.get("revision"):
            raise GpucoError(f"Job {job.id} was started by an older gpuco, so its limit cannot change.")
        if (job.request.time_limit_s or math.inf) <= (ran_s := attempt.limited_s(self.clock.now())):
            raise InputError(f"Job {job.id} has run for {duration_text(ran_s)}. Give a longer --time, or cancel it.")
        if job.request.time_set_by != "admin" and (window := set_aside.window_entered(self.node, job)):
            raise InputError(
                f"Job {job.id}'s cards are reserved for {window.reservation.holder} in "
                f"{duration_text(window.starts_at - self.node.now)}. Give a shorter --time, or ask an administrator."
            )

    def apply_running_edit(self, job: Job) -> None:
        self.feed(events.Edited(job))
        if follower := self.runner.followers.get(job.id):
            follower.set_time_limit(job.request.time_limit_s)

    def with_cards(self, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
        return requests.with_cards(self.node, request, gpus, all_gpus, on)

    def within_visible_cards(
        self, request: Request, environment: dict[str, str], all_gpus: bool
    ) -> tuple[Request, str | None]:
        return requests.within_visible_cards(self.node, request, environment, all_gpus)

    def check_command(self, argv: Sequence[str], request: Request) -> Iterable[str]:
        yield from requests.check_command(self.node, argv, request)
        if request.attached and self.node.config.jobs.enforce:
            yield "a job in a terminal stays in your session, so it is not held to its memory, CPUs and cards."

    def refusal(self, request: Request, environment: dict[str, str]) -> str | None:
        return requests.refusal(self.node, request, environment)

    def cards_by_node(self) -> dict[str, int]:
        return {"": len(self.node.cards)}

    def forget_history_before(self, at: float) -> None:
        super().forget_history_before(at)
        self.telemetry.forget_before(at)

    def metrics(self) -> str:
        return metrics_text(
            self.core, self.store, self.attempts_ended, self.problem() or self.scopes.shortfall(self.node.config.jobs)
        )

    def problem(self) -> str | None:
        """Return what an administrator should put right, if anything."""
        conditions = self.node.conditions
        if conditions.launcher_problem or self.supervisors.launcher.is_outdated():
            return f"The agent's Python or gpuco has been deleted or replaced. {RESTART}"
        return (
            conditions.driver_problem
            or self.node.cuda_problem
            or floors.budget_problem(self.node)
            or ("The disk is full." if conditions.disk_problem else None)
        )

    def reload(self) -> list[str]:
        """Read the config and the policy again, and return any warnings."""
        try:
            waiting = self._settings.read_again(self._check_budget)
        except GpucoError as error:
            log.error("The old settings stay. %s", error)
            raise
        self.feed(events.ConfigChanged(self._settings.config), events.PolicyChanged(self._settings.policy))
        self.changed.fire()
        log.info("The config has been read again: policy %s", self.node.policy.name)
        warnings = [f"{key}: this takes effect at the next restart." for key in waiting]
        return self._warn([*warnings, *filter(None, [self.scopes.shortfall(self.node.config.jobs)])])

    def stop(self) -> None:
        if not self.ended.done():
            self.save()
            self.ended.set_result(None)

    def close(self) -> None:
        super().close()
        if warning := self.warning_at_stop():
            log.warning("%s", warning)
        self._power_limits.close(restores=not (self._limits_hold_budget and self.node.config.power.hold_while_stopped))

    def warning_at_stop(self) -> str | None:
        if self._limits_hold_budget and not self.node.config.power.hold_while_stopped:
            return "Jobs run on, and nothing holds the power budget now. See power.hold_while_stopped."
        return None

    def save(self) -> None:
        """Store the measurements, which need not be on disk at once."""
        with contextlib.suppress(sqlite3.OperationalError), self.store.transaction:  # the committer reports a full disk
            for uuid, card in self.node.cards.items():
                self.store.save_baseline(uuid, card.heat.baseline)
            self.telemetry.save(self.node.now)
            self.store.set_value("clock", self.clock.anchor)
            self.store.set_value("slowdowns", self.node.knowledge.slowdowns)
            if self._has_taken_over:
                self.store.set_value("schedule", SavedSchedule.of(self.node))
            if self._has_taken_over and not self._committer.pending:
                self.store.save_spans(self.node.accounts, self.node.now)
            self.store.set_value("unsuspendable", sorted(self.node.knowledge.unsuspendable))
            self.store.set_value("user_runs", self.node.knowledge.users)
            self.store.set_value("shares", {"used_s": self.node.shares.used_s, "at": self.node.shares.at})
            for job_id, attempt in self.node.running.items():
                record = replace(self.runner.followers[job_id].attempt, meter=attempt.meter)
                self.store.jobs.save_attempt(job_id, record)

    @property
    def _limits_hold_budget(self) -> bool:
        return floors.is_tight(self.node) and bool(self.node.running)

    def _check_budget(self, config: Config) -> None:
        if problem := floors.shortfall(self.node, config.power.budget_w):
            raise InputError(f"{self.home.config}: {problem}")

    def _decide(self, *batch: events.Event) -> list[actions.Action]:
        if not self._has_taken_over:
            return self.core.apply(self.clock.now(), *batch)
        locked = self._locks.take(info.uuid for info in self._sampler.gpus)
        conditions = Conditions(
            self._committer.problem, self._sampler.problem, locked, self.supervisors.launcher.problem()
        )
        if conditions.disk_problem:
            self._admin_notifier.tell(because("disk_full", problem=conditions.disk_problem))
        # While writes are pending, the store is behind the core.
        pending = [] if self._committer.pending else self._intake.pending_events(self.core.others_might_fit)
        pending += self.calendar.pending_events(self.clock.now(), can_count=not self._committer.pending)
        return self.core.handle(self.clock.now(), events.ConditionsChanged(conditions), *pending, *batch)

    def _act_on(self, decided: list[actions.Action], start_follows: bool = False) -> None:
        effects = self._committer.commit(decided, start_follows)
        if effects is None:
            decided += self._take_back(decided)
        for effect in effects or ():
            effect()
        if any(isinstance(each, actions.Note) and each.reason.code in SAVED_AT_ONCE for each in decided):
            self.save()
        for action in decided:
            self._carry_out(action)
            self._take_note_of(action)
        if effects:
            self.changed.fire()
            self._notifier.wake()

    def _take_back(self, decided: list[actions.Action]) -> list[actions.Action]:
        """Undo the starts that could not be stored."""
        never = Outcome("never_launched", self.node.now)
        undone = [events.Exited(action.job.id, never) for action in decided if isinstance(action, actions.Start)]
        return [action for action in self._decide(*undone) if isinstance(action, actions.Resume)] if undone else []

    def _adopt(self, record: JobRecord) -> Iterator[events.Event]:
        job, attempt = record.job, record.attempts[-1]
        self.runner.adopt(record)
        if attempt.files is not None:
            job = replace(job, fingerprint=fingerprint_of(attempt.files))
        yield events.Adopted(job, attempt.gpu_uuids, attempt.started_at, attempt.meter or Meter())
        if record.stop_grace_s is not None:
            yield events.CancelRequested((job.id,), record.stop_grace_s)

    def _carry_out(self, action: actions.Action) -> None:
        """Do the part of an action that needs no write to the store."""
        followers = self.runner.followers
        match action:
            case actions.Stop(job_id, grace_s) if job_id in followers:
                followers[job_id].stop(grace_s)
                self.changed.fire()
            case actions.Pause(job_id) | actions.Resume(job_id) if job_id in followers:
                followers[job_id].send(pause_s=LEASE_S if isinstance(action, actions.Pause) else 0.0)
            case actions.Checkpoint(job_id, signal, timeout_s) if job_id in followers:
                followers[job_id].send(checkpoint=signal, patience_s=timeout_s)
            case actions.Suspend() | actions.Restore():
                self.runner.suspensions.carry_out(action)
            case actions.Probe(uuid):
                self._prober.want(uuid)
            case actions.SetPowerLimit(uuid, limit_w):
                self._power_limits.want(uuid, limit_w)
            case actions.WakeAt(at):
                if self._timer:
                    self._timer.cancel()
                self._timer = self._loop.call_later(self.clock.real_s(at - self.clock.now()), self.feed, events.Timer())

    def _take_note_of(self, action: actions.Action) -> None:
        match action:
            case actions.RecordRun():
                self._fitter.count_run()
            case actions.Finish(state=state, gpus=gpus):
                self._sampler.sample_now(gpus)
                self.attempts_ended["requeued" if state == "queued" else state] += 1
            case actions.Note(reason, None, uuid):
                self._admin_notifier.tell(reason, uuid)

    def _cuda_site(self) -> dict[str, Any]:
        return cuda_site(self.home, self.node.config, self._sampler.gpus, self.clock.speed)

    def _on_discovery(self) -> Iterator[events.Event]:
        if self._sampler.gpus:
            if not self.node.config.power.budget_w:
                self._power_limits.restore_all()
            self._warn([])
            if self._has_taken_over:
                self._prober.want(None)
            yield events.Discovered(self._sampler.gpus)
            yield from self._power_limits.inherited()  # to restore them first would break the budget for a moment

    def _warn(self, warnings: list[str]) -> list[str]:
        config = self.node.config
        warnings += config.gpus.problems(info.index for info in self._sampler.gpus) + unknown_names(config)
        for warning in warnings:
            log.warning("%s: %s", self.home.config, warning)
        return warnings

    def _on_samples(self, sampled: events.Sampled, has_discovered: bool, is_full_round: bool) -> None:
        if is_full_round:
            self._check_disk_and_timers()
        if has_discovered:
            self.feed(*[events.Discovered(self._sampler.gpus)] if self.node.cards else self._on_discovery())
        self.feed(sampled)
        for sample in sampled.samples:
            if card := self.node.cards.get(sample.uuid):
                self.telemetry.add(sample, card.heat.throttled)
                self._fitter.observe(sample)
        if self.telemetry.unsaved_rows > MAX_UNSAVED_ROWS:
            self.save()

    def _check_disk_and_timers(self) -> None:
        self._committer.check_disk_space(self.clock.now())
        with contextlib.suppress(sqlite3.OperationalError):
            self.open_time_gates()
            with self.store.transaction:
                self._recorder.record_launches()

    def _on_fits(self, *batch: events.Event) -> None:
        self.feed(*batch)
        with contextlib.suppress(sqlite3.OperationalError), self.store.transaction:
            self.store.set_value("tree", self.node.knowledge.tree)

    def _save_regularly(self) -> None:
        self._loop.call_later(SAVE_EVERY_S, self._save_regularly)
        try:
            self.save()
        except sqlite3.Error as error:
            self.fail(error)
