"""Follows pairs that are printed together, on one line or one to a line, to tell a list of settings."""

from __future__ import annotations

from gpuco.supervisor.metrics.pairs import Pair
from gpuco.supervisor.metrics.vocabulary import RESULT, SETTING, UNKNOWN, split_in

FEW_SETTINGS = 2  # among so many, an unknown name is a setting too
MANY_SETTINGS = 5  # among so many, so is a result's name with a round number, such as `iou=0.7`
LONG_LIST = 40  # unknown names before any work are settings, whatever they are called
MAX_GAP = 8  # lines without a number, within a list
MAX_LINES = 500


class Block:
    def __init__(self, is_before_work: bool) -> None:
        self.members: dict[str, Pair] = {}  # those that may yet turn out to be settings
        self._is_before_work = is_before_work
        self._names: set[str] = set()
        self._lines = self._gap = self._settings = self._unknown = 0

    def goes_on_with(self, pair: Pair) -> bool:
        """Whether a line with only this pair belongs to it. A result that comes again is of the next round."""
        return self._lines < MAX_LINES and (pair.kind == SETTING or pair.name not in self._names)

    def goes_on_past(self, text: str) -> bool:
        """Take a line without pairs, and return whether a list may have it, as it has `optimizer: adam`."""
        self._gap += 1
        return self._gap <= MAX_GAP and (text.startswith(" ") or ":" in text or "=" in text)

    def add_line(self, pairs: list[Pair]) -> None:
        self._lines, self._gap = self._lines + 1, 0
        self._unknown += sum(pair.kind == UNKNOWN for pair in pairs)
        self._names.update(pair.name for pair in pairs)

    def add_candidate(self, pair: Pair) -> None:
        if pair.kind != RESULT or (self._settings and pair.is_round and not split_in(pair.name)):
            self.members[pair.name] = pair

    def add_setting(self) -> list[str]:
        """Return the names that are settings since they stand before this one."""
        self._settings += 1
        if self._settings >= MANY_SETTINGS:
            return self._remove(list(self.members))
        if self._is_before_work and self._settings >= FEW_SETTINGS and self._lines > FEW_SETTINGS:
            return self._remove([name for name, pair in self.members.items() if pair.kind != RESULT])
        return []

    def settings_at_end(self) -> list[str]:
        """Return the names that are settings though none follows them. A result may follow a list at once."""
        if self._settings < FEW_SETTINGS:
            return []
        is_certain = self._settings >= MANY_SETTINGS
        return self._remove(
            [name for name, pair in self.members.items() if pair.kind != RESULT and (is_certain or pair.is_round)]
        )

    def in_long_list(self) -> list[str]:
        if not self._is_before_work or self._unknown < LONG_LIST:
            return []
        return self._remove([name for name, pair in self.members.items() if pair.kind != RESULT])

    def _remove(self, names: list[str]) -> list[str]:
        for name in names:
            del self.members[name]
        return names
