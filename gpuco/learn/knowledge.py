"""Everything that gpuco has learned about the jobs on this node."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from gpuco.learn.kinds import Estimate, KindHistory
from gpuco.learn.slowdown import Slowdowns
from gpuco.learn.tree import RunTimeTree
from gpuco.learn.users import PastRun, UserHistory
from gpuco.model.job import Job, Kind
from gpuco.model.profile import Run

NO_ESTIMATE = Estimate()
NO_RUNS = KindHistory()
CONTENTION_STEP = 0.1  # estimates are recomputed when the contention has changed by this much
SPEED_STEP = 0.02  # or when a card's speed has changed by this much


class Knowledge:
    def __init__(
        self,
        runs: Mapping[Kind, Iterable[Run]] | None = None,
        slowdowns: Slowdowns | None = None,
        tree: RunTimeTree | None = None,
        users: UserHistory | None = None,
        unsuspendable: Iterable[str] = (),
    ) -> None:
        self.histories = {kind: KindHistory(kind_runs) for kind, kind_runs in (runs or {}).items()}
        self.slowdowns = slowdowns or Slowdowns()
        self.tree = tree
        self.unsuspendable = set(unsuspendable)  # the ids of kinds whose suspension has failed
        self.users = users or _users_from(self.histories)
        self._advantages = {kind: found for kind, each in self.histories.items() if (found := _model_advantages(each))}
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
            self.unsuspendable.discard(kind.short_id)
            if not any(other.user == kind.user for other in self.histories):
                self.users.forget(kind.user)
        before = self._advantages.pop(kind, [])
        if advantages := _model_advantages(self.histories[kind]) if runs else []:
            self._advantages[kind] = advantages
        speeds = self._compare_cards() if advantages != before else self.card_speeds
        if speeds.keys() != self.card_speeds.keys() or any(
            abs(speed - self.card_speeds[name]) > SPEED_STEP for name, speed in speeds.items()
        ):
            self.card_speeds, self._estimates = speeds, {}

    def rename(self, renames: Mapping[Kind, Kind]) -> None:
        """Add all that is known of each of these kinds to another."""
        new_ids = {old.short_id: new.short_id for old, new in renames.items()}
        self.slowdowns.rename(new_ids)
        self.unsuspendable = {new_ids.get(kind_id, kind_id) for kind_id in self.unsuspendable}
        self.tree = self.tree and self.tree.renamed(renames)
        joined: dict[Kind, list[Run]] = {}
        for kind in dict.fromkeys((*renames.values(), *renames)):
            runs = joined.setdefault(renames.get(kind, kind), [])
            runs += [run for run in self.runs_of(kind) if run not in runs]  # a cluster's node may have a run twice
        for kind, runs in joined.items():
            if runs:
                self.replace(kind, sorted(runs, key=lambda run: run.ended_at))
        for kind in renames:
            if kind in self.histories and not joined.get(kind):
                self.replace(kind, ())

    def history_of(self, kind: Kind) -> KindHistory:
        return self.histories.get(kind, NO_RUNS)

    def runs_of(self, kind: Kind) -> tuple[Run, ...]:
        return self.history_of(kind).runs

    @property
    def rounded_contention(self) -> float:
        return round(self.slowdowns.contention / CONTENTION_STEP) * CONTENTION_STEP

    def estimate(self, job: Job) -> Estimate:
        """Estimate the job from the earlier runs of its kind."""
        if (history := self.histories.get(job.kind)) is None:
            return NO_ESTIMATE
        known, contention = self._estimates.setdefault(job.kind, {}), self.rounded_contention
        key = (history.signature(job.arguments), job.fingerprint, job.request.gpus, contention)
        if key not in known:
            known[key] = history.estimate(
                job.arguments, job.fingerprint, job.request.gpus, contention, self.card_speeds
            )
        return known[key]

    def _compare_cards(self) -> dict[str, float]:
        by_model: dict[str, list[float]] = {}
        for advantages in self._advantages.values():
            for name, advantage in advantages:
                by_model.setdefault(name, []).append(advantage)
        speeds = {name: math.exp(statistics.fmean(values)) for name, values in by_model.items()}
        return {name: speed / max(speeds.values()) for name, speed in speeds.items()}


def _model_advantages(history: KindHistory) -> list[tuple[str, float]]:
    """Return each card model's advantage in log run time, from equal runs that were timed on several models."""
    timed = [run for run in history.runs if run.run_s and run.gpu_name]
    if len({run.gpu_name for run in timed}) <= 1:
        return []
    logs: dict[str, dict[str, list[float]]] = {}
    for run in timed:
        arguments = sorted(item for item in run.arguments.items() if item[0] not in history.harmless_arguments)
        logs.setdefault(str((arguments, run.gpus)), {}).setdefault(run.gpu_name, []).append(math.log(run.run_s or 1))
    advantages = []
    for by_model in (by_model for by_model in logs.values() if len(by_model) > 1):
        means = {name: statistics.fmean(values) for name, values in by_model.items()}
        advantages += [(name, statistics.fmean(means.values()) - mean) for name, mean in means.items()]
    return advantages


def _users_from(histories: Mapping[Kind, KindHistory]) -> UserHistory:
    """Build the user history from the profiles, for a store that has no user history yet."""
    timed = [
        (run.ended_at, kind.user, run.run_s)
        for kind, history in histories.items()
        for run in history.runs
        if run.run_s and run.gpus
    ]
    users = UserHistory()
    for _, user, run_s in sorted(timed):
        users.record(user, PastRun(run_s))
    return users
