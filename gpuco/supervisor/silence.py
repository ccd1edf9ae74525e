"""Tells since when a job has printed nothing, and whether its last words explain that."""

from __future__ import annotations

import re

from gpuco.supervisor.last_error import last_error
from gpuco.supervisor.lines import text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SILENCE_S = 30.0  # a shorter pause is not reported
LAST_WORDS_BYTES = 32 << 10

_OWN_NOTICE = re.compile(rb"\n?\[gpuco: [^\n]*\n")
_PROMPT = r"(?:\(+Pdb\++\)+|\(+Pdb\)+|ipdb>|\(gdb\)|\(cuda-gdb\)|^>>>|In \[\d+\]:)\s*$"


class SilenceWatch:
    def __init__(self) -> None:
        self._printed_at_s, self._last_words = 0.0, b""
        self._silence: dict[str, Any] | None = None

    def take(self, data: bytes, t_s: float) -> None:
        """Take new output. What gpuco itself says in the log is none of the job's."""
        if data := _OWN_NOTICE.sub(b"", data[-LAST_WORDS_BYTES:]):
            self._last_words = (self._last_words + data)[-LAST_WORDS_BYTES:]
            self._printed_at_s, self._silence = t_s, None

    def note_other_output(self, t_s: float) -> None:
        """Note that it has printed where the log does not show it."""
        self._printed_at_s, self._silence, self._last_words = t_s, None, b""

    def finding(self, t_s: float) -> dict[str, Any] | None:
        """Return the fields of a `model.activity.Silence`."""
        if not self._silence and t_s >= self._printed_at_s + SILENCE_S:
            self._silence = {"since_s": self._printed_at_s, "after": self._meaning_of_last_words()}
        return self._silence

    def _meaning_of_last_words(self) -> str | None:
        lines = [text_of(piece) for piece in self._last_words.splitlines() if piece.strip()]
        if lines and re.search(_PROMPT, lines[-1]):
            return "prompt"
        error = last_error(lines, exit_code=1) if b"Traceback (most recent call last)" in self._last_words else None
        return "traceback" if error and error.traceback and not error.has_other_text_after else None
