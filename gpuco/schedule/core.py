"""The one entry point: an event and the time go in, actions come out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuco.learn.heat import HeatTracker
from gpuco.learn.kinds import Knowledge
from gpuco.learn.usage import CardReading
from gpuco.model.config import Config
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.model.job import Outcome
from gpuco.model.policy import Policy
from gpuco.model.profile import Habits, Usage
from gpuco.model.reason import because
from gpuco.schedule import admit, ending, events
from gpuco.schedule.actions import Action, Finish, Note, Remember, Start, Stop, WakeAt
from gpuco.schedule.card import Card, Rest
from gpuco.schedule.node import Attempt, Node, is_hot
from gpuco.schedule.occupancy import Occupancy
from gpuco.schedule.order import Choice, Decision, count_overtakes


class Core:
    def __init__(
        self,
        policy: Policy,
        config: Config,
        knowledge: Knowledge | None = None,
        habits: Mapping[str, Habits] | None = None,
    ) -> None:
        self.node = Node(policy, config, knowledge or Knowledge())
        self._habits = dict(habits or {})

    def handle(self, now: float, *batch: events.Event) -> list[Action]:
        """Take in all the events, then decide once."""
        self.node.now = max(self.node.now, now)
        actions = [action for event in batch for action in self._apply(event)]
        actions.extend(self._decide())
        return actions

    def _apply(self, event: events.Event) -> Iterator[Action]:
        match event:
            case events.Discovered(gpus):
                yield from self._discover(gpus)
            case events.Sampled(samples):
                yield from self._observe(samples)
            case events.Submitted(jobs):
                for job in jobs:
                    self.node.backlog.add(job)
            case events.Adopted(job, gpus, started_at, meter):
                self._occupy(Attempt(job, gpus, started_at, replace(meter, interrupted=True)))
            case events.Launched(job_id, fingerprint) if job_id in self.node.running:
                attempt = self.node.running[job_id]
                attempt.job = replace(attempt.job, fingerprint=fingerprint)
            case events.Exited(job_id, outcome) if job_id in self.node.running:
                yield from self._end(self.node.running[job_id], outcome)
            case events.CancelAsked(job_ids, grace_s):
                yield from self._cancel(job_ids, grace_s)
            case events.ThermalFitted(uuid, model, error_c) if uuid in self.node.cards:
                heat = self.node.cards[uuid].heat
                heat.habits = replace(heat.habits, thermal=model)
                yield Note(because("fitted", error_c=error_c, tau_s=model.sink_tau_s), gpu=uuid)
            case events.ProfileEdited(kind, runs):
                self.node.knowledge.replace(kind, runs)

    def _discover(self, gpus: tuple[GpuInfo, ...]) -> Iterator[Action]:
        node, order = self.node, self.node.config.gpus.order
        before, node.cards = node.cards, {}
        self._habits |= {uuid: card.heat.habits for uuid, card in before.items()}
        for info in sorted(gpus, key=lambda g: (order.index(g.index) if g.index in order else len(order), g.index)):
            if card := before.get(info.uuid):
                card.info = info
            else:
                heat = HeatTracker(self._habits.get(info.uuid, Habits()), node.policy.cooldown.recover_by_c)
                tenants = [job_id for job_id, attempt in node.running.items() if info.uuid in attempt.gpus]
                card = Card(info, heat, Occupancy(node.config.outside), job_ids=tenants, busy_since=node.now)
                if info.access != "ok":
                    yield Note(because(info.access, problem=info.problem), gpu=info.uuid)
            node.cards[info.uuid] = card

    def _observe(self, samples: tuple[GpuSample, ...]) -> Iterator[Action]:
        node = self.node
        longest_s = admit.STALE_AFTER_SAMPLES * node.config.sample_interval_s
        previous_at: dict[str, float] = {}
        for sample in samples:
            if card := node.cards.get(sample.uuid):
                was_lost = card.lost
                previous_at[sample.uuid] = max(card.sample.at if card.sample else sample.at, sample.at - longest_s)
                card.observe(sample, max(0.0, sample.at - previous_at[sample.uuid]))
                if card.lost != was_lost:
                    reason = because("lost", problem="it does not answer") if card.lost else because("card_back")
                    yield Note(reason, gpu=sample.uuid)
                yield from self._report_strays(card)
        for attempt in node.running.values():
            self._measure(attempt, previous_at)

    def _measure(self, attempt: Attempt, previous_at: Mapping[str, float]) -> None:
        readings = [
            CardReading(card.sample, card.heat, card.occupancy.tenant_is_alone, not card.info.mig_parent)
            for card in self.node.cards_of(attempt)
            if card.sample and card.info.uuid in previous_at and not card.lost
        ]
        if readings:
            sample = readings[0].sample
            elapsed_s = sample.at - max(previous_at[sample.uuid], attempt.started_at)
            attempt.meter.observe(attempt.job.id, readings, max(0.0, elapsed_s))

    def _report_strays(self, card: Card) -> Iterator[Action]:
        for job_id in card.occupancy.strays:
            attempt = self.node.running.get(job_id)
            if attempt and card.info.uuid not in attempt.strayed_to:
                attempt.strayed_to.add(card.info.uuid)
                yield Note(because("strayed", gpu=card.info.index), job_id)

    def _cancel(self, job_ids: tuple[int, ...], grace_s: float) -> Iterator[Action]:
        node = self.node
        for job_id in job_ids:
            if job := node.backlog.jobs.get(job_id):
                node.backlog.remove(job)
                yield Finish(job_id, "cancelled", node.now, because("cancelled"), Usage(node.expect(job).verdict))
            elif attempt := node.running.get(job_id):
                attempt.stopping = True
                yield Stop(job_id, grace_s, because("stopping"))

    def _end(self, attempt: Attempt, outcome: Outcome) -> Iterator[Action]:
        node, job = self.node, attempt.job
        state, reason = ending.judge(outcome, job.request, attempt.stopping)
        completed = state == "done" and outcome.cause == "exited"
        usage, behaviour = node.usage(attempt, completed), node.behaviour(attempt, completed)
        del node.running[job.id]
        for card in node.cards_of(attempt):
            card.give_back(job.id, outcome.ended_at, node.now)
            card.last_class, card.last_was_hot = behaviour.verdict.job_class, bool(is_hot(behaviour, card))
        if run := ending.lesson(node, attempt, outcome, completed):
            node.knowledge.record(job.kind, run)
            yield Remember(job.kind, run)
        if state == "queued":
            node.backlog.add(job)
        if outcome.leftovers:
            yield Note(because("leftovers", count=outcome.leftovers), job.id)
        yield Finish(job.id, state, outcome.ended_at, reason, usage)

    def _decide(self) -> Iterator[Action]:
        while choice := (decision := Decision(self.node)).choose():
            yield from self._start(choice)
        self.node.reserved = decision.reserved
        for card in self.node.cards.values():
            yield from self._set_rest(card, decision.rests.get(card.info.uuid))
        if decision.rests:
            yield WakeAt(min(rest.until for rest in decision.rests.values()))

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
        yield Start(job, attempt.gpus, reason, tuple(why_now), choice.placement.why)

    def _occupy(self, attempt: Attempt) -> None:
        self.node.running[attempt.job.id] = attempt
        for card in self.node.cards_of(attempt):
            card.take(attempt.job.id, attempt.started_at)
