"""The main screen: it divides the space among the panels, and turns keys into requests."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer, Input

from gpuco.client.routing import place_of
from gpuco.protocol.replies.live import Frame
from gpuco.tui.board import Board
from gpuco.tui.panels.cards import Cards, grid_for
from gpuco.tui.panels.feed import Feed
from gpuco.tui.panels.panel import Panel
from gpuco.tui.panels.processes import Processes
from gpuco.tui.panels.queue import Queue
from gpuco.tui.panels.status import Status
from gpuco.tui.panels.timeline import Timeline
from gpuco.tui.screens.controls import Controls
from gpuco.tui.screens.help import Help
from gpuco.tui.sources.live import LiveSource

if TYPE_CHECKING:
    from gpuco.tui.sources.replay import ReplaySource

MIN_QUEUE_HEIGHT, MIN_FEED_HEIGHT, ALL_ROWS = 7, 3, 10_000
KEYS = [
    Binding("question_mark", "help", "Help", key_display="?"),
    Binding("q", "app.quit", "Quit", tooltip="quit; jobs keep running"),
    Binding("up,k", "move(-1)", show=False, key_display="↑ ↓ j k", tooltip="move; also PgUp, PgDn, Home and End"),
    Binding("down,j", "move(1)", show=False),
    Binding("pageup", "move(-10)", show=False),
    Binding("pagedown", "move(10)", show=False),
    Binding("home", f"move(-{ALL_ROWS})", show=False),
    Binding("end", f"move({ALL_ROWS})", show=False),
    Binding(
        "1",
        "view('all')",
        show=False,
        key_display="1 to 5",
        tooltip="see all, or only cards, timeline, decisions, processes",
    ),
    Binding("2", "view('cards')", show=False),
    Binding("3", "view('timeline')", show=False),
    Binding("4", "view('feed')", show=False),
    Binding("5", "view('processes')", show=False),
    Binding("enter", "open", show=False, key_display="Enter", tooltip="open a job, or unfold a sweep"),
    Binding("g", "curves", "Graph", tooltip="graph the metrics of the sweep, or of a job that is in none"),
    Binding("slash", "filter", "Find", key_display="/", tooltip="filter by id, name, state, user, group or parameter"),
    Binding("escape", "clear", show=False, key_display="Escape", tooltip="go back, or clear the filter"),
    Binding("c", "change('cancel')", "Cancel", tooltip="cancel the job or sweep, after confirmation"),
    Binding("h", "change('hold')", "Hold", tooltip="hold it"),
    Binding("u", "change('release')", "Release", tooltip="release it"),
    Binding("r", "change('retry')", "Retry", tooltip="retry what failed or was cancelled"),
    Binding("f", "change('front')", "Front", show=False, tooltip="move it ahead of your other jobs"),
    Binding("d", "drain", "Drain", tooltip="drain or resume a card, or the node"),
    Binding("p", "policy", "Policy", tooltip="switch the policy"),
    Binding("space", "playback(True, 1, 0)", "Pause", key_display="Space", tooltip="pause or continue"),
    Binding("plus,equals_sign", "playback(False, 2, 0)", "Faster", key_display="+", tooltip="play twice as fast"),
    Binding("minus", "playback(False, 0.5, 0)", "Slower", key_display="-", tooltip="play half as fast"),
    Binding("left", "playback(False, 1, -0.05)", "Back", key_display="←", tooltip="skip back 5%"),
    Binding("right", "playback(False, 1, 0.05)", "Ahead", key_display="→", tooltip="skip ahead 5%"),
]


class Dashboard(Screen[None]):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = list(KEYS)

    def __init__(self, source: LiveSource | ReplaySource, board: Board) -> None:
        super().__init__()
        self.source, self.board = source, board
        self.status, self.cards, self.queue = Status(board), Cards(board), Queue(board)
        self.processes, self.timeline, self.feed = Processes(board), Timeline(board), Feed(board)
        self._view, self._heights, self._unfolded = "all", dict[Panel, int](), set[str]()
        self._shown_view: object = None  # until the first frame
        self._filter = Input(placeholder="words to search for; Enter keeps them, Escape clears them", compact=True)

    def compose(self) -> ComposeResult:
        yield from (self.status, self.cards, self.processes, self.queue, self.timeline, self.feed, self._filter)
        yield Footer(compact=True)

    def must_wait(self, typed: events.Key | events.Paste) -> bool:
        """Whether an earlier key's request or dialog is still to come, or the rows that this one would act on."""
        if not self.is_active:
            return False
        if any(worker.node is self and not worker.is_finished for worker in self.workers):
            return True
        needs_rows = not self.focused and isinstance(self.source, LiveSource)
        quits = isinstance(typed, events.Key) and typed.key == "q"
        return needs_rows and not quits and self._shown_view != self._live.view

    def apply_frame(self, frame: Frame, view: object = None) -> None:
        was_connected, self._shown_view = self.board.is_connected, view
        self.board.apply_frame(frame)
        if was_connected != self.board.is_connected:
            self.refresh_bindings()
        if self.is_current:
            self.arrange_panels()

    def on_resize(self) -> None:
        self.arrange_panels()

    def on_screen_resume(self) -> None:
        self.arrange_panels()

    def arrange_panels(self) -> None:
        heights = self._panel_heights(self.size.height - (3 if self._filter.display else 2))
        if heights != self._heights:
            self._heights = heights
            for panel in (self.cards, self.processes, self.queue, self.timeline, self.feed):
                panel.display, panel.styles.height = panel in heights, heights.get(panel, 0)
        for shown in (self.status, *heights):
            shown.redraw()

    def _panel_heights(self, room: int) -> dict[Panel, int]:
        """Divide the height. The cards and the queue come first, then processes, the timeline and the feed."""
        board, count, only_panel = self.board, len(self.board.cards), self._only_panel
        max_cards_height = room * 11 // 20 if board.queue else room - (MIN_FEED_HEIGHT if board.is_replay else 0)
        self.cards.grid = grid_for(count, self.size.width, max_cards_height, force_tiles=only_panel is self.cards)
        if only_panel:
            return {only_panel: room}
        heights: dict[Panel, int] = {self.cards: min(self.cards.grid.height, max_cards_height)}
        room -= heights[self.cards]
        spare = min(room // 3, room - MIN_QUEUE_HEIGHT) if board.queue else room
        if self.processes.rows and spare >= 2:
            heights[self.processes] = min(spare, len(self.processes.rows) + 1)
            room -= heights[self.processes]
        if not board.queue:
            return heights | ({self.feed: room} if board.is_replay else {})
        if room - MIN_QUEUE_HEIGHT >= count + 1:
            heights[self.timeline], room = count + 1, room - count - 1
        if room - MIN_QUEUE_HEIGHT >= MIN_FEED_HEIGHT:
            heights[self.feed] = max(MIN_FEED_HEIGHT, min(room // 2, max(room // 4, room - len(self.queue.rows) - 4)))
        return heights | {self.queue: room - heights.get(self.feed, 0)}

    @property
    def _only_panel(self) -> Panel | None:
        return {"cards": self.cards, "timeline": self.timeline, "feed": self.feed, "processes": self.processes}.get(
            self._view
        )

    @property
    def _live(self) -> LiveSource:
        assert isinstance(self.source, LiveSource)
        return self.source

    @property
    def _controls(self) -> Controls:
        return Controls(self.app, self._live.home, self.board)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("drain", "policy"):  # these apply to one node
            return self.board.is_connected and not self._live.home.is_cluster
        if action == "filter":  # from any view, or the words that follow would be taken for commands
            return self.board.is_connected
        if action in ("open", "curves", "change"):
            return self.board.is_connected and not self._only_panel
        return action != "playback" or self.board.is_replay

    def action_help(self) -> None:
        self.app.push_screen(Help(key for key in KEYS if self.check_action(key.action.partition("(")[0], ())))

    def action_move(self, rows: int) -> None:
        (self._only_panel or (self.queue if self.board.queue else self.cards)).move(rows)

    def action_view(self, view: str) -> None:
        self._view = view
        self.arrange_panels()
        self.refresh_bindings()

    def action_open(self) -> None:
        from gpuco.tui.screens.job import JobScreen

        if (row := self.queue.chosen) and row["id"]:
            page = "why" if row["state"] in ("queued", "held") else "log"
            self.app.push_screen(JobScreen(*place_of(self._live.home, row["key"]), page))
        elif row:
            self.queue.move(0)
            self._unfolded ^= {row["key"]}
            self._live.set_view(unfolded=sorted(self._unfolded))

    def action_curves(self) -> None:
        from gpuco.tui.screens.job import JobScreen
        from gpuco.tui.screens.sweep import SweepScreen

        if (row := self.queue.chosen) and row["group"]:
            self.app.push_screen(SweepScreen(*place_of(self._live.home, self.queue.group_key_of(row)), row["group"]))
        elif row:
            self.app.push_screen(JobScreen(*place_of(self._live.home, row["key"]), "curves"))

    def action_filter(self, selects_text: bool = True) -> None:
        self._filter.display, self._filter.select_on_focus = True, selects_text
        self._filter.focus()
        self.action_view("all")

    def action_clear(self) -> None:
        self._filter.value, self._filter.display = "", False
        self.set_focus(None)
        self.action_view("all")

    def action_change(self, request: str) -> None:
        if row := self.queue.chosen:
            self.queue.move(0)  # the cursor stays with this job, wherever it goes
            self.run_worker(self._controls.change(request, row))

    def action_drain(self) -> None:
        self.run_worker(self._controls.drain(None))

    def action_policy(self) -> None:
        self.run_worker(self._controls.switch_policy())

    def action_playback(self, pause: bool, speed_factor: float, seek_share: float) -> None:
        if not isinstance(self.source, LiveSource):
            self.source.control_playback(pause, speed_factor, seek_share)

    def on_paste(self, event: events.Paste) -> None:
        """Pasted text is never taken for commands, but it can be a filter."""
        if event.text.startswith("/") and self.check_action("filter", ()):
            self._filter.value = event.text.splitlines()[0][1:]
            self._filter.cursor_position = len(self._filter.value)
            self.action_filter(selects_text=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.queue.filter_text = event.value
        self._live.set_view(text=event.value)

    def on_input_submitted(self) -> None:
        self._filter.display = False
        self.set_focus(None)
        self.arrange_panels()

    def on_queue_opened(self) -> None:
        if self.board.is_connected:
            self.action_open()

    def on_cards_clicked(self, event: Cards.Clicked) -> None:
        if self.check_action("drain", ()):
            self.run_worker(self._controls.drain(event.card))
