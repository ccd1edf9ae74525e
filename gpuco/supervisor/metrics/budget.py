"""Bounds the time spent on names that were never seen, each of which costs as much as several ordinary lines."""

from __future__ import annotations

from gpuco.supervisor.metrics.vocabulary import CACHED_NAMES

FREE = 8  # new names that any line may have
MAX_SAVED = 1000  # new names. Each line earns one.


class NameBudget:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._saved = MAX_SAVED

    def affordable(self, names: list[str]) -> int:
        """Return how many of a line's names to read: all, or else those before the first new one."""
        self._saved = min(MAX_SAVED, self._saved + 1)
        if len(names) <= FREE:
            return len(names)
        new = set(names) - self._seen
        if len(new) > FREE:
            if 2 * len(new) > self._saved:  # so that a flood of long lines leaves enough for a shorter one
                return self._known_start(names)
            self._saved -= len(new)
        if len(self._seen) > CACHED_NAMES:
            self._seen.clear()
        self._seen |= new
        return len(names)

    def _known_start(self, names: list[str]) -> int:
        return next(at for at, name in enumerate(names) if name not in self._seen)
