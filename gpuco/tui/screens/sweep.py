"""One metric of all the runs of a sweep, live."""

from __future__ import annotations

import asyncio
import time
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer, Static

from gpuco.client.connection import stream
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.display import curve_layout, ranking
from gpuco.protocol import requests
from gpuco.protocol.replies.runs import RunView
from gpuco.protocol.rows import unpacked
from gpuco.tui.screens.curve_pages import NO_METRIC, PRIVATE, sweep_curves
from gpuco.tui.screens.help import Help

REFRESH_S = 2.0
SHARE_OF_TIME = 0.05  # that a long sweep may take of the agent's
KEYS = (
    Binding("m", "", key_display="m ← →", tooltip="draw another metric"),
    Binding("escape", "", key_display="Escape", tooltip="go back"),
)


class SweepScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", "Back"),
        Binding("m,right", "turn(1)", "Next metric"),
        Binding("left", "turn(-1)", "Previous"),
        Binding("question_mark", "help", "Help", key_display="?"),
    ]

    def __init__(self, home: Home, group: str, label: str) -> None:
        super().__init__()
        self._home, self._group, self._label = home, group, label
        self._runs: list[RunView] = []
        self._metrics: list[str] = []
        self._chosen: str | None = None  # until the user chooses, it is the one that the sweep is judged by

    def compose(self) -> ComposeResult:
        yield Static(Text(printable(f"Sweep {self._label}"), "bold"), id="title")
        yield Static(id="page")
        yield Footer(compact=True)

    def on_resize(self) -> None:
        self.run_worker(self._keep_showing(), exclusive=True)

    def action_help(self) -> None:
        self.app.push_screen(Help(KEYS))

    def action_turn(self, by: int) -> None:
        if metrics := self._metrics:
            at = metrics.index(self._chosen) if self._chosen in metrics else 0
            self._chosen = metrics[(at + by) % len(metrics)]
            self.run_worker(self._keep_showing(), exclusive=True)

    async def _keep_showing(self) -> None:
        shown, lists_runs = None, not self._runs  # a key need not wait for a long list
        while True:
            began_at = time.monotonic()
            latest = await asyncio.to_thread(self._fetch, lists_runs, (self.size.width, self.size.height - 2))
            if latest != shown:
                self.query_one("#title", Static).update(latest[0])
                self.query_one("#page", Static).update(latest[1])
            shown, lists_runs = latest, True
            await asyncio.sleep(max(REFRESH_S, (time.monotonic() - began_at) / SHARE_OF_TIME))

    def _fetch(self, lists_runs: bool, size: tuple[int, int]) -> tuple[Text, Text]:
        title = Text(printable(f"Sweep {self._label}"), "bold")
        try:
            if lists_runs:
                runs = list(map(unpacked, stream(self._home, requests.RUNS, jobs=[self._group])))
                self._runs, self._metrics = runs, ranking.main_metrics(runs, ranking.default_goal(runs), most=1000)
            runs, metrics = self._runs, self._metrics
            if not metrics:
                is_private = runs and not runs[0]["command"]
                return title, Text(PRIVATE if is_private else f"No run has printed a metric. {NO_METRIC}")
            metric = self._chosen if self._chosen in metrics else metrics[0]
            goal = curve_layout.goal_for(runs, metric)
            better = f", {'lower' if goal.direction == 'min' else 'higher'} is better" if goal else ""
            title.append(printable(f": {metric}")).append(
                f"{better} (metric {metrics.index(metric) + 1} of {len(metrics)})", "not bold"
            )
            return title, sweep_curves(self._home, runs, metric, size)
        except GpucoError as error:
            return title, Text(printable(str(error)))
