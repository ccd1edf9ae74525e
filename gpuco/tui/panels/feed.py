"""The latest decisions, the newest last."""

from __future__ import annotations

from gpuco.common.units import offset_text
from gpuco.display import figures
from gpuco.display.story import WHY_LABELS, story_line
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import Line, heading, styled

ROWS_FOR_WHY_LINES = 6


class Feed(Panel):
    def move(self, rows: int) -> None:
        super().move(-rows)  # it counts from the end

    def draw(self, width: int, height: int) -> list[Line]:
        decisions, room = list(self.board.decisions), height - 1
        if room < ROWS_FOR_WHY_LINES:
            decisions = [decision for decision in decisions if decision["topic"] not in WHY_LABELS]
        self.first_row = min(self.first_row, max(0, len(decisions) - room))
        end = len(decisions) - self.first_row
        lines = [heading("Decisions", width, "that the policy would have made" if self.board.is_replay else "")]
        for decision in decisions[max(0, end - room) : end]:
            at = decision["at"]
            when = offset_text(at) if self.board.is_replay else figures.moment(at, "%H:%M:%S") or ""
            style = "dim" if decision["topic"] in WHY_LABELS else "red" if decision["state"] == "failed" else "none"
            lines.append([styled(story_line(decision, when, with_subject=True), style)])
        return lines
