"""The curves of a job and of a sweep. Each page calls the agent, so they are made outside the app's event loop."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from rich.text import Text

from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.common.paths import Home
from gpuco.display import curve_layout, figures, ranking
from gpuco.display.outcome import STOPPED_EARLY, outcome_of, outcome_text
from gpuco.display.run_settings import differing, settings_of, settings_text
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.runs import RunView
from gpuco.tui.line_plot import NOT_FINITE_MARK, Series, plot
from gpuco.tui.text import Line, fitted, styled

NO_METRIC = "Print lines such as val_acc=0.91, or call gpuco.report."
PRIVATE = "Another user's metrics are private."
MIN_PLOT_WIDTH, MIN_PLOT_HEIGHT, MOST_ACROSS = 38, 8, 3
MOST_RUNS_DRAWN = 40
BEST_MARK = "★"
LEADER_STYLES = ("bold green", "cyan", "magenta", "blue", "bold")


def job_curves(home: Home, job: JobView, size: tuple[int, int]) -> Text:
    """Draw a plot for each metric, the most telling first."""
    curves = next((each["curves"] for each in call(home, requests.CURVES, jobs=[reference_to(job)])), {})
    if not (names := [name for name in ranking.main_metrics([job], most=len(job["metrics"])) if curves.get(name)]):
        if not job["command"]:
            return Text(PRIVATE)
        return Text("Its curves are not at hand." if job["metrics"] else f"It has printed no metric. {NO_METRIC}")
    across = max(1, min(MOST_ACROSS, size[0] // (MIN_PLOT_WIDTH + 2), (len(names) + 1) // 2))
    width, down = (size[0] - 2) // across, -(-len(names) // across)
    height = size[1] // max(1, min(down, size[1] // MIN_PLOT_HEIGHT))
    plots = []
    for name in names:
        (line,), by_step = curve_layout.lines_of([curves[name]])
        value, scale = job["metrics"][name], curve_layout.scale_for(name, [line])
        title = [styled(f"{name} ", "bold"), styled(figures.metric(value), "bold red" if value is None else "none")]
        lines = [title, *plot([Series(line, "cyan")], scale, by_step, width - 1, height - 1)]
        plots.append([fitted(each, width) for each in lines])
    rows = (zip(*plots[first : first + across], strict=True) for first in range(0, len(plots), across))
    return _text([part for line in side_by_side for part in line] for side_by_side in itertools.chain(*rows))


def sweep_curves(home: Home, runs: Sequence[RunView], metric: str, size: tuple[int, int]) -> Text:
    """Draw one metric of the runs on one scale, and list the leaders below it.

    BEST_MARK marks the end of the best run, by its last value, and numbers mark the next ones. A failed or NaN run is
    never the best. NOT_FINITE_MARK marks where a run went NaN or infinite. At most MOST_RUNS_DRAWN runs are drawn: the
    best, those that run, and an even spread of the others.
    """
    drawn, goal = curve_layout.runs_to_draw(runs, metric, MOST_RUNS_DRAWN), curve_layout.goal_for(runs, metric)
    references = [str(run["id"]).rpartition(":")[2] for run in drawn]
    replies = call(home, requests.CURVES, jobs=references, names=[metric])
    lines, by_step = curve_layout.lines_of(each["curves"].get(metric, ()) for each in replies)
    has_best = bool(goal and ranking.best_run(drawn[:1], goal))
    styles = LEADER_STYLES[: max(1, min(len(drawn), (size[1] - MIN_PLOT_HEIGHT) // 2))]
    marks = [BEST_MARK if has_best and not at else str(at + 1) for at in range(len(styles))]
    series = [
        Series(line, *((styles[at], marks[at]) if at < len(styles) else ("dim",))) for at, line in enumerate(lines)
    ]
    scale = curve_layout.scale_for(metric, lines, drawn)
    legend = [*_legend(drawn, metric, marks), _what_else(runs, drawn, metric, len(marks))]
    page = [*plot(series, scale, by_step, size[0] - 1, size[1] - len(legend)), *legend]
    return _text(fitted(line, size[0]) for line in page)


def _legend(drawn: Sequence[RunView], metric: str, marks: Sequence[str]) -> Iterable[Line]:
    settings, leaders = settings_of(drawn), drawn[: len(marks)]
    names = differing(settings) if drawn[1:] else list(settings[0])
    cells = [(str(run["id"]), figures.metric(run["metrics"][metric]), outcome_text(run)) for run in leaders]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    for run, its, own, mark, style in zip(leaders, cells, settings, marks, LEADER_STYLES, strict=False):
        yield [
            styled(f"{mark} job {its[0]:{widths[0]}}{its[1]:{widths[1]}}", style),
            styled(f"{its[2]:{widths[2]}}{settings_text(own, names) or run['name']}"),
        ]


def _what_else(runs: Sequence[RunView], drawn: Sequence[RunView], metric: str, listed: int) -> Line:
    having = [run for run in runs if metric in run["metrics"]]
    not_finite = sum(map(ranking.is_not_finite, having))
    stopped = sum(outcome_of(run) == STOPPED_EARLY for run in having)
    notes = (
        len(having) > len(drawn) and f"{len(drawn)} of {len(having):,} runs are drawn",
        len(having) == len(drawn) > listed and f"{len(drawn) - listed} more are dim",
        stopped and f"{stopped:,} stopped early",
        not_finite and f"{not_finite:,} went NaN ({NOT_FINITE_MARK})",
        len(runs) > len(having) and f"{len(runs) - len(having):,} without it",
    )
    return [styled("; ".join(note for note in notes if note), "dim")]


def _text(lines: Iterable[Line]) -> Text:
    page = Text(no_wrap=True)
    for number, line in enumerate(lines):
        page.append("\n" * bool(number))
        for segment in line:
            page.append(segment.text, segment.style)
    return page
