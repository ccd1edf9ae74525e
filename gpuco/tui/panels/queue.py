"""The queue in the order that it will run. Only the visible rows are drawn.

The queue is in the order in which it will run. Its rows are limited, but the filter searches all waiting jobs. A
sweep's row has the gravest warning of its jobs. A job that ended as `done` with a NaN loss keeps `!NaN`, and a run that
was stopped early is `stopped`.
"""

from __future__ import annotations

import textwrap

from textual import events
from textual.message import Message

from gpuco.common.units import tally_text
from gpuco.display import figures, queue_row
from gpuco.protocol.replies.live import Row
from gpuco.protocol.troubles import OUT_OF_REACH
from gpuco.tui.panels.panel import Panel
from gpuco.tui.text import CLASS_LETTERS, CLASS_STYLES, STATE_STYLES, Line, fitted, heading, meter, restyled, styled

WIDE_QUEUE = 120
TOP_LINES = 2  # the heading and the column names
WARNING_MARK = "!"
TROUBLE_STYLES = {"stalled": "red", "not_finite": "red", "starved": "magenta"}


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

    def group_key_of(self, row: Row) -> str:
        """Return what names the row's group. Its key does so for any user, and its label only for its owner."""
        keys = {(each["user"], each["group"]): each["key"] for each in self.rows if not each["id"]}
        return keys.get((row["user"], row["group"]), row["group"] or "")

    def move(self, rows: int) -> None:
        if self.chosen:
            self._cursor = max(0, min(self._cursor + rows, len(self.rows) - 1))
            self._chosen_key = self.rows[self._cursor]["key"]
            self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        chosen = self.chosen
        bottom = _bottom_lines(chosen, width, most=max(1, min(3, height - TOP_LINES - 3))) if chosen else [[]]
        room = max(1, height - TOP_LINES - len(bottom))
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
        return [title, header, *lines, *gap, *bottom]

    def on_click(self, event: events.Click) -> None:
        position = self.first_row + event.y - TOP_LINES
        if TOP_LINES <= event.y < self.size.height - 1 and position < len(self.rows):
            self.move(position - self._cursor)
            if event.chain == 2:
                self.post_message(self.Opened())


def _bottom_lines(row: Row, width: int, most: int) -> list[Line]:
    """Give the row's reason, or its warnings. Their evidence may take more lines."""
    subject = row["id"] or row["group"]
    if not (troubles := row["troubles"]) or row["reason_code"] in OUT_OF_REACH:
        return [[styled(f"{subject}: {row['reason']}", "dim")]]
    ended = [row["reason"]] * (row["state"] == "failed" and bool(row["id"]))
    text = f"{subject}: {'; '.join([*ended, *(each['text'].rstrip('.') for each in troubles)])}"
    lines = textwrap.wrap(text, max(10, width), max_lines=most, placeholder="…")
    return [[styled(line, TROUBLE_STYLES[troubles[0]["code"]])] for line in lines]


def _state(row: Row) -> tuple[str, str]:
    """Return what to call the row's state, and its style. Its gravest warning takes the place of `running`."""
    word = queue_row.state_word(row)
    if code := queue_row.shown_trouble(row):
        return f"{WARNING_MARK}{word}", f"bold reverse {TROUBLE_STYLES[code]}"
    return word, STATE_STYLES.get(word, "none")


def _widths(rows: list[Row], width: int) -> dict[str, int]:
    def longest(key: str, minimum: int, maximum: int) -> int:
        return min(maximum, max(minimum, *(len(str(row.get(key) or "")) for row in rows)))

    is_wide = width >= WIDE_QUEUE
    widths = {
        "id": min(16, max(2, *(len(str(row["id"] or row["group"])) for row in rows))),
        "class": 7 if is_wide else 1,
        "name": min(width // (3 if any(row.get("member") for row in rows) else 4), longest("name", 10, 60) + 2),
        "user": longest("user", 4, 10) if len({row["user"] for row in rows}) > 1 else 0,
        "state": max(7, *(len(_state(row)[0]) for row in rows)),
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


def _cells(row: Row, now: float, width: int) -> dict[str, tuple[object, str]]:
    is_wide, share, class_style = width >= WIDE_QUEUE, row["progress"], CLASS_STYLES[row["class"]]
    fold = "  " if row.get("member") else "" if row["id"] else "▾ " if row["unfolded"] else "▸ "
    progress = ""
    if share is not None:
        progress = f"{meter(share, 10)} {share:4.0%}" if is_wide else f"{share:4.0%}"
    time_s = row["wait_s"] if row["state"] in ("queued", "held") else row["run_s"]
    return {
        "id": (row["id"] or row["group"], "none" if row["id"] else "bold"),
        "class": (row["class"] if is_wide else CLASS_LETTERS[row["class"]], class_style),
        "name": (fold + row["name"], class_style),
        "user": (row["user"], "none"),
        "state": _state(row),
        "gpu": (figures.cards(row["gpus"]) or "", "none"),
        "done": (progress, "none"),
        "time": ("" if time_s is None else figures.briefly(time_s), "none"),
        "start": (f"+{figures.briefly(row['start_at'] - now)}" if row["start_at"] else "", "none"),
        "end": (f"+{figures.briefly(row['end_at'] - now)}" if row["end_at"] else "", "none"),
        "reason": (queue_row.remark(row), "none"),
    }
