"""The rule of --stop-early on four recorded sweeps, whose runs go one after another, in the order that they were made.

It gets the values that each run logged, since one of the sweeps printed none, and no totals.
"""

from __future__ import annotations

import collections
import re
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.experiments.played import Played
from benchmarks.harness import Result
from gpuco.learn.early_stop import Course, judge
from gpuco.model.curve import Point
from gpuco.queue.early_stopping import MAX_PEERS

# By user: the metric, whether higher is better, and the number of sweeps, which their printed totals tell apart
SWEEPS = {"69a1a2": ("val/loss", False, 2), "d87f34": ("test_accuracy", True, 1), "d3e193": ("val_accuracy", True, 1)}

Run = dict[str, Any]


def results(played: list[Played]) -> Iterator[Result]:
    saved, lost = [], []
    for user, (name, maximizes, count) in SWEEPS.items():
        runs = [run for run, _ in played if run["user"] == user and run["exit_code"] == 0 and run["logged"].get(name)]
        for sweep in _by_total(runs)[:count] if count > 1 else [runs]:
            share_saved, share_lost = _play(sweep, name, maximizes)
            print(f"{user}, {len(sweep)} runs by {name}: {share_saved:.0%} saved, best value {share_lost:.2%} worse")
            saved.append(100 * share_saved)
            lost.append(100 * share_lost)
    yield Result(
        "time saved by stopping early, %", statistics.fmean(saved), 35, f"mean of {len(saved)} sweeps", is_floor=True
    )
    yield Result("loss in the best value, %", max(lost), 1, f"worst of {len(lost)} sweeps")


def _by_total(runs: list[Run]) -> list[list[Run]]:
    sweeps = collections.defaultdict(list)
    for run in runs:
        total = re.search(r"\bstep:\d+/(\d+) val", "".join(text for _, text in run["output"]))
        sweeps[total and total[1]].append(run)
    return sorted(sweeps.values(), key=len, reverse=True)


def _play(runs: list[Run], name: str, maximizes: bool) -> tuple[float, float]:
    """Return the share of the time that was saved, and by what share the best run that was left is worse."""
    courses: list[Course] = []
    wholes, spent_s = [], 0.0
    for run in runs:
        points = [Point(t_s, step, None if isinstance(v, str) else v, None) for t_s, step, v in run["logged"][name]]
        wholes.append(course := Course(points, maximizes, has_finished=True))
        ran_s = run["run_s"]
        for count in range(1, len(points)):
            if judge(so_far := Course(points[:count], maximizes), courses[-MAX_PEERS:], maximizes):
                course, ran_s = so_far, points[count - 1].t_s
                break
        courses.append(course)
        spent_s += ran_s
    best, best_left = (min(each.bests[-1] for each in its if each.has_finished) for its in (wholes, courses))
    return 1 - spent_s / sum(run["run_s"] for run in runs), (best_left - best) / abs(best)
