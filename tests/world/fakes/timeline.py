"""Virtual time. All that happens in a world is a call on its one timeline, and so has the same order each time."""

import heapq
import itertools
import math
from collections import deque

EPOCH = 1_931_000_000.0  # what the wall clock reads at the start: a Tuesday in the middle of a month
LATE_S = 1e-4  # no timer is early, or code that sleeps until a time and then checks the clock would spin
MAX_CALLS_AT_ONCE = 200_000


class Timer:
    def __init__(self, call, arguments):
        self.call, self.arguments = call, arguments

    def cancel(self):
        self.call = None


class Timeline:
    def __init__(self):
        self.now = 0.0
        self.events = []  # what has happened, as (time, text)
        self._due, self._later, self._order = deque(), [], itertools.count()

    def note(self, text):
        self.events.append((self.now, text))

    def soon(self, call, *arguments):
        self._due.append(timer := Timer(call, arguments))
        return timer

    def at(self, when, call, *arguments):
        timer = Timer(call, arguments)
        heapq.heappush(self._later, (max(when, self.now) + LATE_S, next(self._order), timer))
        return timer

    def after(self, seconds, call, *arguments):
        return self.at(self.now + seconds, call, *arguments)

    def run(self, seconds, until=lambda: False):
        """Let that much time pass, or less if `until` comes true. Return whether it did."""
        end = self.now + seconds
        while True:
            self._run_what_is_due()
            if until():
                return True
            if not self._later or self._later[0][0] > end:
                assert end < math.inf, "it would wait for ever"
                self.now = end
                return False
            self.now, _, timer = heapq.heappop(self._later)
            self._due.append(timer)

    def _run_what_is_due(self):
        for _ in range(MAX_CALLS_AT_ONCE):
            if not self._due:
                return
            if (timer := self._due.popleft()).call:
                timer.call(*timer.arguments)
        raise AssertionError("something spins without letting time pass")
