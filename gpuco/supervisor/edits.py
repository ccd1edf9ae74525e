"""Collects changes to a command's words or to a text, each at its place in the original."""

from __future__ import annotations

import shlex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class TextEdits:
    def __init__(self) -> None:
        self._edits: list[tuple[int, int, str]] = []

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def insert(self, offset: int, text: str) -> None:
        """Put the text there, after any that has been put there before."""
        self.replace(offset, offset, text)

    def applied_to(self, text: str) -> str:
        pieces, at = list[str](), 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += text[at:start], new
            at = end
        return "".join(pieces) + text[at:]


class CommandEdits:
    def __init__(self, argv: Sequence[str]) -> None:
        self._argv = argv
        self._within: dict[int, TextEdits] = {}  # by the index of the argument that they change
        self._before: dict[int, list[str]] = {}

    def of_argument(self, index: int) -> TextEdits:
        return self._within.setdefault(index, TextEdits())

    def insert_words(self, index: int, offset: int | None, words: Sequence[str]) -> None:
        """Put the words before an argument, or at an offset in its shell code."""
        if offset is None:
            self._before.setdefault(index, []).extend(words)
        else:
            self.of_argument(index).insert(offset, f"{shlex.join(words)} ")

    def argv(self) -> list[str]:
        argv: list[str] = []
        for index, word in enumerate(self._argv):
            argv += (*self._before.get(index, ()), self.of_argument(index).applied_to(word))
        return argv
