"""The one entry point: events and the time go in, actions come out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuco.learn.knowledge import Knowledge
from gpuco.model.config import Config
from gpuco.model.job import Outcome
from gpuco.model.policy import Policy
from gpuco.model.profile import GpuBaseline
from gpuco.model.reason import because
from gpuco.schedule import events
from gpuco.schedule.actions import Action, Checkpoint, Finish, Note, Pause, Remember, Resume, Start, Stop, WakeAt
from gpuco.schedule.cycle import Decision, count_overtakes
from gpuco.schedule.monitor import health
from gpuco.schedule.monitor import outcome as ending
from gpuco.schedule.monitor import samples as watch
from gpuco.schedule.options import Choice
from gpuco.schedule.rules import preemption as preempt
from gpuco.schedule.rules.scores import Placement
from gpuco.schedule.state.backlog import Backlog
from gpuco.schedule.state.gpu import Card, Rest
from gpuco.schedule.state.node import Attempt, Node, is_hot


class Core:
    def __init__(
        self,
        policy: Policy,
        config: Config,
        knowledge: Knowledge | None = None,
        baselines: Mapping[str, GpuBaseline] | None = None,
        has_users: bool = False,
    ) -> None:
        self.node = Node(policy, config, knowledge or Knowledge(), has_users=has_users, backlog=Backlog(has_users))
        self._baselines = dict(baselines or {})

    def handle(self, now: float, *batch: events.Event) -> list[Action]:
        """Take in all the events, then decide once."""
        return [*self.take_in(now, *batch), *self._decide()]

    def take_in(self, now: float, *batch: events.Event) -> list[Action]:
        """Without deciding: for a driver to whom a job's end may bring further news."""
        self.node.now = max(self.node.now, now)
        if self.node.has_users:
            self.node.shares.advance(self.node.now, self.node.running_jobs, self.node.config.users.half_life_s)
        actions: list[Action] = []
        for event in batch:
            actions.extend(self._apply_to_jobs(event))
            actions.extend(self._apply_to_node(event))
            self._apply_to_settings(event)
        self.node.look_again()
        return actions

    def _apply_to_jobs(self, event: events.Event) -> Iterator[Action]:
        node = self.node
        match event:
            case events.Submitted(jobs):
                for job in jobs:
                    node.backlog.add(job)
            case events.Withdrawn(job_ids):
                for job in filter(None, map(node.backlog.jobs.get, job_ids)):
                    node.backlog.remove(job)
            case events.Adopted(job, gpus, started_at, meter):
                self._occupy(Attempt(job, gpus, started_at, replace(meter, interrupted=True), launched=True))
            case events.Launched(job_id, fingerprint) if attempt := node.running.get(job_id):
                attempt.job, attempt.launched = replace(attempt.job, fingerprint=fingerprint), True
            case events.Progressed(job_id, progress) if attempt := node.running.get(job_id):
                attempt.progress.report(progress, node.worked_s(attempt))
            case events.Exited(job_id, outcome) if attempt := node.running.get(job_id):
                node.look_again()
                yield from self._end(attempt, outcome)
            case events.CancelAsked(job_ids, grace_s):
                yield from self._cancel(job_ids, grace_s)

    def _apply_to_node(self, event: events.Event) -> Iterator[Action]:
        node = self.node
        match event:
            case events.Discovered(gpus):
                yield from watch.discover(node, gpus, self._baselines)
            case events.Sampled(samples):
                yield from watch.observe(node, samples)
            case events.ThermalFitted(uuid, model, error_c) if card := node.cards.get(uuid):
                card.heat.baseline = replace(card.heat.baseline, thermal=model)
                yield Note(because("fitted", error_c=error_c, tau_s=model.sink_tau_s), gpu=uuid)
            case events.PowerLimitRefused(uuid, problem) if (card := node.cards.get(uuid)) and not card.ceiling.refused:
                card.ceiling.refused, card.ceiling.limit_w = True, None
                yield Note(
                    because("limit_refused", problem=problem, ceiling_c=node.policy.cooldown.ceiling_c), gpu=uuid
                )
            case events.TreeFitted(tree):
                node.knowledge.tree = tree
                node.backlog.rank_again()
            case events.ProfileEdited(kind, runs):
                node.knowledge.replace(kind, runs)
                node.backlog.rank_again([kind])

    def _apply_to_settings(self, event: events.Event) -> None:
        node = self.node
        match event:
            case events.DrainChanged(drain):
                node.drain = drain
            case events.ConditionsChanged(conditions):
                node.conditions = conditions
            case events.FaultsChanged(faults):
                node.faults = dict(faults)
            case events.ConfigChanged(config):
                node.config = config
                node.cards = {
                    info.uuid: node.cards[info.uuid]
                    for info in watch.in_order(node, [c.info for c in node.cards.values()])
                }
                for card in node.cards.values():
                    card.occupancy.settings = config.outside
            case events.PolicyChanged(policy):
                node.policy = policy
                node.backlog.rank_again()
                for card in node.cards.values():
                    card.heat.recover_by_c = policy.cooldown.recover_by_c

    def _cancel(self, job_ids: tuple[int, ...], grace_s: float) -> Iterator[Action]:
        node = self.node
        for job_id in job_ids:
            if attempt := node.running.get(job_id):
                attempt.stopping, attempt.paused_for, attempt.paused_by_heat = True, None, False
                yield Stop(job_id, grace_s, because("stopping"))

    def _end(self, attempt: Attempt, outcome: Outcome) -> Iterator[Action]:
        node, job = self.node, attempt.job
        state, reason, requeued = ending.judge(attempt, outcome, node.worked_s(attempt))
        completed = state == "done" and outcome.cause == "exited"
        usage, behaviour = node.usage(attempt, completed), node.behaviour(attempt)
        run = ending.lesson(node, attempt, outcome, completed)
        ending.learn_slowdowns(node, attempt, outcome, run)
        del node.running[job.id]
        for card in node.cards_of(attempt):
            card.give_back(job.id, outcome.ended_at, node.now)
            card.last_class, card.last_was_hot = behaviour.verdict.job_class, bool(is_hot(behaviour, card))
        if run:
            node.knowledge.record(job.kind, run)
            yield Remember(job.kind, run)
        if requeued:
            node.backlog.add(requeued)
        node.backlog.rank_again([job.kind])
        if outcome.leftovers:
            yield Note(because("leftovers", count=outcome.leftovers), job.id)
        if lost_s := usage.lost_to_ceiling_s:
            share = lost_s / max(lost_s, outcome.ended_at - attempt.started_at)
            yield Note(
                because("ceiling_cost", ceiling_c=node.policy.cooldown.ceiling_c, lost_s=lost_s, share=share), job.id
            )
        yield Finish(job.id, state, outcome.ended_at, reason, usage, requeued, attempt.gpus)
        yield from health.after_attempt(node, attempt, outcome)

    def _decide(self) -> Iterator[Action]:
        node = self.node
        yield from self._resume_displaced()
        node.backlog.rank_again(
            {a.job.kind: None for a in node.running.values() if not node.knowledge.runs_of(a.job.kind)}
        )
        while choice := (decision := Decision(node)).choose():
            yield from self._start(choice)
        if preemption := preempt.find(node):
            yield from self._preempt(preemption)
        rests, node.reserved = decision.options.rests, decision.options.reserved
        for card in node.cards.values():
            yield from self._set_rest(card, rests.get(card.info.uuid))
        if rests:
            yield WakeAt(min(rest.until for rest in rests.values()))

    def _resume_displaced(self) -> Iterator[Action]:
        node = self.node
        for attempt in node.running.values():
            if attempt.paused_for is None or attempt.paused_for in node.running:
                continue
            if not any(card.occupancy.releasing and not card.lost for card in node.cards_of(attempt)):
                attempt.paused_for = None
                yield Resume(attempt.job.id)
                yield Note(because("resumed"), attempt.job.id)

    def _preempt(self, preemption: preempt.Preemption) -> Iterator[Action]:
        victim, job = preemption.victim, preemption.job
        if signal := victim.job.request.checkpoint_signal:
            victim.checkpointing = True
            yield Checkpoint(victim.job.id, signal, self.node.config.jobs.checkpoint_s)
            yield Note(because("checkpointing", signal=signal, job=job.id), victim.job.id)
            return
        victim.paused_for = job.id
        yield Pause(victim.job.id)
        yield Note(because("paused_for", job=job.id), victim.job.id)
        why = because("preempts", job=victim.job.id, saved_s=preemption.saved_s)
        yield from self._start(Choice(job, self.node.expect(job), Placement((preemption.card,), ()), 0.0, {}, (why,)))

    def _set_rest(self, card: Card, rest: Rest | None) -> Iterator[Action]:
        if rest and not card.rest:
            card.rest_began_at = card.rest_began_at or self.node.now
            yield Note(rest.reason, gpu=card.info.uuid)
        elif card.rest and not rest:
            rested_s = card.rested_s(self.node.now)
            yield Note(because("cooled", rested_s=rested_s, temperature_c=card.temperature_c), gpu=card.info.uuid)
        card.rest = rest

    def _start(self, choice: Choice) -> Iterator[Action]:
        node, job, verdict = self.node, choice.job, choice.estimate.verdict
        cards = sorted(choice.placement.cards, key=lambda card: card.info.index)
        why_now = list(choice.why)
        if verdict.job_class != "unknown":
            why_now.append(because("expected", job_class=verdict.job_class, evidence=verdict.evidence))
        for card in cards:
            if card.rest:
                why_now.append(because("after_cooldown", gpu=card.info.index, rested_s=card.rested_s(node.now)))
            yield from self._set_rest(card, None)
        count_overtakes(node, job, cards)
        node.backlog.remove(job)
        attempt = Attempt(job, tuple(card.info.uuid for card in cards), node.now)
        self._occupy(attempt)
        reason = because("started", gpus=[card.info.index for card in cards], waited_s=node.now - job.submitted_at)
        rests_on_files = attempt.meter.pace.was_shared and not (job.request.vram_mib or job.request.fraction)
        yield Start(job, attempt.gpus, reason, tuple(why_now), choice.placement.why, rests_on_files)

    def _occupy(self, attempt: Attempt) -> None:
        self.node.running[attempt.job.id] = attempt
        for card in self.node.cards_of(attempt):
            card.take(attempt.job.id, attempt.started_at)
            for tenant in self.node.tenants(card):
                tenant.meter.pace.was_shared |= len(card.job_ids) > 1
