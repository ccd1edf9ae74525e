"""One job: its live log, its plots, its profile, its `why` and its curves."""

from __future__ import annotations

import asyncio
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static, Tab, Tabs

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.display.job import LIKELY_CAUSES
from gpuco.protocol import requests
from gpuco.protocol.rows import troubles_of
from gpuco.protocol.troubles import OUT_OF_REACH
from gpuco.tui.screens.help import Help
from gpuco.tui.screens.job_pages import PAGES

REFRESH_S, PLOTS_REFRESH_S = 0.5, 3.0
KEYS = (
    Binding("1", "", key_display="1 to 6 ← →", tooltip="switch pages"),
    Binding("up", "", key_display="↑ ↓", tooltip="scroll; at its end the log follows the job"),
    Binding("escape", "", key_display="Escape", tooltip="go back"),
)


class JobScreen(Screen[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", "Back"),
        Binding("right,tab", "turn(1)", "Next page", priority=True),
        Binding("left,shift+tab", "turn(-1)", "Previous", priority=True),
        Binding("question_mark", "help", "Help", key_display="?"),
        *(Binding(str(number), f"show('{page}')", page, show=False) for number, page in enumerate(PAGES, 1)),
    ]

    def __init__(self, home: Home, job_id: str, page: str) -> None:
        super().__init__()
        self._home, self._job_id, self._first_page = home, job_id, page

    def compose(self) -> ComposeResult:
        yield Static(id="title")
        tabs = (Tab(f"{number} {page.title()}", id=page) for number, page in enumerate(PAGES, 1))
        yield Tabs(*tabs, active=self._first_page)
        with VerticalScroll():
            yield Static(id="page")
        yield Footer(compact=True)

    def action_help(self) -> None:
        self.app.push_screen(Help(KEYS))

    def action_show(self, page: str) -> None:
        self.query_one(Tabs).active = page

    def action_turn(self, by: int) -> None:
        names = list(PAGES)
        self.action_show(names[(names.index(self.query_one(Tabs).active) + by) % len(names)])

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self.run_worker(self._keep_showing(event.tab.id or ""), exclusive=True)

    async def _keep_showing(self, page: str) -> None:
        shown, scroller = None, self.query_one(VerticalScroll)
        while True:
            latest = await asyncio.to_thread(self._fetch, page, (self.size.width, self.size.height - 4))
            if latest != shown:
                was_at_end = shown is None or scroller.scroll_y >= scroller.max_scroll_y
                self.query_one("#title", Static).update(latest[0])
                self.query_one("#page", Static).update(latest[1])
                if page == "log" and was_at_end:
                    scroller.scroll_end(animate=False)
                elif shown is None:
                    scroller.scroll_home(animate=False)
                shown = latest
            await asyncio.sleep(PLOTS_REFRESH_S if page in ("plots", "curves") else REFRESH_S)

    def _fetch(self, page: str, size: tuple[int, int]) -> tuple[Text, Text]:
        title = Text(f"Job {self._job_id}", "bold")
        try:
            job = call(self._home, requests.SHOW, 5.0, job=self._job_id)
            cause = LIKELY_CAUSES.get(job["likely_cause"] or "", "").format_map(job)
            state = f"failed: {cause or job['reason']}" if job["state"] == "failed" else job["state"]
            state = job["reason"] if job["reason_code"] in ("stopped_early", *OUT_OF_REACH) else state
            title.append(printable(f" ({job['name']}) {state}"))
            for trouble in troubles_of(job)[: job["state"] != "failed"]:
                title.append(printable(f" ! {trouble['text']}"), "red")
            return title, PAGES[page](self._home, job, size)
        except GpucoError as error:
            return title, Text(printable(str(error)))
