"""The scheduler's one entry point: it takes events and the time, and returns actions."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuco.attempt.verdict import Ending
from gpuco.learn.knowledge import Knowledge
from gpuco.model.advance_reservation import Windows
from gpuco.model.config import Config
from gpuco.model.job import Kind, Outcome
from gpuco.model.policy import Policy
from gpuco.model.profile import GpuBaseline, Run
from gpuco.protocol.reasons import because
from gpuco.schedule import events, explain, loans, orders
from gpuco.schedule.actions import Action, Note, Start, WakeAt
from gpuco.schedule.cycle import Choice, Commitments, Cycle
from gpuco.schedule.estimator import Estimator, coarse
from gpuco.schedule.forecast.plan import Plan
from gpuco.schedule.monitor import (
    charges,
    cooling,
    credits,
    enforcement,
    health,
    outcome,
    samples,
    time_limits,
    troubles,
)
from gpuco.schedule.power import controller, floors
from gpuco.schedule.rules import monthly_budget, size_in_line_s
from gpuco.schedule.rules.limits import with_time_rules
from gpuco.schedule.rules.preemption import Preemption
from gpuco.schedule.snapshot import Reservation, RunningJob, Snapshot
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.backlog import Backlog
from gpuco.schedule.state.gpu import Card, Cooldown
from gpuco.schedule.state.node import Node


class Core:
    def __init__(
        self,
        policy: Policy,
        config: Config,
        knowledge: Knowledge | None = None,
        baselines: Mapping[str, GpuBaseline] | None = None,
        has_users: bool = False,
    ) -> None:
        knowledge = knowledge or Knowledge()
        backlog = Backlog(knowledge, lambda job: self.estimator.needs(job), by_user=has_users)
        self.node = Node(policy, config, knowledge, has_users, backlog=backlog)
        self.estimator: Estimator = Estimator(self.node)
        self._baselines = dict(baselines or {})
        self._commitments = Commitments({}, {})
        self._cycle: Cycle | None = None
        self._plan: Plan | None = None
        self._sibling_evidence: dict[Kind, list[object]] = {}  # as it was when the line was last ranked
        self._users_with_news: set[str | None] = set()  # a job of theirs has ended since then; None is everyone
        self._user_means: dict[str | None, int | None] = {}  # as they were when the line was last ranked
        self._must_rank_all = False

    def handle(self, now: float, *batch: events.Event) -> list[Action]:
        """Apply the events, and then run one scheduling cycle."""
        node = self.node
        actions = [*self.apply(now, *batch), *troubles.review(node), *enforcement.enforce(node), *orders.review(node)]
        credits.review(node, self.estimator)
        self._must_rank_all |= monthly_budget.update(node)
        actions += (*self._decide(), *loans.review(node, self._cycle if node.backlog.jobs else None))
        return [*actions, *time_limits.review(node), *charges.update(node, node.cards.values(), node.now)]

    def apply(self, now: float, *batch: events.Event) -> list[Action]:
        """Apply events without scheduling. Call `handle` afterwards to decide."""
        node = self.node
        node.now = max(node.now, now)
        if node.has_users:
            node.shares.advance(node.now, node.accounts.cards_by_user(), node.config.users.half_life_s)
        actions: list[Action] = []
        for event in batch:
            self._apply_to_queue(event)
            actions.extend(self._apply_to_attempts(event))
            actions.extend(self._apply_to_promises(event))
            actions.extend(self._apply_to_node(event))
            self._apply_to_settings(event)
        self.estimator.invalidate_cache()
        self._cycle = self._plan = None
        return actions

    @property
    def cycle(self) -> Cycle:
        """The latest cycle, with the rejections that it recorded. After `apply`, it is a new cycle that has not run."""
        if self._cycle is None:
            self._update_line()
            self._cycle = Cycle(Snapshot.of(self.node, self.estimator), self._commitments)
        return self._cycle

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = Plan(self.cycle)
        return self._plan

    @property
    def others_might_fit(self) -> bool:
        """Whether the latest cycle rejected a job because of its own needs, so that a different job might fit."""
        rejections = self._cycle.rejections.values() if self._cycle else ()
        return any(each.to_needs and not each.to_all for rejection in rejections for each in rejection.objections)

    def reservation_on(self, card: Card) -> Reservation | None:
        reservations = self._cycle.snapshot.reservations if self._cycle else ()
        return next(
            (each for each in reservations if card.info.uuid in each.gpus and not each.binds_sharers_only), None
        )

    def _apply_to_queue(self, event: events.Event) -> None:
        node = self.node
        match event:
            case events.Submitted(jobs):
                for job in jobs:
                    node.backlog.add(job)
            case events.Withdrawn(job_ids):
                for job in filter(None, map(node.backlog.jobs.get, job_ids)):
                    node.backlog.remove(job)
            case events.Adopted(job, gpus, started_at, meter, state, was_overdue):
                meter = replace(meter, interrupted=True)
                self._occupy(Attempt(job, gpus, started_at, meter, state, was_overdue=was_overdue))
            case events.Edited(job) if attempt := node.running.get(job.id):
                attempt.job = replace(job, fingerprint=attempt.job.fingerprint)
            case events.KindsRenamed(renames):
                node.knowledge.rename(renames)
                for kind in dict.fromkeys((*renames, *renames.values())):
                    node.backlog.history_changed(kind)

    def _apply_to_attempts(self, event: events.Event) -> Iterator[Action]:
        node = self.node
        match event:
            case events.Launched(job_id, fingerprint) if attempt := node.running.get(job_id):
                attempt.job = replace(attempt.job, fingerprint=fingerprint)
            case events.Progressed(job_id, progress) if attempt := node.running.get(job_id):
                attempt.progress.report(progress, self.estimator.worked_s(attempt))
            case events.Observed(job_id) if attempt := node.running.get(job_id):
                troubles.take_observation(attempt, event)
            case events.PartsObserved(job_id, have_all_stalled) if attempt := node.running.get(job_id):
                attempt.have_all_parts_stalled = have_all_stalled
            case events.Reported(job_id) if attempt := node.running.get(job_id):
                yield from orders.follow(node, attempt, event)
            case events.SuspensionTrialFailed(problem) if not node.suspension_problem:
                node.suspension_problem = problem
                yield Note(because("node_cannot_suspend", problem=problem))
            case events.SuspensionTrialForgotten():
                node.suspension_problem = None
            case events.Exited(job_id, how) if attempt := node.running.get(job_id):
                yield from self._end(attempt, how)
            case events.EndRequested(job_ids, ending):
                for attempt in filter(None, map(node.running.get, job_ids)):
                    yield from orders.end(attempt, ending)

    def _apply_to_promises(self, event: events.Event) -> Iterator[Action]:
        match event:
            case events.Restored(schedule, spans):
                schedule.restore(self.node)
                self._renew_promises()
                yield from charges.restore(self.node, spans)
                yield from charges.update(self.node, self.node.cards.values(), self.node.now)
            case events.WorkersLeaving(worker_ids, job_id):
                promised = self._commitments.promised
                promised[job_id] = tuple({*promised.get(job_id, ()), *worker_ids})
                for attempt in filter(None, map(self.node.running.get, worker_ids)):
                    yield from orders.end(attempt, Ending("makes_way", for_job=job_id))
                    yield Note(because("worker_makes_way", job=job_id), attempt.job.id)

    def _apply_to_node(self, event: events.Event) -> Iterator[Action]:
        node = self.node
        match event:
            case events.Discovered(gpus, gone):
                yield from samples.discover(node, gpus, self._baselines)
                yield from samples.note_gone(node, dict(gone))
                yield from charges.forget_missing_cards(node)
            case events.Sampled(readings):
                yield from charges.end_unobserved(node, node.cards.values())
                yield from charges.finish_catching_up(node)
                yield from samples.observe(node, self.estimator, readings)
            case events.ThermalFitted(uuid, model, error_c) if card := node.cards.get(uuid):
                card.heat.baseline = replace(card.heat.baseline, thermal=model)
                yield Note(because("fitted", error_c=error_c, tau_s=model.sink_tau_s), gpu=uuid)
            case events.PowerLimitRefused(uuid, problem, may_pass) if (
                card := node.cards.get(uuid)
            ) and not card.power.refusal:
                yield from controller.refuse(node, card, problem, may_pass)
            case events.PowerLimitInherited(uuid, usual_w, limit_w) if card := node.cards.get(uuid):
                card.power.usual_w, card.power.limit_w, card.power.is_confirmed = usual_w, limit_w, True
            case events.CoolingAccepted(uuids):
                for card in filter(None, map(node.cards.get, uuids)):
                    yield from cooling.accept(card)
            case events.Probed(probed_uuid, result):
                yield from health.after_probe(node, probed_uuid, result)
            case events.LoanReported():
                yield from loans.follow(node, event)
            case events.TreeFitted(tree):
                node.knowledge.tree = tree
                node.backlog.invalidate_guesses(lambda _: True)
            case events.ProfileEdited(kind, runs):
                self._replace_runs(kind, runs)

    def _apply_to_settings(self, event: events.Event) -> None:
        node = self.node
        match event:
            case events.DrainChanged(drain):
                node.drain = drain
            case events.ReservationsChanged(windows):
                node.windows = Windows(windows)
            case events.MembersChanged(members):
                node.members, node.known_rules = members, {}
            case events.MonthCounted(starts_at, ends_at, used_s):
                node.accounts.month, node.accounts.month_s = (starts_at, ends_at), dict(used_s)
            case events.LabChanged(lab):
                node.lab = lab
                self._must_rank_all |= monthly_budget.update(node)  # a head never calls `handle`
            case events.ConditionsChanged(conditions):
                node.conditions = conditions
            case events.FaultsChanged(faults):
                node.faults = dict(faults)
            case events.ConfigChanged(config):
                loans.await_new_samples(node, config)
                node.config, node.known_rules = config, {}
                infos = samples.in_order(node, [card.info for card in node.cards.values()])
                node.cards = {info.uuid: node.cards[info.uuid] for info in infos}
                for card in node.cards.values():
                    card.occupancy.settings = config.outside
                node.backlog.invalidate_all()
            case events.PolicyChanged(policy):
                node.policy, self._must_rank_all = policy, True
                node.backlog.invalidate_all()
                for card in node.cards.values():
                    card.heat.recover_by_c = policy.cooldown.recover_by_c
                    card.power.refusal = card.power.reported_refusal = None  # so that it is tried, and said, again

    def _replace_runs(self, kind: Kind, runs: tuple[Run, ...]) -> None:
        knowledge, backlog = self.node.knowledge, self.node.backlog
        had_mean = not knowledge.users.is_new(kind.user)
        knowledge.replace(kind, runs)
        backlog.history_changed(kind)
        if had_mean and knowledge.users.is_new(kind.user):  # it was forgotten with the user's last kind
            self._user_means = {}
            backlog.invalidate_guesses(knowledge.users.is_new)

    def _renew_promises(self) -> None:
        """Promise each waiting job the cards that an earlier agent had begun to clear for it."""
        promised = self._commitments.promised
        for job_id, attempt in self.node.running.items():
            order, ending = attempt.state.order, attempt.state.ending
            for_job = order.for_job if attempt.state.move == "suspending" else ending.for_job if ending else None
            if for_job is not None:
                promised[for_job] = (*promised.get(for_job, ()), job_id)

    def _end(self, attempt: Attempt, how: Outcome) -> Iterator[Action]:
        self.estimator.invalidate_cache()
        yield from outcome.end_attempt(self.node, self.estimator, attempt, how)
        self.node.backlog.history_changed(attempt.job.kind)
        self._users_with_news |= {attempt.job.kind.user, None}

    def _update_line(self) -> None:
        """Rank the new jobs, and re-rank those whose estimates the running jobs have changed."""
        node, backlog = self.node, self.node.backlog
        before, evidence = self._sibling_evidence, self.estimator.sibling_evidence()
        backlog.invalidate_kinds(kind for kind in before | evidence if before.get(kind) != evidence.get(kind))
        self._sibling_evidence = evidence
        self._follow_user_means()
        backlog.update_line(functools.partial(size_in_line_s, node), node.policy.order.ageing, self._must_rank_all)
        self._must_rank_all = False

    def _follow_user_means(self) -> None:
        """Invalidate the guesses whose user's mean a job's end has moved. New users get everyone's mean."""
        node, users = self.node, self.node.knowledge.users
        if not node.backlog.has_guesses:
            self._user_means, self._users_with_news = {}, set()
        while self._users_with_news:
            user = self._users_with_news.pop()
            duration = self.estimator.user_duration(user)
            mean = coarse(duration.seconds) if duration else None
            if mean != self._user_means.get(user):
                self._user_means[user] = mean
                node.backlog.invalidate_guesses(users.is_new if user is None else user.__eq__)

    def _decide(self) -> Iterator[Action]:
        node = self.node
        cooldowns, wake_at, running_before = dict[str, Cooldown](), math.inf, set(node.running)
        self._commitments = self._commitments if node.backlog.jobs else Commitments({}, {})
        if node.backlog.jobs or any(attempt.state.is_suspended for attempt in node.running.values()):
            cycle = self.cycle
            for move in cycle.run(node.backlog.remove):
                yield from self._start(move) if isinstance(move, Choice) else self._preempt(move)
            for suspended, borrower in cycle.give_back():
                if borrower:
                    yield from self._suspend(borrower, suspended.job.id)
                else:
                    yield from orders.restore(node.running[suspended.job.id])
            self._commitments, cooldowns = cycle.commitments, cycle.cooldowns
            wake_at = min(cycle.wake_at, orders.review_at(node))
        for uuid, card in node.cards.items():
            yield from self._set_cooldown(card, cooldowns.get(uuid))
        if node.running.keys() - running_before and floors.is_tight(
            node, node.cards.values()
        ):  # make room before the new jobs draw power
            yield from controller.control(node, self.estimator, {})
        if wake_at < math.inf:
            yield WakeAt(wake_at)

    def _preempt(self, preemption: Preemption) -> Iterator[Action]:
        job_id = preemption.placement.candidate.job.id
        if preemption.method == "suspend":
            yield from self._suspend(preemption.victims[0], job_id)
            return
        for victim in (self.node.running[each.job.id] for each in preemption.victims):
            signal = victim.job.request.checkpoint_signal
            if preemption.method == "stop":
                grace_s = None if signal and victim.state.can_save else self.node.config.jobs.grace_s
                yield from orders.end(victim, Ending("preempted", grace_s, for_job=job_id))
                yield Note(because("service_makes_way", idle_s=victim.quiet_s, job=job_id), victim.job.id)
            elif signal:
                yield from orders.end(victim, Ending("preempted", for_job=job_id))
                yield Note(because("checkpointing", signal=signal, job=job_id), victim.job.id)
            else:
                yield from orders.pause(victim, job_id)
                yield Note(because("paused_for", job=job_id), victim.job.id)

    def _suspend(self, lender: RunningJob, for_job: int) -> Iterator[Action]:
        return orders.suspend(self.node, self.node.running[lender.job.id], for_job, lender.mib_to_suspend or 0)

    def _set_cooldown(self, card: Card, cooldown: Cooldown | None) -> Iterator[Action]:
        if cooldown and not card.cooldown:
            card.cooldown_began_at = card.cooldown_began_at or self.node.now
            yield Note(cooldown.reason, gpu=card.info.uuid)
        elif card.cooldown and not cooldown:
            cooled_s = card.cooled_s(self.node.now)
            yield Note(because("cooled", cooled_s=cooled_s, temperature_c=card.temperature_c), gpu=card.info.uuid)
        card.cooldown = cooldown

    def _start(self, choice: Choice) -> Iterator[Action]:
        node, job, why_now = self.node, choice.job, explain.why_now(choice)
        job = replace(
            job, request=with_time_rules(node.rules_of(job.kind.user), job.request)
        )  # they may be newer than it
        cards = [node.cards[uuid] for uuid in choice.placement.gpus]
        for card in cards:
            if card.cooldown:
                why_now.append(because("after_cooldown", gpu=card.info.index, cooled_s=card.cooled_s(node.now)))
            yield from self._set_cooldown(card, None)
        attempt = Attempt(job, choice.placement.gpus, node.now, was_overdue=choice.is_overdue)
        attempt.meter.claimed_s, attempt.meter.priority = self.estimator.claimed_s(job), job.request.priority
        attempt.meter.has_preempted = bool(choice.ground and choice.ground.code == "preempted_for_it")
        enforcement.resume_idle_count(node, attempt)
        self._occupy(attempt)
        placement = choice.placement
        attempt.meter.pace.was_shared |= any(view.outsiders for view in placement.cards)
        claims = [placement.candidate.needs.claim(card.info.capacity_mib or 0) for card in cards]
        relies_on_files = attempt.meter.pace.was_shared and claims[0].basis == "equal_runs"
        relies_on_files &= not job.request.declares_memory
        yield Start(job, attempt.gpus, tuple(why_now), explain.why_here(choice), relies_on_files, attempt.was_overdue)

    def _occupy(self, attempt: Attempt) -> None:
        self.node.running[attempt.job.id] = attempt
        for card in self.node.cards_of(attempt):
            card.add_job(attempt.job.id, attempt.started_at)
            self.node.note_sharing(card)
