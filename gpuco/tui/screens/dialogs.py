"""The small screens that ask one thing."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from gpuco.common.text import printable


class Choice(ModalScreen[int | None]):
    """A dialog with a list of options. Its result is the index of the chosen one."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss", "Back")]

    def __init__(self, question: str, options: list[str], highlighted: int = 0) -> None:
        super().__init__()
        self._question, self._options, self._highlighted = question, options, highlighted

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(Text(printable(self._question), "bold"))
            yield OptionList(*(Text(printable(option)) for option in self._options), compact=True)

    def on_mount(self) -> None:
        self.query_one(OptionList).highlighted = self._highlighted

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class Confirmation(Choice):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(1)", "Yes"), Binding("n", "dismiss(0)", "No")]

    def __init__(self, question: str) -> None:
        super().__init__(question, ["n  No", "y  Yes"])
