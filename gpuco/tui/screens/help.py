"""The keys, and what the marks mean."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from gpuco.tui.panels.card_lines import THROTTLED_MARK
from gpuco.tui.panels.timeline import PAST, PLANNED, SHARED
from gpuco.tui.text import CLASS_LETTERS, CLASS_STYLES

MARKS = (
    f"{THROTTLED_MARK} throttled by heat   71/83°C now/throttle point   n/a no sensor",
    f"{PAST * 2} ran   {PLANNED * 2} planned   {SHARED * 2} shared",
    "!stalled  !NaN  !starved: a warning; the bottom line has its evidence",
    "Mouse: double-click a row to open it; click a card to drain it",
)


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark", "dismiss", "Back")]

    def __init__(self, bindings: Iterable[Binding]) -> None:
        super().__init__()
        self._keys = [(each.key_display or each.key, each.tooltip) for each in bindings if each.tooltip]

    def compose(self) -> ComposeResult:
        text = Text()
        for key, meaning in self._keys:
            text.append(f"{key:>12}  ", "bold").append(f"{meaning}\n")
        text.append("\n")
        for job_class, letter in CLASS_LETTERS.items():
            text.append(f"{letter} {job_class}   ", CLASS_STYLES[job_class])
        with VerticalScroll(classes="dialog"):
            yield Static(text.append("\n" + "\n".join(MARKS)))

    def on_click(self) -> None:
        self.dismiss()
