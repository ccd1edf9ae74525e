"""Each sweep of a period: its best runs, and their curves."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from gpuco.cli.analysis.outcomes import reading
from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.units import tally_text
from gpuco.display import curve_layout, figures, ranking
from gpuco.display.outcome import SLOWED, marked, outcome_of, outcome_text
from gpuco.display.run_settings import differing, settings_of, settings_text
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.runs import RunView
from gpuco.protocol.replies.status import Leader
from gpuco.protocol.rows import unpacked
from gpuco.recordings.report.outcomes import Plot, Section
from gpuco.recordings.report.outcomes_json import SweepOutcome

MOST_SWEEPS, MOST_RUNS_DRAWN, LEADERS, METRICS_DRAWN = 6, 24, 5, 2
LONGEST_SETTINGS = 150


def sweeps_among(jobs: Sequence[JobView]) -> list[list[JobView]]:
    """Return the jobs of each group of which several ran, the costliest group first."""
    groups: dict[tuple[str, str], list[JobView]] = {}
    for job in jobs:
        if job["group"]:
            groups.setdefault((job["user"], job["group"]), []).append(job)
    return sorted((its for its in groups.values() if its[1:]), key=lambda its: -sum(job["gpu_hours"] for job in its))


def sections_of(home: Home, sweeps: Sequence[list[JobView]], user: str) -> tuple[list[Section], list[SweepOutcome]]:
    """Return the sections of the first sweeps, and the JSON of those."""
    found = [_sweep(home, members, user) for members in sweeps[:MOST_SWEEPS]]
    sections = [section for section, _ in found]
    if rest := [str(members[0]["group"]) for members in sweeps[MOST_SWEEPS:]]:
        listing = ", ".join(rest[:20]) + f" and {len(rest) - 20:,} more" * (len(rest) > 20)
        sections.append(Section("Smaller sweeps", [f"{listing}. `gpuco results GROUP` compares the runs of one."]))
    return sections, [facts for _, facts in found]


def _sweep(home: Home, members: list[JobView], user: str) -> tuple[Section, SweepOutcome]:
    group, owner = str(members[0]["group"]), members[0]["user"]
    runs, is_whole = _runs_of(home, members)
    counts = Counter(map(outcome_of, runs))
    text = [f"{len(runs):,} runs{'' if is_whole else ' in this period'}: {tally_text(counts)}."]
    goal = ranking.default_goal(runs)
    metrics = ranking.main_metrics(runs, goal, most=METRICS_DRAWN)
    drawn = curve_layout.runs_to_draw(runs, metrics[0], MOST_RUNS_DRAWN) if metrics else []
    settings = dict(zip((run["id"] for run in runs), settings_of(runs), strict=True))
    names = differing(settings.values())
    labels = {run["id"]: (settings_text(settings[run["id"]], names) or run["name"])[:LONGEST_SETTINGS] for run in drawn}
    best_json: Leader | None = None
    if goal and is_whole and (best := ranking.best_run(runs, goal)):
        value, own = best["metrics"][goal.metric], settings[best["id"]]
        title = "Best so far" if any(run["ended_at"] is None for run in runs) else "Best"
        claim = f"the {'lowest' if goal.direction == 'min' else 'highest'} last {goal.metric}, {figures.metric(value)}"
        text.append(f"{title}: job {best['id']} ({marked(labels[best['id']], best['state'])}), with {claim}.")
        best_json = {
            "id": best["id"],
            "metric": goal.metric,
            "direction": goal.direction,
            "value": value,
            "parameters": {name: own[name] for name in names if name in own},
        }
    if slowed := sum(SLOWED in run for run in runs):
        text.append(f"Sharing a card slowed {slowed:,} of them, which skews timings.")
    reference = group if owner == user or not is_whole else f"g{runs[0]['group_id']}"
    having = sum(metrics[0] in run["metrics"] for run in runs) if metrics else 0
    section = Section(
        f"Sweep {group} ({members[0]['name']}){f', of {owner}' * (owner != user)}",
        text,
        ("job", "settings", "state", *metrics),
        [
            (
                str(run["id"]),
                labels[run["id"]],
                outcome_text(run),
                *(figures.metric(run["metrics"][name]) if name in run["metrics"] else None for name in metrics),
            )
            for run in drawn[:LEADERS]
        ],
        long_columns=("settings",),
        plots=_plots(home, drawn, metrics),
        is_legend=True,
        left_out=f"These are the first {LEADERS}. `gpuco results {reference}` lists all." if having > LEADERS else None,
    )
    return section, {"group": group, "user": owner, "counts": dict(counts), "best": best_json}


def _runs_of(home: Home, members: list[JobView]) -> tuple[list[RunView], bool]:
    """Return all of the group's runs, since the best may be from before the period, and whether that succeeded."""
    with contextlib.suppress(GpucoError):
        for run in call(home, requests.RUNS, jobs=[str(members[-1]["id"])]):
            if group_id := run.get("group_id"):  # a group's name finds only the caller's own
                return list(map(unpacked, call(home, requests.RUNS, jobs=[f"g{group_id}"]))), True
    return list(map(reading.as_run, members)), False


def _plots(home: Home, drawn: Sequence[RunView], metrics: Sequence[str]) -> list[Plot]:
    curves = reading.curves_of(home, [run["id"] for run in drawn], metrics)
    by_metric = {name: [its.get(name, []) for its in curves] for name in metrics}
    return [plot for name, its in by_metric.items() for plot in reading.plots_of(name, name, its, drawn, LEADERS)]
