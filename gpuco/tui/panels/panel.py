"""The base of the live widgets. It repaints only the lines that changed, which is what keeps `top` cheap."""

from __future__ import annotations

from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gpuco.tui.board import Board
from gpuco.tui.text import Line, fitted, restyled


class Panel(Widget):
    ALLOW_SELECT = False

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.first_row = 0  # after scrolling
        self._lines: list[Line] = []

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def is_stale(self) -> bool:
        return self.board.stale_since is not None

    def redraw(self) -> None:
        width, height = self.size
        if not (self.display and width and height):
            return
        lines = self.draw(width, height)[:height]
        lines = [restyled(line, "dim") for line in lines] if self.is_stale() else lines
        before, self._lines = self._lines, lines
        changed = [y for y in range(max(len(before), len(lines))) if before[y : y + 1] != lines[y : y + 1]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        return Strip(fitted(self._lines[y] if y < len(self._lines) else [], self.size.width), self.size.width)

    def move(self, rows: int) -> None:
        self.first_row = max(0, self.first_row + rows)
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.move(1)

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self.move(-1)
