"""An index that finds the sub-queues to which a rejection does not apply, without reading the others."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuco.schedule.state.needs import JobEstimate

Figure = Callable[[JobEstimate], float]  # the index has a column for each, so define it once
Key = TypeVar("Key")
MIN_SLOTS_TO_COMPACT = 1000


@dataclass(frozen=True)
class Above:
    """A test that each of these figures of a job's needs is above its limit."""

    limits: Mapping[Figure, float]
    except_kind_ids: frozenset[str] = frozenset()

    @staticmethod
    def all_of(tests: Sequence[Above]) -> Above:
        limits: dict[Figure, float] = {}
        for test in tests:
            limits |= {figure: max(limit, limits.get(figure, limit)) for figure, limit in test.limits.items()}
        return Above(limits, frozenset().union(*(test.except_kind_ids for test in tests)))

    def __call__(self, needs: JobEstimate) -> bool:
        for figure, limit in self.limits.items():
            if figure(needs) <= limit:
                return False
        return needs.kind.short_id not in self.except_kind_ids


class _Column:
    """The index of one figure. Slots whose values agree to two digits are in one bucket."""

    def __init__(self) -> None:
        self.length = 0
        self._buckets: dict[str, tuple[float, int]] = {}  # the least value, and the slots

    def add(self, slot: int, value: float) -> None:
        least, slots = self._buckets.get(name := f"{value:.2g}", (math.inf, 0))
        self._buckets[name] = min(least, value), slots | 1 << slot

    def surely_above(self, limit: float) -> int:
        found = 0
        for least, slots in self._buckets.values():
            if least > limit:
                found |= slots
        return found


class NeedsIndex(Generic[Key]):
    """A bitmap index of needs, which it reads at the first query. Each key has a slot: one bit of an integer."""

    def __init__(self, needs_of: Callable[[Key], JobEstimate]) -> None:
        self._needs_of = needs_of
        self._start_with(())

    def put(self, key: Key) -> None:
        """Add the key, or note that its needs have changed."""
        self.drop(key)
        self._slots[key] = len(self._keys)
        self._keys.append(key)

    def drop(self, key: Key) -> None:
        if (slot := self._slots.pop(key, None)) is not None:
            self._keys[slot] = None
            self._dropped |= 1 << slot
        if len(self._keys) > max(MIN_SLOTS_TO_COMPACT, 2 * len(self._slots)):
            self._start_with(self._slots)

    def not_surely_passing(self, tests: Iterable[Above], most: int) -> list[Key] | None:
        """Return the keys that pass none of the tests, and perhaps a few more. None if there are more than `most`."""
        every = (1 << len(self._keys)) - 1
        left = every & ~self._dropped
        for test in tests:
            passing = every & ~self._slots_of(test.except_kind_ids) if test.except_kind_ids else every
            for figure, limit in test.limits.items():
                passing &= self._column(figure).surely_above(limit)
            left &= ~passing
        if left.bit_count() > most:
            return None
        keys = (self._keys[bit.start()] for bit in re.finditer("1", f"{left:b}"[::-1]))
        return [key for key in keys if key is not None]

    def _start_with(self, keys: Iterable[Key]) -> None:
        self._slots: dict[Key, int] = {key: slot for slot, key in enumerate(keys)}
        self._keys: list[Key | None] = list(self._slots)
        self._dropped = 0
        self._columns: dict[Figure, _Column] = {}
        self._by_kind_id: dict[str, list[int]] = {}
        self._slots_by_kind = 0  # how many have been entered there

    def _column(self, figure: Figure) -> _Column:
        column = self._columns.setdefault(figure, _Column())
        for slot, needs in self._needs_from(column.length):
            column.add(slot, figure(needs))
        column.length = len(self._keys)
        return column

    def _slots_of(self, kind_ids: Iterable[str]) -> int:
        for slot, needs in self._needs_from(self._slots_by_kind):
            self._by_kind_id.setdefault(needs.kind.short_id, []).append(slot)
        self._slots_by_kind = len(self._keys)
        return sum(1 << slot for kind_id in kind_ids for slot in self._by_kind_id.get(kind_id, ()))

    def _needs_from(self, first_slot: int) -> list[tuple[int, JobEstimate]]:
        keys = enumerate(self._keys[first_slot:], first_slot)
        return [(slot, self._needs_of(key)) for slot, key in keys if key is not None]
