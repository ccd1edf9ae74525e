"""The processes on each card: those of jobs, and those outside the queue."""

from __future__ import annotations

from gpuco.display import figures
from gpuco.protocol.replies.cards import CardIndex, CardProcess
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import NO_SENSOR, Line, styled

HEADERS = ("GPU", "JOB", "PID", "USER", "MEMORY", "COMMAND")


class Processes(Panel):
    @property
    def rows(self) -> list[tuple[CardIndex, CardProcess]]:
        return [(card["index"], process) for card in self.board.cards for process in card.get("processes", ())]

    def is_stale(self) -> bool:
        return not self.board.cards_are_live

    def draw(self, width: int, height: int) -> list[Line]:
        rows = [_cells(index, process) for index, process in self.rows]
        self.first_row = min(self.first_row, max(0, len(rows) - height + 1))
        shown = [HEADERS, *rows[self.first_row :][: height - 1]]
        widths = [max(map(len, column)) + 1 for column in zip(*shown, strict=True)]
        lines = [
            [styled(cell, "bold" if row is HEADERS else "none", room) for cell, room in zip(row, widths, strict=True)]
            for row in shown
        ]
        if len(rows) >= height:
            lines[0][-1] = styled(f"COMMAND ({height - 1} of {len(rows)}; 5 shows all)", "bold")
        return lines if rows else [[styled("No process is on a card.", "dim")]]


def _cells(index: CardIndex, process: CardProcess) -> tuple[str, ...]:
    memory, command = figures.memory(process["used_mib"]) or NO_SENSOR, process["command"] or process["name"] or "?"
    return str(index), str(process["job"] or "-"), str(process["pid"]), process["user"] or "?", memory, command
