"""The recent past and the plan, one lane per card."""

from __future__ import annotations

import itertools

from gpuco.display import figures
from gpuco.protocol.replies.live import Bar
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import CLASS_STYLES, Line, heading, styled

PAST, PLANNED, SHARED, NOW = "━", "┄", "═", "│"


class Timeline(Panel):
    def draw(self, width: int, height: int) -> list[Line]:
        lanes, cards, now = self.board.lanes, self.board.cards, self.board.now
        if not lanes:
            return [heading("Timeline", width), [styled("The timeline needs a running agent.", "dim")]]
        label_width = max([2, *(len(str(card["index"])) for card in cards)]) + 1
        columns, until = width - label_width, max(lanes["until"], now + 1)
        scale = columns / (until - lanes["since"])
        now_column = min(columns - 1, int((now - lanes["since"]) * scale))
        spans: dict[object, list[tuple[int, int, Bar]]] = {card["index"]: [] for card in cards}
        for bar in lanes["bars"]:
            first, end = (round((bar[key] - lanes["since"]) * scale) for key in ("start_at", "end_at"))
            for index in bar["gpus"] if end > 0 and first < columns else ():
                spans.get(index, []).append((max(0, first), min(columns, max(end, first + 1)), bar))
        self.first_row = min(self.first_row, max(0, len(cards) - height + 1))
        axis = [
            *heading("Timeline", label_width + now_column, f"-{figures.briefly(now - lanes['since'])}"),
            styled("now "),
        ]
        ahead = styled(f" +{figures.briefly(until - now)}")
        axis += [styled("─" * (width - sum(part.cell_length for part in (*axis, ahead))), "dim"), ahead]
        shown = list(spans.items())[self.first_row :][: height - 1]
        return [
            axis,
            *([styled(index, "bold", label_width), *_lane(bars, columns, now_column)] for index, bars in shown),
        ]


def _lane(spans: list[tuple[int, int, Bar]], columns: int, now_column: int) -> Line:
    cells, taken_until = [(" ", "none")] * columns, 0
    for first, end, bar in sorted(spans, key=lambda span: span[:2]):
        style, label = CLASS_STYLES[bar["class"]], str(bar["id"])
        for x in range(first, end):
            cells[x] = (SHARED if x < taken_until and end - first > 1 else PAST if x < now_column else PLANNED, style)
        start = ("╸", *label) if end - first > len(label) + 1 else ("╸",)
        cells[first : first + len(start)] = [(character, style) for character in start]
        taken_until = max(taken_until, end)
    if not cells[now_column][0].isalnum():
        cells[now_column] = (NOW, "bold")
    runs = itertools.groupby(cells, key=lambda cell: cell[1])
    return [styled("".join(character for character, _ in run), style) for style, run in runs]
