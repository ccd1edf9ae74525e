"""Sums up what the queues have told of one user's jobs. The result is the JSON of `gpuco status`."""

from __future__ import annotations

import re
from collections import Counter

from gpuco.common.units import DAY_S
from gpuco.display import ranking, status_attention
from gpuco.display.outcome import SLOWED, outcome_of
from gpuco.display.run_settings import differing, settings_of
from gpuco.protocol.rows import shown_state, unpacked
from gpuco.protocol.troubles import OUT_OF_REACH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from gpuco.protocol.replies.runs import RunView, StatusPart, SweepView
    from gpuco.protocol.replies.status import BestRun, Failure, Finished, Running, Status, Sweep, Waiting, Waste

CAUSES_WITH_ONE_MEANING = ("out_of_memory", "out_of_memory_shared", "stalled_ended", "not_finite_ended", "time_limit")
METRICS_OF_A_RUN = 2


def summarise(replies: Iterable[StatusPart]) -> Status:
    """The period is that of the first part."""
    parts: list[StatusPart] = []
    runs: list[RunView] = []
    for part in replies:  # the agent builds the next meanwhile
        parts.append(part)
        runs += map(unpacked, part.get("runs", ()))
    period = parts[0]["period"]
    ended = [run for run in runs if run["ended_at"] is not None and run["ended_at"] >= period["since_at"]]
    running = [run for run in runs if run["state"] in ("running", "paused")]
    lately = min(period["since_at"], period["now"] - DAY_S)
    by_group: dict[str | None, list[RunView]] = {}
    for run in runs:
        by_group.setdefault(run["group"], []).append(run)
    # A group of one job is no sweep. The steps of a pipeline are such groups.
    views = [each for part in parts for each in part.get("sweeps", ()) if sum(each["counts"].values()) > 1]
    sweeps = [_sweep(view, by_group.get(view["group"], [])) for view in views]
    swept = {sweep["group"] for sweep in sweeps}
    return {
        "now": period["now"],
        "since_at": period["since_at"],
        "since": period["start"],
        "ended": dict(Counter(map(outcome_of, ended))),
        "attention": status_attention.gather(parts, [run for run in runs if (run["ended_at"] or lately) >= lately]),
        "failures": _failures([run for run in ended if run["state"] == "failed"]),
        "sweeps": sweeps[::-1],
        "finished": [
            _finished(run)
            for run in sorted(ended, key=lambda run: -(run["ended_at"] or 0.0))
            if run["group"] not in swept and run["state"] == "done" and not ranking.is_not_finite(run)
        ],
        "running": list(map(_running, running)),
        "heat": status_attention.lost_to_heat([*ended, *running]),
        "waiting": _waiting(parts, runs),
        "gpu_hours": sum(run["gpu_hours"] for run in (*ended, *running)),
        "wasted_gpu_hours": _waste([*ended, *running]),
    }


def _failures(runs: list[RunView]) -> list[Failure]:
    """Group the runs by their cause, the commonest first. Errors that differ only in their numbers are one cause."""
    alike: dict[tuple[str, str], list[RunView]] = {}
    for run in sorted(runs, key=lambda run: run["ended_at"] or 0.0):
        code, error = run["reason_code"] or "", run.get("error")
        if code in CAUSES_WITH_ONE_MEANING:
            key = code.removesuffix("_shared"), ""
        else:
            key = ("error", re.sub(r"0x[\da-f]+|\d[\d.]*", "0", error)) if error else (code, run["reason"] or "")
        alike.setdefault(key, []).append(run)
    return [
        {
            "cause": _cause(its[-1]),
            "reason_code": its[-1]["reason_code"],
            "count": len(its),
            "ids": [run["id"] for run in its],
            "name": its[-1]["name"],
            "command": f"gpuco show {its[-1]['id']}",
        }
        for its in sorted(alike.values(), key=len, reverse=True)
    ]


def _cause(run: RunView) -> str:
    is_ended_by_gpuco = run["reason_code"] in ("stalled_ended", "not_finite_ended", "time_limit")
    return (None if is_ended_by_gpuco else run.get("error")) or run["reason"] or "failed"


def _sweep(view: SweepView, runs: list[RunView]) -> Sweep:
    goal = ranking.default_goal(runs)
    sweep: Sweep = {
        "group": view["group"],
        "name": view["name"],
        "counts": {state: count for state, count in view["counts"].items() if count},
        "best": best_of(runs, goal) if goal else None,
        "expected_end_at": view["expected_end_at"],
        "command": f"gpuco results {view['group']}",
    }
    if slowed_ids := [run["id"] for run in runs if run.get(SLOWED)]:
        sweep["slowed_ids"] = slowed_ids
    return sweep


def best_of(runs: list[RunView], goal: ranking.Goal) -> BestRun | None:
    if not (best := ranking.best_run(runs, goal)):
        return None
    settings = settings_of(runs)
    own = next(its for its, run in zip(settings, runs, strict=True) if run is best)
    return {
        "id": best["id"],
        "state": best["state"],
        "metric": goal.metric,
        "direction": goal.direction,
        "value": best["metrics"][goal.metric],
        "parameters": {name: own[name] for name in (differing(settings) if runs[1:] else own) if name in own},
    }


def _main_metrics(run: RunView) -> dict[str, float | None]:
    return {name: run["metrics"][name] for name in ranking.main_metrics([run], most=METRICS_OF_A_RUN)}


def _finished(run: RunView) -> Finished:
    return {"id": run["id"], "name": run["name"], "ended_at": run["ended_at"], "metrics": _main_metrics(run)}


def _running(run: RunView) -> Running:
    return {
        "id": run["id"],
        "name": run["name"],
        "group": run["group"],
        "state": run["state"],
        "is_suspended": shown_state(run) == "suspended",
        "progress": run.get("progress"),
        "expected_end_at": run.get("expected_end_at"),
        "metrics": _main_metrics(run),
        "warnings": [warning["code"] for warning in run["warnings"]],
        "out_of_reach": run["reason_code"] in OUT_OF_REACH,
    }


def _waiting(parts: Sequence[StatusPart], runs: list[RunView]) -> Waiting:
    queued = [each for part in parts for each in part.get("queued", ())]
    queued += [  # a cluster's jobs that wait their turn on a node
        {"count": 1, "id": run["id"], "reason": run["reason"] or "", "expected_start_at": None}
        for run in runs
        if run["state"] == "queued"
    ]
    first = min(queued, key=lambda each: each["expected_start_at"] or float("inf"), default=None)
    return {
        "queued": sum(each["count"] for each in queued),
        "held": sum(len(held["ids"]) for part in parts for held in part.get("held", ())),
        "next": first
        and {"id": first["id"], "reason": first["reason"], "expected_start_at": first["expected_start_at"]},
    }


def _waste(runs: list[RunView]) -> Waste:
    """Count each hour once: as stalled, or else as NaN, or else as part of a job that failed."""
    stalled = not_finite = failed = 0.0
    for run in runs:
        left, wasted = run["gpu_hours"], run["wasted_gpu_hours"]
        left -= (its_stalled := min(left, wasted.get("stalled", 0.0)))
        left -= (its_not_finite := min(left, wasted.get("not_finite", 0.0)))
        stalled, not_finite = stalled + its_stalled, not_finite + its_not_finite
        failed += left if run["state"] == "failed" else 0.0
    return {"total": stalled + not_finite + failed, "stalled": stalled, "not_finite": not_finite, "failed": failed}
