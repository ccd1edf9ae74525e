"""The calls that wait for a worker, and how many workers they need. Every method is safe from any thread."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from typing import Any

MAX_FAILED_STARTS = 3  # in a row


@dataclass(slots=True)
class Call:
    future: Future[Any]
    pickled: list[bytes]
    retries_left: int
    times_unread: int = 0  # how often a worker had gone before it read the call


class Backlog:
    def __init__(self, max_workers: int, start_slot: Callable[[], None], on_end: Callable[[], None]) -> None:
        """`start_slot` starts a thread for one more worker. `on_end` is called once, after the last has ended."""
        self._max_workers, self._start_slot, self._on_end = max_workers, start_slot, on_end
        self._changed = threading.Condition()
        self._calls: deque[Call] = deque()
        self._slots = self._ready = self._busy = self._failed_starts = 0  # the ready ones include the busy
        self._calls_done, self._work_s, self._setup_s = 0, 0.0, 0.0
        self._broken: BrokenExecutor | None = None
        self.is_closed = False
        self.has_ended = threading.Event()

    @property
    def has_calls(self) -> bool:
        with self._changed:
            while self._calls and self._calls[0].future.cancelled():
                self._calls.popleft().future.set_running_or_notify_cancel()
            return bool(self._calls)

    def estimate_s(self, most_calls: int | None) -> float | None:
        """Return how long a new worker would run, once a call has shown that."""
        with self._changed:
            if not self._calls_done:
                return None
            calls = min(len(self._calls) / max(1, self._slots), most_calls or math.inf)
            return max(1.0, self._setup_s + self._work_s / self._calls_done * calls)

    def add(self, call: Call) -> None:
        with self._changed:
            if self._broken:
                raise BrokenExecutor(*self._broken.args) from self._broken.__cause__
            if self.is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._calls.append(call)
            self._changed.notify()
            if self._slots < min(self._max_workers, self._busy + len(self._calls)):
                self._start_slot()
                self._slots += 1

    def take(self, timeout_s: float) -> Call | None:
        with self._changed:
            self._changed.wait_for(lambda: self._calls or self.is_closed, timeout_s)
            while self._calls:
                call = self._calls.popleft()
                if call.future.running() or call.future.set_running_or_notify_cancel():
                    self._busy += 1
                    return call
            return None

    def finish(self, work_s: float | None, again: Call | None = None) -> None:
        """Count the end of a call that was taken. `again` goes to the front."""
        with self._changed:
            self._busy -= 1
            if work_s is not None:
                self._calls_done, self._work_s = self._calls_done + 1, self._work_s + work_s
            if again:
                self._calls.appendleft(again)
                self._changed.notify()

    def note_start(self, setup_s: float) -> None:
        with self._changed:
            self._ready, self._failed_starts, self._setup_s = self._ready + 1, 0, setup_s

    def note_end(self) -> None:
        with self._changed:
            self._ready -= 1

    def note_failed_start(self, problem: str) -> None:
        """Give up after a few, unless another worker has started and so can take the calls."""
        with self._changed:
            self._failed_starts += 1
            is_hopeless = self._failed_starts >= MAX_FAILED_STARTS and not self._ready
        if is_hopeless:
            self.fail(f"No worker could start. {problem}")

    def fail(self, problem: str, cause: BaseException | None = None) -> None:
        """Fail the waiting calls, and every later one."""
        with self._changed:
            self._broken = self._broken or BrokenExecutor(problem)
            self._broken.__cause__ = self._broken.__cause__ or cause
            calls, self._calls = self._calls, deque()
        for future in (call.future for call in calls):
            if future.running() or future.set_running_or_notify_cancel():
                future.set_exception(self._broken)

    def keeps_slot(self) -> bool:
        """Whether a slot without a worker should start one. If not, the slot is given up."""
        with self._changed:
            is_needed = self._failed_starts < MAX_FAILED_STARTS or not self._ready
            if self.has_calls and is_needed and self._slots <= self._busy + len(self._calls):
                return True
            self._slots -= 1
            self._end_if_over()
            return False

    def close(self, cancels: bool) -> None:
        with self._changed:
            futures = [call.future for call in self._calls] if cancels else []
            self.is_closed = True
            self._changed.notify_all()
            self._end_if_over()
        for future in futures:
            future.cancel()

    def _end_if_over(self) -> None:
        if self.is_closed and not self._slots and not self.has_ended.is_set():
            self._on_end()
            self.has_ended.set()
