"""Runs the real scheduler core over a recording, in virtual time.

Each busy period is a job that runs as it was recorded. Whenever one ends, a hot job is waiting, and the core says
whether it would start it. The recorded card does not react: the next period starts at its recorded time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuco.common.units import duration_text
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.usage import Meter
from gpuco.model.config import Config, OutsideSettings
from gpuco.model.gpu import GpuInfo, GpuProcess
from gpuco.model.job import Job, Kind, Outcome, Request
from gpuco.model.policy import Policy, ShareRules
from gpuco.model.profile import GpuBaseline, Run
from gpuco.recordings.analysis import CardAnalysis
from gpuco.schedule import events, explain
from gpuco.schedule.actions import Start, WakeAt
from gpuco.schedule.core import Core

UUID = "recorded"
RECORDED, HOT = Kind("", "", "recorded"), Kind("", "", "hot")
HOT_JOB_ID = 0
EventCode = Literal["throttling", "start", "held", "released", "overtaken", "log_ended"]


@dataclass(frozen=True)
class ReplayEvent:
    at_s: float
    """When it happened, counted from the first reading."""
    gpu: int
    """The card's index."""
    code: EventCode
    """`throttling`: the card began to throttle. `start`: a hot job would have started at once. `held`: it would have
    been held. A hold ends as `released` if the job would have started, as `overtaken` if the recorded work went on
    first, or as `log_ended`."""
    text: str
    """The same in words, with the reason."""
    held_s: float = 0.0
    """For an event that ends a hold: how long the hold was. Otherwise 0."""


def replay(card: CardAnalysis, policy: Policy) -> list[ReplayEvent]:
    return list(_Replay(card, policy).run())


class _Replay:
    def __init__(self, card: CardAnalysis, policy: Policy) -> None:
        self._card, self._trace = card, card.trace
        config = Config(sample_interval_s=max(1.0, card.trace.span_s.max()), outside=OutsideSettings(run_beside=True))
        hottest_w = max((card.unthrottled_w(period.rows) or 0 for period in card.busy_periods), default=0)
        knowledge = Knowledge({HOT: [Run("compute", power_w=hottest_w or None)]})
        baseline = GpuBaseline(idle_w=card.idle_w, cool_clock_mhz=card.throttling.cool_clock_mhz)
        # Recorded work cannot share its card or be slowed down.
        policy = dataclasses.replace(
            policy, share=ShareRules(enabled=False), cooldown=dataclasses.replace(policy.cooldown, ceiling_c=None)
        )
        self._core = Core(policy, config, knowledge, {UUID: baseline})
        self._core.handle(0.0, events.Discovered((GpuInfo(UUID, card.trace.index, card.trace.name or ""),)))
        self._node = self._core.node
        self._held_since: float | None = None
        self._hold_code = ""
        self._wake_at: float | None = None

    def run(self) -> Iterator[ReplayEvent]:
        trace, heat = self._trace, self._node.cards[UUID].heat
        busy_starts = {period.rows.start for period in self._card.busy_periods}
        edges = busy_starts | {period.rows.stop for period in self._card.busy_periods if period.rows.stop < len(trace)}
        for row in sorted({*trace.first_row_of_each_second(), *edges}):
            now, was_overheated = float(trace.at_s[row]), heat.overheated
            if self._wake_at is not None and self._wake_at < now:
                yield from self._feed(self._wake_at, events.Timer())
            if row in busy_starts:
                yield from self._abandon_hold(now, "overtaken", "the recorded work continued after a hold of {held}")
                self._core.handle(now, events.Adopted(Job(row + 1, "", RECORDED, now), (UUID,), now, Meter()))
            ending = self._ending(now) if row in edges and row not in busy_starts else []
            yield from self._feed(now, *ending, self._sampled(row, now))
            if heat.overheated and not was_overheated:
                at_c = self._node.cards[UUID].temperature_c
                yield ReplayEvent(
                    now, trace.index, "throttling", "throttling began" + (f", at {at_c:.0f} °C" if at_c else "")
                )
        if self._node.running:  # as if the work had ended with the log
            yield from self._feed(
                trace.end_s, *self._ending(trace.end_s), self._sampled(len(trace) - 1, trace.end_s, vacant=True)
            )
        yield from self._abandon_hold(trace.end_s, "log_ended", "the log ended after a hold of {held}")

    def _ending(self, now: float) -> list[events.Event]:
        exits = [events.Exited(job_id, Outcome("exited", now, 0)) for job_id in self._node.running]
        return [*exits, events.Submitted((Job(HOT_JOB_ID, "", HOT, now, Request(declared_class="compute")),))]

    def _sampled(self, row: int, now: float, vacant: bool = False) -> events.Sampled:
        sample = self._trace.sample(row, UUID, now)
        job_ids = list(self._node.running) if self._card.busy[row] and not vacant else []
        sample = dataclasses.replace(
            sample,
            throttle_c=sample.throttle_c or self._card.throttling.throttle_c,
            hard_limit_c=sample.hard_limit_c or (self._card.profile and self._card.profile.hard_limit_c) or None,
            power_limit_w=self._card.power_limit_w,
            used_mib=None,
            processes=tuple(GpuProcess(job_id, 0, job_id=job_id) for job_id in job_ids),
        )
        return events.Sampled((sample,))

    def _feed(self, now: float, *batch: events.Event) -> Iterator[ReplayEvent]:
        actions = self._core.handle(now, *batch)
        self._wake_at = next((action.at for action in actions if isinstance(action, WakeAt)), None)
        index, temperature_c = self._trace.index, self._node.cards[UUID].temperature_c
        if any(isinstance(action, Start) for action in actions):
            at = "" if temperature_c is None else f", at {temperature_c:.0f} °C"
            if self._held_since is None:
                yield ReplayEvent(now, index, "start", f"a hot job would have started immediately{at}")
            else:
                held_s = now - self._held_since
                text = f"it would have started after {duration_text(held_s)}{at}"
                yield ReplayEvent(now, index, "released", text, held_s)
            self._held_since, self._hold_code = None, ""
            self._core.handle(now, events.Exited(HOT_JOB_ID, Outcome("cancelled", now)))
        elif waiting := self._node.backlog.jobs.get(HOT_JOB_ID):
            reason = explain.why_waiting(self._core.node, self._core.cycle, waiting).by_card[index]
            if reason.code != self._hold_code:
                self._held_since, self._hold_code = now if self._held_since is None else self._held_since, reason.code
                yield ReplayEvent(now, index, "held", f"a hot job would have been held: {reason.text}")

    def _abandon_hold(self, now: float, code: EventCode, template: str) -> Iterator[ReplayEvent]:
        if self._held_since is not None:
            held_s = now - self._held_since
            if held_s:
                yield ReplayEvent(now, self._trace.index, code, template.format(held=duration_text(held_s)), held_s)
            self._held_since, self._hold_code = None, ""
            self._core.handle(now, events.Withdrawn((HOT_JOB_ID,)))
