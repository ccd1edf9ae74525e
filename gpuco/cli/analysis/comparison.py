"""Presents simulated policies side by side."""

from __future__ import annotations

import argparse
import dataclasses
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from gpuco.cli import output
from gpuco.cli.analysis.job_stories import print_stories, story_json
from gpuco.cli.analysis.simulate_json import Estimate, Simulation
from gpuco.cli.table import print_table
from gpuco.common.units import counted, duration_text
from gpuco.sim.driver import Measures
from gpuco.sim.scenario import Scenario
from gpuco.sim.stories import Story

COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "mean_completion_s": ("mean completion", duration_text),
    "tail_completion_s": ("95th percentile", duration_text),
    "mean_slowdown": ("slowdown", "{:.2f}".format),
    "longest_wait_s": ("longest wait", duration_text),
    "longest_delay_s": ("with suspensions", duration_text),
    "makespan_s": ("makespan", duration_text),
    "utilization": ("cards in use", "{:.0%}".format),
    "throttled_s": ("throttled", duration_text),
    "energy_wh": ("energy", "{:.0f} Wh".format),
    "peak_c": ("peak", "{:.0f} °C".format),
    "peak_w": ("peak power", "{:.0f} W".format),
}
BAR_WIDTH = 40


def present(
    results: dict[str, list[Measures]],
    stories: dict[str, list[Story]],
    scenario: Scenario,
    warnings: list[str],
    options: argparse.Namespace,
) -> None:
    names = [item.name for item in dataclasses.fields(Measures)]
    summary: dict[str, dict[str, Any]] = {
        policy: {name: _interval([getattr(run, name) for run in runs]) for name in names}
        for policy, runs in results.items()
    }
    seeds = len(next(iter(results.values())))
    left_out = (
        "runs that a full card ended, or that never ran" if scenario.is_recorded else "jobs that failed or never ran"
    )
    for policy, figures in summary.items():
        if figures["unfinished"]["mean"]:
            warnings.append(f"Under {policy}, the times leave out {left_out}: {figures['unfinished']['mean']:g}.")
    if options.png:
        from gpuco.recordings.report.drawing import format_of
        from gpuco.recordings.report.figure import draw_policies

        panels = {
            label: {p: figures[name] for p, figures in summary.items()}
            for name, (label, _) in COLUMNS.items()
            if name not in ("longest_delay_s", "peak_w")
        }
        panels = {label: figures for label, figures in panels.items() if all(figures.values())}
        output.write_file(options.png, draw_policies(panels, format_of(options.png)))
    if options.json:
        for policy, its_stories in stories.items():
            summary[policy]["jobs"] = [story_json(story) for story in its_stories]
        result: Simulation = {
            "simulated": True,
            "jobs": len(scenario.jobs),
            "gpus": len(scenario.cards),
            "seeds": seeds,
            "policies": summary,
            "warnings": warnings,
        }
        output.print_json(result)
        return
    for policy, its_stories in stories.items():
        print_stories(f"Simulated: each job under {policy}", its_stories)
    shown = [name for name in COLUMNS if all(figures[name] for figures in summary.values())]
    if all(figures["longest_delay_s"] == figures["longest_wait_s"] for figures in summary.values()):
        shown.remove("longest_delay_s")
    if "peak_w" in shown and not scenario.budget_w:
        shown.remove("peak_w")
    rows = [
        (policy, *(_cell(figures[name], COLUMNS[name][1]) for name in shown)) for policy, figures in summary.items()
    ]
    title = f"Simulated: {counted(len(scenario.jobs), 'job')} on {counted(len(scenario.cards), 'GPU')}"
    if seeds > 1:
        title += f"; means of {seeds} seeds, with 95% intervals"
    labels = [COLUMNS[name][0] for name in shown]
    print_table(("policy", *labels), rows, wrapping=labels, title=title)
    _print_bars({policy: figures["mean_completion_s"]["mean"] for policy, figures in summary.items()})
    if {"balanced", "efficient"} <= summary.keys() and scenario.has_physics:
        output.say("", _gain_text(summary["balanced"], summary["efficient"]))
    output.notes(warnings)


def _gain_text(balanced: dict[str, Any], efficient: dict[str, Any]) -> str:
    energy, time = (
        efficient[name]["mean"] / (balanced[name]["mean"] or 1.0) - 1 for name in ("energy_wh", "mean_completion_s")
    )
    before, after = (duration_text(each["throttled_s"]["mean"]) for each in (balanced, efficient))
    return (
        f"Against balanced, efficient would change energy by {energy:+.0%} and mean completion by {time:+.0%}, "
        f"with {after} throttled instead of {before}."
    )


def _interval(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return {"mean": known[0], "error": None} if known else None
    from scipy.stats import t

    return {
        "mean": statistics.fmean(known),
        "error": float(t.ppf(0.975, len(known) - 1)) * statistics.stdev(known) / len(known) ** 0.5,
    }


def _cell(figure: Estimate, text: Callable[[float], str]) -> str:
    return text(figure["mean"]) + (
        f" ±{figure['error'] / figure['mean']:.0%}" if figure["error"] is not None and figure["mean"] else ""
    )


def _print_bars(completions_s: dict[str, float]) -> None:
    reference, reference_s = next(iter(completions_s.items()))
    if reference_s:
        longest_s = max(completions_s.values())
        rows = [
            (name, f"{s / reference_s:.2f}", "█" * max(1, round(BAR_WIDTH * s / longest_s)))
            for name, s in completions_s.items()
        ]
        output.say("")
        print_table(("", "", ""), rows, title=f"Mean completion, as a ratio to {reference}")
