"""Lines of styled text. Nothing here is parsed as markup, and every string is made printable."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from gpuco.common.text import printable

Line = list[Segment]

NO_SENSOR = "n/a"
BLOCKS = " ▁▂▃▄▅▆▇█"
# The terminal's own colours, which its theme keeps legible. Yellow is avoided: it is illegible on white.
CLASS_STYLES = {"compute": "red", "memory": "magenta", "light": "green", "unknown": "none"}
CLASS_LETTERS = {"compute": "C", "memory": "M", "light": "L", "unknown": "?"}
STATE_STYLES = {"running": "cyan", "paused": "italic", "held": "italic", "done": "green", "failed": "bold red"}
STATE_STYLES |= {"cancelled": "dim", "stopped": "green", "cooling": "blue", "drained": "italic", "lost": "bold red"}
STATE_STYLES |= {"unreachable": "bold red", "suspended": "italic"}

style_of = functools.cache(Style.parse)


def styled(text: object, style: str = "none", width: int | None = None, right: bool = False) -> Segment:
    """Return a styled segment. If a width is given, the text is padded to it, or cut with an ellipsis."""
    shown = printable(str(text))
    if width is not None:
        spare = width - cell_len(shown)
        if spare < 0:
            shown = set_cell_size(shown, width - 1) + "…" if width > 0 else ""
        else:
            shown = " " * spare + shown if right else shown + " " * spare
    return Segment(shown, style_of(style))


def fitted(line: Line, width: int) -> Line:
    if Segment.get_line_length(line) > width > 0:
        return [*Segment.adjust_line_length(line, width - 1), styled("…")]
    return Segment.adjust_line_length(line, max(0, width), style_of("none"))


def restyled(line: Iterable[Segment], style: str) -> Line:
    return [styled(segment.text, style) for segment in line]


def heading(title: str, width: int, note: str = "") -> Line:
    start = [styled(f"{title} ", "bold"), styled(f"{note} " if note else "")]
    return [*start, styled("─" * (width - Segment.get_line_length(start)), "dim")]


def reading(value: float | None, unit: str = "") -> str:
    return NO_SENSOR if value is None else f"{value:.0f}{unit}"


def chart(values: Sequence[float | None], low: float, high: float, width: int, height: int = 1) -> list[str]:
    """Return the rows of a bar chart of the latest values, top row first. A missing value is a blank column."""
    steps, span = 8 * height - 1, max(high - low, 1e-9)
    levels = [
        0 if value is None else max(1, min(steps, round((value - low) / span * steps)))
        for value in (values[-width:] if width > 0 else ())
    ]
    return [
        "".join([BLOCKS[max(0, min(8, level - 8 * row))] for level in levels]).rjust(width)
        for row in reversed(range(height))
    ]


def meter(share: float, width: int) -> str:
    filled = round(max(0.0, min(1.0, share)) * width)
    return "━" * filled + "·" * (width - filled)
