"""Drives the core. Every action is on disk before it takes effect."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence

from gpuco.agent.execution.code_recorder import record_changes
from gpuco.agent.execution.committer import Committer
from gpuco.agent.execution.forgotten import journaled_attempts, refuse_forgotten_jobs
from gpuco.agent.execution.lost_ends import hold_jobs_with_lost_ends
from gpuco.agent.execution.recorder import Recorder
from gpuco.agent.execution.runner import Runner
from gpuco.agent.execution.scopes import Scopes
from gpuco.agent.execution.services import Services
from gpuco.agent.execution.time_edits import check_new_limit, reservations_met
from gpuco.agent.gpus import requests
from gpuco.agent.gpus.manager import CardManager
from gpuco.agent.gpus.tracer import Tracer
from gpuco.agent.lab_membership import LabMembership
from gpuco.agent.ops.admin_notifier import AdminNotifier
from gpuco.agent.ops.calendar import Calendar
from gpuco.agent.ops.lab_accounts import NodeAccounts
from gpuco.agent.ops.metrics import keep_metrics_file, metrics_text
from gpuco.agent.ports import AgentPorts
from gpuco.agent.servers.loans import Loans
from gpuco.agent.settings import Settings
from gpuco.agent.store import NodeStore
from gpuco.agent.views.curves import node_curves
from gpuco.agent.views.errors import add_error
from gpuco.agent.views.jobs import NodeViews
from gpuco.attempt.verdict import Ending
from gpuco.client.system_unit import restart_advice
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.model.config import Config
from gpuco.model.curve import JobsCurves
from gpuco.model.job import CardChoice, Job, Outcome, Request
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.versions import RESTART
from gpuco.queue.code_store import publish_default
from gpuco.queue.early_stopping import EarlyStopping
from gpuco.queue.handlers.tethers import cancel_abandoned
from gpuco.queue.housekeeping import run_housekeeping
from gpuco.queue.old_snapshots import convert_old_snapshots
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import JobRecord
from gpuco.queue.unix_groups import UnixGroups
from gpuco.schedule import actions, events, orders
from gpuco.schedule.core import Core
from gpuco.schedule.power import floors
from gpuco.schedule.state.node import Conditions
from gpuco.schedule.state.saved import SavedSchedule
from gpuco.server.access import Peer, unknown_names
from gpuco.settings.notify_checks import notify_warnings

SAVE_EVERY_S = 30.0  # real time; a crash loses this much telemetry, and of the running jobs' energy and evidence

log = logging.getLogger(__name__)


class Agent(QueueService):
    store: NodeStore
    ports: AgentPorts

    def __init__(self, home: Home, settings: Settings, store: NodeStore, ports: AgentPorts, has_users: bool) -> None:
        self._settings = settings
        self.membership = LabMembership(
            home, settings, store, ports, self._apply_settings, lambda: self._warn(self._config_warnings())
        )
        self.membership.read(has_users)
        core = Core(settings.policy, settings.config, store.knowledge(), store.baselines(), has_users)
        super().__init__(home, store, ports, core)
        self.estimator = core.estimator
        self.loans = Loans(self, ports)
        new_tracer = functools.partial(Tracer, ports.processes, lambda: self.loans.patterns)
        self.gpus = CardManager(self, ports, new_tracer, lambda: self.runner.roots())
        self.telemetry = self.gpus.telemetry
        self.runner: Runner = Runner(self, ports, self.gpus.cuda_site)
        self.node.shares = store.shares()
        self.attempts_ended = Counter(dict.fromkeys(("done", "failed", "cancelled"), 0))
        self._groups = UnixGroups(store)
        self.calendar, self.scopes = Calendar(store, self.node, self._groups), Scopes()
        self.lab_accounts = NodeAccounts(self)
        self._admin_notifier = AdminNotifier(self.node, ports.run_shell)
        self._loop = asyncio.get_running_loop()
        self._recorder = Recorder(self, store, self.runner, self.scopes)
        self._services = Services(self, self.runner.followers)
        self._committer = Committer(store, self._recorder, home.state_dir, ports.disk_bytes, self.last_ids.note)
        self._timer: asyncio.TimerHandle | None = None
        self._has_taken_over = False  # until then it knows only a part of the queue, and decides nothing

    async def start(self, waits_for_driver: bool, is_under_systemd: bool = False) -> None:
        """Take over whatever the last agent left: its queue, and its running jobs."""
        refuse_forgotten_jobs(self.store, self.ports)
        if is_under_systemd:
            await self.ports.threads.run(self.scopes.probe)
        if problem := self.scopes.shortfall(self.node.config.jobs):
            log.warning("%s", problem)
        self._warn([*self._config_warnings(), *self.loans.read_config(self.node.config)])
        self.catch_up_after_restore(job_id for job_id, _ in journaled_attempts(self.ports))
        convert_old_snapshots(self)
        publish_default(self)
        discovered = await self.gpus.discover(waits_for_driver)
        self._committer.check_disk_space(self.clock.now())
        self.feed(
            *discovered,
            events.DrainChanged(self.store.drain()),
            events.FaultsChanged(self.store.faults(self.ports.processes.boot_id())),
        )
        self.node.suspension_problem = self.runner.trials.stored_problem()
        adoptions = [event for record in self.store.jobs.running() for event in self.runner.adopt(record)]
        self.runner.remove_stale_files()
        # Before an await lets their followers report.
        self.feed(*adoptions, events.Restored(self.store.schedule(), self.store.spans()))
        self.runner.repeat_orders()
        await self.loans.take_over()
        await self.gpus.read_first()
        self._check_budget(self.node.config)
        with contextlib.suppress(sqlite3.OperationalError):
            cancel_abandoned(self)
        self._intake.begin()
        self._has_taken_over = True
        self.feed()
        self.gpus.start()
        self.tasks.start(self._notifier.run())
        self.tasks.start(self._admin_notifier.run())
        self.tasks.start(run_housekeeping(self))
        self.tasks.start(EarlyStopping(self).run())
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
            self._recorder.unsaved |= {event.job_id for event in batch if isinstance(event, events.Launched)}
            self._act_on(self._decide(*batch))
            if any(isinstance(event, events.Reported) for event in batch):
                self.changed.fire()
            self.gpus.after_decision()
            if self.loans.open or self.loans.allowed:  # a server's work would go unseen, and count as idle time
                self.gpus.keep_awake()
        except Exception as error:  # the core and the disk may now disagree, and only a restart fixes that
            self.fail(error)

    def hold_lost_jobs(self) -> None:
        hold_jobs_with_lost_ends(self.store, self.ports)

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

    async def curves_of(self, job_ids: Sequence[int], names: Sequence[str] = ()) -> JobsCurves:
        return node_curves(self.store, self.runner.followers, job_ids, names)

    async def add_error(self, record: JobRecord, view: JobView) -> None:
        add_error(self.store, record, view)

    def running_gpu_s(self, job_ids: Sequence[int]) -> float:
        attempts = filter(None, map(self.node.running.get, job_ids))
        return sum(self.estimator.usage(attempt).gpu_s or 0.0 for attempt in attempts)

    def end_jobs(self, job_ids: Sequence[int], ending: Ending) -> None:
        running = [job_id for job_id in job_ids if job_id in self.node.running]  # a full disk may hide an end
        endings = {job_id: orders.within_promises(self.node, self.node.running[job_id], ending) for job_id in running}
        try:
            with self.store.transaction:
                for job_id in running:
                    self.store.jobs.add_ending(job_id, endings[job_id])
        except sqlite3.OperationalError:  # the job may be what fills the disk, and its journal may still take a line
            running = [job_id for job_id in running if self.runner.note_cancel(job_id, endings[job_id])]
        self.feed(*(events.EndRequested((job_id,), endings[job_id]) for job_id in running))
        if len(running) < len(job_ids):
            raise sqlite3.OperationalError(self._committer.problem or "database or disk is full")

    def stop_early(self, job_id: int, evidence: str) -> None:
        attempt = self.node.running.get(job_id)
        if attempt and not attempt.state.is_ending:  # or this would pass a failure off as a success
            ending = Ending("stopped_early", facts={"evidence": evidence})
            follower = self.runner.followers[job_id]
            self.end_jobs([job_id], orders.with_chance_to_save(self.node, attempt, ending))
            follower.send({"say": printable(ending.reason.text)})

    def note_submitter(self, peer: Peer) -> None:
        if self._groups.note_submitter(peer):
            self.calendar.note_new_members()
        if news := list(self._groups.pending_events(self.clock.now(), self.node.config.users.groups)):
            self.core.apply(self.clock.now(), *news)  # this very request is judged by its user's groups

    def check_running_edit(self, job: Job, changes_limit: bool) -> str | None:
        if changes_limit and (follower := self.runner.followers.get(job.id)) and job.id in self.node.running:
            check_new_limit(self.core, follower, job, self.clock.now())
            return reservations_met(self.node, job)
        return None

    def apply_running_edit(self, job: Job) -> None:
        self.feed(events.Edited(job))
        self.runner.tell_time_limit(job.id)

    def with_cards(self, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
        return requests.with_cards(self.node, request, gpus, all_gpus, on)

    def within_visible_cards(
        self, request: Request, environment: dict[str, str], all_gpus: bool
    ) -> tuple[Request, str | None]:
        return requests.within_visible_cards(self.node, request, environment, all_gpus)

    def grants(self, request: Request, choice: CardChoice) -> bool:
        return requests.grants(self.node, request, choice, self.scopes.hide_cards(request, self.node.config.jobs))

    def with_picked_cards(self, request: Request) -> Request:
        if request.on or not request.card_choices:
            return request
        return requests.with_picked_cards(self.node, request, self.scopes.hide_cards(request, self.node.config.jobs))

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
        if conditions.launcher_problem or self.ports.launcher.is_outdated():
            advice = restart_advice(self.home) if self.node.has_users else RESTART
            return f"The agent's Python or gpuco has been deleted or replaced. {advice} Jobs keep running."
        return (
            conditions.driver_problem
            or self.membership.problem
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
        self.membership.read(self.node.has_users)
        refused = self.loans.read_config(self._settings.config)
        self._apply_settings()
        log.info("The config has been read again: policy %s", self.node.policy.name)
        warnings = [f"{key}: this takes effect at the next restart." for key in waiting]
        warnings += filter(None, [self.scopes.shortfall(self.node.config.jobs)])
        return self._warn([*warnings, *self.gpus.config_problems(), *self._config_warnings(), *refused])

    def stop(self) -> None:
        if not self.ended.done():
            self.save()
            self.ended.set_result(None)

    def close(self) -> None:
        self.runner.stop_repeating()
        super().close()

    async def shut_down(self) -> None:
        """End in good order. `close` alone leaves the cards as a crash would."""
        self.close()
        await self.gpus.stop()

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
            self.store.set_value("user_runs", self.node.knowledge.users)
            self.store.set_value("shares", {"used_s": self.node.shares.used_s, "at": self.node.shares.at})
            self._recorder.unsaved |= self.node.running.keys()
            self._recorder.record_attempts()
            self._recorder.record_curves()

    def on_tick(self) -> None:
        """Check the disk, the programs that jobs end with, the time gates and the budgets, at each sample."""
        self._committer.check_disk_space(self.clock.now())
        with contextlib.suppress(sqlite3.OperationalError):
            cancel_abandoned(self)
            self.open_time_gates()
            self.check_group_budgets()
            with self.store.transaction:
                self._recorder.record_attempts()

    def _apply_settings(self) -> None:
        self.feed(events.ConfigChanged(self._settings.config), events.PolicyChanged(self._settings.policy))
        self.changed.fire()
        publish_default(self)

    def _check_budget(self, config: Config) -> None:
        if problem := floors.shortfall(self.node, config.power.budget_w):
            raise InputError(f"{self.home.config}: {problem}")

    def _decide(self, *batch: events.Event) -> list[actions.Action]:
        if not self._has_taken_over:
            return self.core.apply(self.clock.now(), *batch)
        conditions = Conditions(
            self._committer.problem,
            self.gpus.driver_problem,
            self.gpus.take_locks(),
            self.ports.launcher.problem(),
        )
        if conditions.disk_problem:
            self._admin_notifier.tell(because("disk_full", problem=conditions.disk_problem))
        self._services.pass_on()
        # While writes are pending, the store is behind the core.
        pending = [] if self._committer.pending else self._intake.pending_events(self.core.others_might_fit)
        pending += self.calendar.pending_events(self.clock.now(), can_count=not self._committer.pending)
        pending += self._groups.pending_events(self.clock.now(), self._settings.config.users.groups)
        pending += self.lab_accounts.pending_events(self.membership.lab)
        return self.core.handle(self.clock.now(), events.ConditionsChanged(conditions), *pending, *batch)

    def _act_on(self, decided: list[actions.Action], start_follows: bool = False) -> None:
        effects = self._committer.commit(decided, start_follows)
        if effects is None:
            decided += self._take_back(decided)
        self.loans.forget_returned()
        self.loans.name_borrowers()
        for effect in effects or ():
            effect()
        for action in decided:
            self._carry_out(action)
            self.gpus.carry_out(action)
            self.loans.carry_out(action)
            self._take_note_of(action)
        if effects:
            self.changed.fire()
            self._notifier.wake()

    def _take_back(self, decided: list[actions.Action]) -> list[actions.Action]:
        """Undo the starts that could not be stored, and resume the jobs that were paused for them."""
        never = Outcome("never_launched", self.node.now)
        undone = [events.Exited(action.job.id, never) for action in decided if isinstance(action, actions.Start)]
        follow_ups = self._decide(*undone) if undone else []
        orders: list[actions.Action] = [each for each in follow_ups if isinstance(each, actions.Direct)]
        self._committer.pending += orders
        # These need no write, and the core counts them as done.
        return orders + [each for each in follow_ups if isinstance(each, (actions.RestoreServer, actions.WakeAt))]

    def _carry_out(self, action: actions.Action) -> None:
        """Do the part of an action that needs no write to the store."""
        match action:
            case actions.Direct(job_id, _, ending):
                if ending and self._committer.pending:
                    self.runner.note_rule_ending(job_id, ending)
                self.runner.direct(job_id)
                self.changed.fire()
            case actions.ExtendLimit(job_id):
                self.runner.tell_time_limit(job_id)
            case actions.WakeAt(at):
                if self._timer:
                    self._timer.cancel()
                self._timer = self._loop.call_later(self.clock.real_s(at - self.clock.now()), self.feed, events.Timer())

    def _take_note_of(self, action: actions.Action) -> None:
        match action:
            case actions.Finish(state=state):
                self.attempts_ended["requeued" if state in ("queued", "held") else state] += 1
            case actions.Note(reason, None, uuid):
                self._admin_notifier.tell(reason, uuid)

    def _config_warnings(self) -> list[str]:
        overruled = (f"{key} is ignored, since the lab's head sets it." for key in self._settings.overruled_keys)
        warnings = [*unknown_names(self.node.config), *notify_warnings(self.home, self.node.config), *overruled]
        return [*warnings, *filter(None, [self.membership.problem])]

    def _warn(self, warnings: list[str]) -> list[str]:
        for warning in warnings:
            log.warning("%s: %s", self.home.config, warning)
        return warnings

    def _save_regularly(self) -> None:
        self._loop.call_later(SAVE_EVERY_S, self._save_regularly)
        try:
            self.save()
        except sqlite3.Error as error:
            self.fail(error)
