"""The queue in the order that it will run. Only the visible rows are drawn."""

from __future__ import annotations

from textual import events
from textual.message import Message

from gpuco.common.units import tally_text
from gpuco.display import figures
from gpuco.protocol.replies.live import Row
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import CLASS_LETTERS, CLASS_STYLES, STATE_STYLES, Line, fitted, heading, meter, restyled, styled

WIDE_QUEUE = 120
TOP_LINES = 2  # the heading and the column names
FIXED_LINES = TOP_LINES + 1  # and the chosen row's reason, at the bottom


class Queue(Panel):
    class Opened(Message):
        pass

    filter_text = ""
    _cursor, _chosen_key = 0, None

    @property
    def rows(self) -> list[Row]:
        return self.board.queue["rows"] if self.board.queue else []

    @property
    def chosen(self) -> Row | None:
        """The row under the cursor. Once the user has moved the cursor, it follows its job as the order changes."""
        rows = self.rows
        found = (at for at, row in enumerate(rows) if row["key"] == self._chosen_key)
        self._cursor = max(0, min(next(found, self._cursor), len(rows) - 1))
        return rows[self._cursor] if rows else None

    def move(self, rows: int) -> None:
        if self.chosen:
            self._cursor = max(0, min(self._cursor + rows, len(self.rows) - 1))
            self._chosen_key = self.rows[self._cursor]["key"]
            self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        chosen, room = self.chosen, max(1, height - FIXED_LINES)
        self.first_row = max(0, min(self.first_row, self._cursor, len(self.rows) - room), self._cursor - room + 1)
        shown = self.rows[self.first_row : self.first_row + room]
        note = tally_text(self.board.queue["counts"]) if self.board.queue else ""
        if self.filter_text:
            note += f"  matching '{self.filter_text}'"
        if len(self.rows) > room:
            note += f"  row {self._cursor + 1} of {len(self.rows)}"
        title = heading("Queue", width, note.strip())
        if not chosen:
            empty = "Nothing matches. Escape clears the filter." if self.filter_text else ""
            return [title, [styled(empty or "No jobs. Try: gpuco submit -- python train.py", "dim")]]
        widths = _widths(self.rows, width)
        lines = [_line(_cells(row, self.board.now, width), widths) for row in shown]
        line = lines[at := self._cursor - self.first_row]
        lines[at] = restyled(fitted([styled(">"), *line[1:]], width), "reverse")
        header = _line({name: (name.upper(), "bold") for name in widths} | {"class": ("", "none")}, widths)
        gap: list[Line] = [[]] * (room - len(lines))
        return [title, header, *lines, *gap, [styled(f"{chosen['id'] or chosen['group']}: {chosen['reason']}", "dim")]]

    def on_click(self, event: events.Click) -> None:
        position = self.first_row + event.y - TOP_LINES
        if TOP_LINES <= event.y < self.size.height - 1 and position < len(self.rows):
            self.move(position - self._cursor)
            if event.chain == 2:
                self.post_message(self.Opened())


def _widths(rows: list[Row], width: int) -> dict[str, int]:
    def longest(key: str, minimum: int, maximum: int) -> int:
        return min(maximum, max(minimum, *(len(str(row.get(key) or "")) for row in rows)))

    is_wide = width >= WIDE_QUEUE
    widths = {
        "id": min(16, max(2, *(len(str(row["id"] or row["group"])) for row in rows))),
        "class": 7 if is_wide else 1,
        "name": min(width // (3 if any(row.get("member") for row in rows) else 4), longest("name", 10, 60) + 2),
        "user": longest("user", 4, 10) if len({row["user"] for row in rows}) > 1 else 0,
        "state": longest("state", 7, 9),
        "gpu": min(11, max(3, *(len(figures.cards(row["gpus"]) or "") for row in rows))),
        "done": 15 if is_wide else 4,
        "time": 4 if is_wide else 0,
        "start": 5,
        "end": 5,
    }
    widths = {name: columns for name, columns in widths.items() if columns}
    return widths | {"reason": max(0, width - sum(widths.values()) - len(widths) - 1)}


def _line(cells: dict[str, tuple[object, str]], widths: dict[str, int]) -> Line:
    return [part for name, columns in widths.items() for part in (styled(" "), styled(*cells[name], columns))]


def _results_first(metrics: dict[str, float | None]) -> dict[str, float | None]:
    return dict(sorted(metrics.items(), key=lambda item: not item[0].startswith(("val", "eval", "test"))))


def _cells(row: Row, now: float, width: int) -> dict[str, tuple[object, str]]:
    is_wide, share, class_style = width >= WIDE_QUEUE, row["progress"], CLASS_STYLES[row["class"]]
    fold = "  " if row.get("member") else "" if row["id"] else "▾ " if row["unfolded"] else "▸ "
    progress = ""
    if share is not None:
        progress = f"{meter(share, 10)} {share:4.0%}" if is_wide else f"{share:4.0%}"
    metrics = figures.metrics(_results_first(row["metrics"]))
    time_s = row["wait_s"] if row["state"] in ("queued", "held") else row["run_s"]
    return {
        "id": (row["id"] or row["group"], "none" if row["id"] else "bold"),
        "class": (row["class"] if is_wide else CLASS_LETTERS[row["class"]], class_style),
        "name": (fold + row["name"], class_style),
        "user": (row["user"], "none"),
        "state": (row["state"], STATE_STYLES.get(row["state"], "none")),
        "gpu": (figures.cards(row["gpus"]) or "", "none"),
        "done": (progress, "none"),
        "time": ("" if time_s is None else figures.briefly(time_s), "none"),
        "start": (f"+{figures.briefly(row['start_at'] - now)}" if row["start_at"] else "", "none"),
        "end": (f"+{figures.briefly(row['end_at'] - now)}" if row["end_at"] else "", "none"),
        "reason": (metrics if metrics and row["state"] in ("running", "done") else row["reason"], "none"),
    }
