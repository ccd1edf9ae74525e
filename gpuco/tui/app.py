"""The app: it runs a source of frames in a thread, and hands them to the dashboard."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.message import Message

from gpuco.protocol.replies.live import Frame
from gpuco.tui.board import Board
from gpuco.tui.keyboard import Keyboard
from gpuco.tui.screens.dashboard import Dashboard
from gpuco.tui.sources.live import LiveSource

if TYPE_CHECKING:
    from gpuco.tui.sources.replay import ReplaySource


class Top(App[None]):
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "gpuco top"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    @dataclass
    class FrameReceived(Message):
        frame: Frame
        view: object  # the filter and the unfolded groups that it was made for

    def __init__(self, source: LiveSource | ReplaySource) -> None:
        super().__init__(ansi_color=True)  # or NO_COLOR would turn the terminal's own colours black
        board = Board(source.interval_s) if isinstance(source, LiveSource) else Board(is_replay=True)
        self.source, self.dashboard = source, Dashboard(source, board)
        self.keyboard = Keyboard(self, self.dashboard.must_wait)
        self.theme = "ansi-dark"  # keeps the terminal's foreground and background, whether light or dark
        self.animation_level = "none"

    def get_default_screen(self) -> Dashboard:
        return self.dashboard

    def on_mount(self) -> None:
        # Not a Textual worker: the app waits for those when it exits, and a call to NVML can hang.
        threading.Thread(target=self._run_source, daemon=True).start()

    def on_unmount(self) -> None:
        self.keyboard.close()
        self.source.stop()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            quits = isinstance(event, events.Key) and event.key == "ctrl+c"
            if not quits and self.keyboard.holds_back(event):
                return
        await super().on_event(event)

    def on_top_frame_received(self, message: FrameReceived) -> None:
        self.dashboard.apply_frame(message.frame, message.view)

    def _run_source(self) -> None:
        def deliver(frame: Frame) -> None:
            view = self.source.delivered_view if isinstance(self.source, LiveSource) else None
            self.post_message(self.FrameReceived(frame, view))

        try:
            self.source.run(deliver)
        except Exception as error:
            self.call_from_thread(self.exit, return_code=1, message=f"gpuco: top failed ({error!r}). This is a bug.")
