"""Changes a call where it stands: among the job's arguments, in its line of shell, or in a script's copy."""

from __future__ import annotations

import shlex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.client.programs.shell import TypedWord
    from gpuco.client.programs.walk import Call
    from gpuco.supervisor.edits import CommandEdits, TextEdits


class InArguments:
    """`at` counts among the call's words, and is negative for those of its wrappers."""

    def __init__(self, call: Call, edits: CommandEdits) -> None:
        self._call, self._edits, self._first = call, edits, len(call.all_words) - len(call.words)

    def has(self, at: int) -> bool:
        return True

    def insert(self, at: int, words: Sequence[str]) -> None:
        self._edits.insert_words(self._first + at, None, words)

    def replace(self, at: int, word: str) -> None:
        self._edits.of_argument(self._first + at).replace(0, len(self._call.all_words[self._first + at]), word)


class InShellCode:
    def __init__(self, call: Call, edits: TextEdits, text: str) -> None:
        self._call, self.edits, self._text = call, edits, text

    def has(self, at: int) -> bool:
        """Whether that word is one of its own in the code, and not part of a variable's value."""
        return self.typed(at) is not None

    def typed(self, at: int) -> TypedWord | None:
        call = self._call
        word = call.sources[len(call.all_words) - len(call.words) + at]
        return word if word is not None and word.start is not None else None

    def insert(self, at: int, words: Sequence[str]) -> None:
        self.edits.insert(self._span(at)[0], f"{shlex.join(words)} ")

    def replace(self, at: int, code: str) -> None:
        self.edits.replace(*self._span(at), code)

    def surround(self, at: int, before: str, after: str) -> None:
        for offset, code in zip(self._span(at), (before, after), strict=True):
            self.edits.insert(offset, code)

    def code_of(self, at: int) -> str:
        return self._text[slice(*self._span(at))]

    def _span(self, at: int) -> tuple[int, int]:
        word = self.typed(at)
        assert word is not None
        assert word.start is not None
        return word.start, word.end
