"""All that has been learned of jobs on this node."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpuco.learn.kinds import Estimate, KindHistory
from gpuco.learn.slowdown import Slowdowns
from gpuco.learn.tree import RunTimeTree, asked_by
from gpuco.model.job import Job, Kind
from gpuco.model.profile import Run

NOTHING = Estimate()
CONTENTION_STEP = 0.1  # estimates are worked out afresh when the contention has moved this far
SPEED_STEP = 0.02  # or a card's speed this far


class Knowledge:
    def __init__(
        self,
        runs: Mapping[Kind, Iterable[Run]] | None = None,
        slowdowns: Slowdowns | None = None,
        tree: RunTimeTree | None = None,
    ) -> None:
        self.histories = {kind: KindHistory(its_runs) for kind, its_runs in (runs or {}).items()}
        self.slowdowns = slowdowns or Slowdowns()
        self.tree = tree
        self._leads = {kind: leads for kind, history in self.histories.items() if (leads := _leads_of(history))}
        self.card_speeds = self._compare_cards()  # by model; 1 is the fastest
        self._estimates: dict[Kind, dict[object, Estimate]] = {}

    def record(self, kind: Kind, run: Run) -> None:
        self.replace(kind, (*self.runs_of(kind), run))

    def replace(self, kind: Kind, runs: Sequence[Run]) -> None:
        self._estimates.pop(kind, None)
        if runs:
            self.histories[kind] = KindHistory(runs)
        else:
            self.histories.pop(kind, None)
            self.slowdowns.forget(kind.short_id)
        before = self._leads.pop(kind, [])
        if leads := _leads_of(self.histories[kind]) if runs else []:
            self._leads[kind] = leads
        speeds = self._compare_cards() if leads != before else self.card_speeds
        if speeds.keys() != self.card_speeds.keys() or any(
            abs(speed - self.card_speeds[name]) > SPEED_STEP for name, speed in speeds.items()
        ):
            self.card_speeds, self._estimates = speeds, {}

    def runs_of(self, kind: Kind) -> tuple[Run, ...]:
        return self.histories[kind].runs if kind in self.histories else ()

    def estimate(self, job: Job) -> Estimate:
        estimate = self._from_history(job) if job.kind in self.histories else NOTHING
        if self.tree and not estimate.duration.is_evidence:
            return replace(estimate, duration=self.tree.predict(job.kind, asked_by(job.request)))
        return estimate

    def _from_history(self, job: Job) -> Estimate:
        history, known = self.histories[job.kind], self._estimates.setdefault(job.kind, {})
        contention = round(self.slowdowns.contention / CONTENTION_STEP) * CONTENTION_STEP
        telling = frozenset(item for item in job.arguments.items() if item[0] not in history.harmless_arguments)
        key = (telling, job.fingerprint, job.request.gpus, contention)
        if key not in known:
            known[key] = history.estimate(
                job.arguments, job.fingerprint, job.request.gpus, contention, self.card_speeds
            )
        return known[key]

    def _compare_cards(self) -> dict[str, float]:
        by_model: dict[str, list[float]] = {}
        for leads in self._leads.values():
            for name, lead in leads:
                by_model.setdefault(name, []).append(lead)
        speeds = {name: math.exp(statistics.fmean(values)) for name, values in by_model.items()}
        return {name: speed / max(speeds.values()) for name, speed in speeds.items()}


def _leads_of(history: KindHistory) -> list[tuple[str, float]]:
    """Each model of card's lead in log time, among equal runs that were timed on several."""
    timed = [run for run in history.runs if run.run_s and run.gpu_name]
    logs: dict[str, dict[str, list[float]]] = {}
    for run in timed if len({run.gpu_name for run in timed}) > 1 else ():
        telling = sorted(item for item in run.arguments.items() if item[0] not in history.harmless_arguments)
        logs.setdefault(str((telling, run.gpus)), {}).setdefault(run.gpu_name, []).append(math.log(run.run_s or 1))
    leads = []
    for by_model in (by_model for by_model in logs.values() if len(by_model) > 1):
        means = {name: statistics.fmean(values) for name, values in by_model.items()}
        leads += [(name, statistics.fmean(means.values()) - mean) for name, mean in means.items()]
    return leads
