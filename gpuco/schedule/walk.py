"""Goes through the waiting jobs in their order, and skips those that an earlier rejection applies to.

An `Objection` may say which other jobs it applies to, such as all that need more RAM. A filter that does not say so is
slower, but never wrong.
"""

from __future__ import annotations

import heapq
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.schedule.rules import order
from gpuco.schedule.rules.scope import Scope
from gpuco.schedule.rules.types import Rejection
from gpuco.schedule.snapshot import Snapshot
from gpuco.schedule.state.line import Entry, Line, Place, Shape

FIRST_BATCH, LARGEST_BATCH = 4, 1024  # the number of sub-queues that are read at once
INDEXED_FROM = 200  # unread sub-queues; fewer are quicker to read than to look up
SCOPES_KEPT = 32  # forgetting one only costs another evaluation


class Turn(NamedTuple):
    """A job whose turn has come. Unless it is rejected, the rest of its sub-queue is skipped."""

    place: Place
    job: Job
    scan: Scan

    def reject(self, rejection: Rejection) -> None:
        self.scan.reject(rejection)


def walk(
    snapshot: Snapshot,
    count_read: Callable[[int], None] = lambda _: None,
    is_wanted: Callable[[Shape], bool] = lambda _: True,
) -> Iterator[Turn]:
    """Yield the waiting jobs of the wanted shapes in order. `count_read` gets the number of sub-queues read."""
    line, by_place = snapshot.line, operator.itemgetter(0)
    scans = {
        shape: Scan(line, entries, count_read).turns() for shape, entries in line.by_shape.items() if is_wanted(shape)
    }
    if not order.has_fair_share(snapshot.node):
        return heapq.merge(*scans.values(), key=by_place)
    by_user: dict[str, list[Iterator[Turn]]] = {}
    for shape, turns in scans.items():
        by_user.setdefault(shape.user, []).append(turns)
    return heapq.merge(
        *(
            (
                Turn(order.place_among_users(snapshot, job, place), job, scan)
                for place, job, scan in heapq.merge(*its_scans, key=by_place)
            )
            for its_scans in by_user.values()
        ),
        key=by_place,
    )


class Scan:
    """The walk through the sub-queues of one shape."""

    def __init__(self, line: Line, entries: list[Entry], count_read: Callable[[int], None]) -> None:
        self._line, self._entries, self._count_read = line, entries, count_read
        self._heap: list[Entry] = []
        self._scopes: deque[Scope] = deque(maxlen=SCOPES_KEPT)
        self._current, self._is_over = entries[0], False

    def turns(self) -> Iterator[Turn]:
        entries, read, batch_size = self._entries, 0, FIRST_BATCH
        while not self._is_over and (self._heap or read < len(entries)):
            if read < len(entries) and not (self._heap and self._heap[0].place < entries[read].place):
                self._push(entries[read : read + batch_size])
                read, batch_size = read + batch_size, min(2 * batch_size, LARGEST_BATCH)
                if (fewer := self._narrowed(entries, read)) is not None:
                    entries, read = fewer, 0
            else:
                self._current = heapq.heappop(self._heap)
                yield Turn(self._current.place, self._current.jobs[0], self)

    def reject(self, rejection: Rejection) -> None:
        scope = Scope.of(rejection)
        if scope and scope.covers_all:
            self._is_over = True
            return
        if scope:
            self._scopes.appendleft(scope)  # a later one tends to cover more
            self._heap = self._outside(scope, self._heap)
            heapq.heapify(self._heap)
        if scope is None or scope.job_tests:
            self.go_on_to_the_next()

    def go_on_to_the_next(self) -> None:
        """Give a turn to the next job of the current one's sub-queue."""
        if others := self._current.jobs[1:]:
            self._push([self._line.entry_for(others, self._current)])

    def _narrowed(self, entries: list[Entry], read: int) -> list[Entry] | None:
        """Return the unread entries outside the scopes, if the index shows that they are far fewer than all."""
        unread = len(entries) - read
        bounds = [scope.bounds for scope in self._scopes if scope.bounds] if unread >= INDEXED_FROM else []
        return self._line.entries_left_by(bounds, entries[read], min(unread // 2, LARGEST_BATCH)) if bounds else None

    def _push(self, entries: list[Entry]) -> None:
        self._count_read(len(entries))
        for scope in self._scopes:
            entries = self._outside(scope, entries)
        for entry in entries:
            heapq.heappush(self._heap, entry)

    def _outside(self, scope: Scope, entries: list[Entry]) -> list[Entry]:
        """Return the entries without their leading jobs that the scope covers."""
        covered, needs_in = entries, self._line.needs_in
        for test in scope.needs_tests:
            covered = [e for e in covered if test(e.subqueue.needs or needs_in(e.subqueue, e.jobs[0]))]
        if not covered:
            return entries
        left = []
        if len(covered) < len(entries):
            gone = {entry.subqueue for entry in covered}
            left = [entry for entry in entries if entry.subqueue not in gone]
        for entry in covered if scope.job_tests else ():
            first = min(_count_leading(test, entry.jobs) for test in scope.job_tests)
            if first < len(entry.jobs):
                left.append(self._line.entry_for(entry.jobs[first:], entry))
        return left


def _count_leading(test: Callable[[Job], bool], jobs: tuple[Job, ...]) -> int:
    for count, job in enumerate(jobs):
        if not test(job):
            return count
    return len(jobs)
