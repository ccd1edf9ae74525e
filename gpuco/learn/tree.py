"""Predicts the run time of a kind of job that has never run, with a regression tree fitted on the other kinds.

A user, directory or command is encoded as the mean log run time of the other kinds that share it. scikit-learn
is loaded only for fitting, and the fitted tree is plain numbers.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuco.learn.duration import Duration
from gpuco.model.job import Kind, Request
from gpuco.model.profile import Run

RESOURCES = ("gpus", "vram_mib", "cpus", "ram_mib", "time_limit_s")
MIN_KINDS = 8
REFIT_AT_GROWTH = 1.2  # in the number of kinds
RUNS_PER_KIND = 5
MIN_SPREAD = 0.5
PRIOR_KINDS = 0.5  # a name's mean is shrunk towards the overall mean, with the weight of this many kinds


@dataclass(frozen=True)
class TreeNode:
    """A node of the tree. It is a leaf if `left` is negative."""

    feature: int
    threshold: float
    left: int
    right: int
    log_s: float
    spread: float


@dataclass(frozen=True)
class RunTimeTree:
    forks: tuple[TreeNode, ...]
    mean_log_s: float
    by_name: dict[str, float]
    kinds: int

    def predict(self, kind: Kind, asked: Mapping[str, float]) -> Duration:
        features = _features([self.by_name.get(name, self.mean_log_s) for name in _names(kind)], asked)
        node = self.forks[0]
        while node.left >= 0:
            node = self.forks[node.left if features[node.feature] <= node.threshold else node.right]
        return Duration(math.exp(node.log_s), max(MIN_SPREAD, node.spread), "tree")

    def renamed(self, renames: Mapping[Kind, Kind]) -> RunTimeTree:
        """Give each new directory the mean of a former one, unless it has its own. The next fit joins them."""
        pairs = (pair for old, new in renames.items() for pair in zip(_names(old), _names(new), strict=True))
        inherited = {new: self.by_name[old] for old, new in pairs if old in self.by_name}
        return replace(self, by_name=inherited | self.by_name)


def requested_resources(request: Request) -> dict[str, float]:
    return {name: float(value) for name in RESOURCES if (value := getattr(request, name)) is not None}


def fit_tree(runs: Mapping[Kind, Sequence[Run]]) -> RunTimeTree | None:
    latest = {kind: [run for run in kind_runs if run.run_s][-RUNS_PER_KIND:] for kind, kind_runs in runs.items()}
    timed = {kind: kind_runs for kind, kind_runs in latest.items() if kind_runs}
    if len(timed) < MIN_KINDS:
        return None
    from sklearn.tree import DecisionTreeRegressor

    logs = {kind: statistics.fmean(math.log(run.run_s or 1) for run in kind_runs) for kind, kind_runs in timed.items()}
    overall = statistics.fmean(logs.values())
    totals: dict[str, list[float]] = defaultdict(lambda: [PRIOR_KINDS * overall, PRIOR_KINDS])
    for kind, log_s in logs.items():
        for name in _names(kind):
            totals[name][0] += log_s
            totals[name][1] += 1
    rows, targets, weights = [], [], []
    for kind, kind_runs in timed.items():
        # Leave out the kind itself, because a new kind will not be part of the means either.
        means = [(totals[name][0] - logs[kind]) / (totals[name][1] - 1) for name in _names(kind)]
        rows += [_features(means, run.asked) for run in kind_runs]
        targets += [math.log(run.run_s or 1) for run in kind_runs]
        weights += [1 / len(kind_runs)] * len(kind_runs)
    regressor = DecisionTreeRegressor(
        max_depth=6,
        min_weight_fraction_leaf=min(0.5, max(0.03, 4 / len(timed))),
        # Leaving out a long kind lowers its names' means. The tree must not learn that lower means longer.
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
    forks = tuple(TreeNode(*values) for values in zip(*(column.tolist() for column in columns), strict=True))
    return RunTimeTree(forks, overall, {name: total / count for name, (total, count) in totals.items()}, len(timed))


def _names(kind: Kind) -> tuple[str, ...]:
    return (f"user {kind.user}", f"group {kind.user} {kind.directory}", f"command {kind.label}")


def _features(name_means: Sequence[float], asked: Mapping[str, float]) -> list[float]:
    return [*name_means, *(math.log1p(asked[name]) if name in asked else -1.0 for name in RESOURCES)]
