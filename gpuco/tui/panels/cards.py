"""The cards panel. It shows tiles if they fit, otherwise one row per card, in several columns if needed."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass

from textual import events
from textual.message import Message

from gpuco.protocol.replies.cards import CardView
from gpuco.tui.panels import card_lines
from gpuco.tui.panels.card_lines import TILE_HEIGHT, WIDE_ROW
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import Line, fitted, styled

MIN_TILE_WIDTH, MIN_ROW_WIDTH, GAP = 38, 38, 2
NOTICE_ROWS = 3  # where there are no cards to show


@dataclass(frozen=True)
class Grid:
    columns: int
    as_tiles: bool
    height: int


def grid_for(count: int, width: int, max_height: int, force_tiles: bool = False) -> Grid:
    if not count:
        return Grid(1, False, NOTICE_ROWS)
    tile_rows = math.ceil(count / max(1, (width + GAP) // (MIN_TILE_WIDTH + GAP)))
    if force_tiles or tile_rows * TILE_HEIGHT <= max_height:
        return Grid(math.ceil(count / tile_rows), True, tile_rows * TILE_HEIGHT)
    max_columns = max(1, (width + GAP) // (MIN_ROW_WIDTH + GAP))
    columns = max(1, min(max_columns, math.ceil(count / max(1, max_height - 1))))
    columns = max(columns, 2) if width >= 2 * WIDE_ROW + GAP and count > 8 else columns
    return Grid(columns, False, 1 + math.ceil(count / columns))


class Cards(Panel):
    @dataclass
    class Clicked(Message):
        card: CardView

    grid = Grid(1, False, 1)

    def is_stale(self) -> bool:
        return bool(self.board.cards) and not self.board.cards_are_live

    def draw(self, width: int, height: int) -> list[Line]:
        board, grid = self.board, self.grid
        if not board.cards:
            return [[styled(line)] for line in textwrap.wrap(board.notice, width)]
        cell_width = (width + GAP) // grid.columns - GAP
        self.first_row = min(self.first_row, max(0, math.ceil((grid.height - height) / self._row_height)))
        shown = board.cards[self.first_row * grid.columns :][: math.ceil(height / self._row_height) * grid.columns]
        if grid.as_tiles:
            cells = [card_lines.tile(c, board.history.get(c["uuid"], {}), board.now, cell_width) for c in shown]
        else:
            label = max([3, *(len(str(card["index"])) for card in board.cards)])
            cells = [[card_lines.row_header(cell_width, label)]] * grid.columns if shown else []
            cells += [
                [card_lines.row(c, board.history.get(c["uuid"], {}), board.now, cell_width, label)] for c in shown
            ]
        return [
            [segment for part in parts for segment in (*fitted(part, cell_width), styled(" " * GAP))][:-1]
            for first in range(0, len(cells), grid.columns)
            for parts in zip(*cells[first : first + grid.columns], strict=True)
        ]

    def on_click(self, event: events.Click) -> None:
        row = event.y // self._row_height - (0 if self.grid.as_tiles else 1)  # rows have a header
        position = (row + self.first_row) * self.grid.columns + event.x * self.grid.columns // self.size.width
        if row >= 0 and position < len(self.board.cards):
            self.post_message(self.Clicked(self.board.cards[position]))

    @property
    def _row_height(self) -> int:
        return TILE_HEIGHT if self.grid.as_tiles else 1
