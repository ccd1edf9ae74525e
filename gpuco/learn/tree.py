"""Run time for a kind of job that has never run, from a regression tree over those that have.

A name enters the tree as the mean log run time of the other kinds that share it. scikit-learn is loaded only
to fit, and the tree that comes back is plain numbers.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuco.learn.duration import Duration
from gpuco.model.job import Kind, Request
from gpuco.model.profile import Run

RESOURCES = ("gpus", "vram_mib", "cpus", "ram_mib", "time_limit_s")
LEAST_KINDS = 8
REFIT_AT_GROWTH = 1.2  # in the number of kinds
RUNS_A_KIND = 5
LEAST_SPREAD = 0.5
PRIOR_KINDS = 0.5  # a name's mean is drawn towards everyone's by this many kinds


@dataclass(frozen=True)
class Fork:
    """A leaf if `left` is negative."""

    feature: int
    threshold: float
    left: int
    right: int
    log_s: float
    spread: float


@dataclass(frozen=True)
class RunTimeTree:
    forks: tuple[Fork, ...]
    mean_log_s: float
    by_name: dict[str, float]
    kinds: int

    def predict(self, kind: Kind, asked: Mapping[str, float]) -> Duration:
        features = _features([self.by_name.get(name, self.mean_log_s) for name in _names(kind)], asked)
        fork = self.forks[0]
        while fork.left >= 0:
            fork = self.forks[fork.left if features[fork.feature] <= fork.threshold else fork.right]
        return Duration(math.exp(fork.log_s), max(LEAST_SPREAD, fork.spread), "tree")


def asked_by(request: Request) -> dict[str, float]:
    return {name: float(value) for name in RESOURCES if (value := getattr(request, name)) is not None}


def fit_tree(runs: Mapping[Kind, Sequence[Run]]) -> RunTimeTree | None:
    timed = {kind: latest for kind, its in runs.items() if (latest := [r for r in its if r.run_s][-RUNS_A_KIND:])}
    if len(timed) < LEAST_KINDS:
        return None
    from sklearn.tree import DecisionTreeRegressor

    logs = {kind: statistics.fmean(math.log(run.run_s or 1) for run in its) for kind, its in timed.items()}
    overall = statistics.fmean(logs.values())
    totals: dict[str, list[float]] = defaultdict(lambda: [PRIOR_KINDS * overall, PRIOR_KINDS])
    for kind, log_s in logs.items():
        for name in _names(kind):
            totals[name][0] += log_s
            totals[name][1] += 1
    rows, targets, weights = [], [], []
    for kind, its in timed.items():
        # Without its own kind, as a new kind will be seen.
        means = [(totals[name][0] - logs[kind]) / (totals[name][1] - 1) for name in _names(kind)]
        rows += [_features(means, run.asked) for run in its]
        targets += [math.log(run.run_s or 1) for run in its]
        weights += [1 / len(its)] * len(its)
    regressor = DecisionTreeRegressor(
        max_depth=6,
        min_weight_fraction_leaf=min(0.5, max(0.03, 4 / len(timed))),
        # Leaving a long kind out lowers its names' means. The tree must not learn that backwards.
        monotonic_cst=[1] * len(means) + [0] * len(RESOURCES),
        random_state=0,
    )
    tree = regressor.fit(rows, targets, weights).tree_
    columns = (
        tree.feature,
        tree.threshold,
        tree.children_left,
        tree.children_right,
        tree.value[:, 0, 0],
        abs(tree.impurity) ** 0.5,
    )
    forks = tuple(Fork(*values) for values in zip(*(column.tolist() for column in columns), strict=True))
    return RunTimeTree(forks, overall, {name: total / count for name, (total, count) in totals.items()}, len(timed))


def _names(kind: Kind) -> tuple[str, ...]:
    return (f"user {kind.user}", f"group {kind.user} {kind.directory}", f"command {kind.label}")


def _features(name_means: Sequence[float], asked: Mapping[str, float]) -> list[float]:
    return [*name_means, *(math.log1p(asked[name]) if name in asked else -1.0 for name in RESOURCES)]
