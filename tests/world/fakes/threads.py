"""Threads on the timeline. A call takes a moment, and one that hangs is made again when it would have returned."""

from collections import deque

from tests.world.fakes.loop import Killed

CALL_S = 0.001


class Hangs(BaseException):
    """Raised in place of blocking. `waiters` takes what to call once the hang is over."""

    def __init__(self, waiters):
        self.waiters = waiters


class Worker:
    def __init__(self, loop, timeline):
        self._loop, self._timeline, self._calls = loop, timeline, deque()

    def submit(self, call):
        self._calls.append((call, future := self._loop.create_future()))
        if len(self._calls) == 1:
            self._timeline.after(CALL_S, self._work)
        return future

    def _work(self):
        while self._calls and self._loop.is_alive:
            call, future = self._calls[0]
            try:
                settle, value = future.set_result, call()
            except Hangs as hang:
                hang.waiters.append(self._work)
                return
            except Killed:
                return
            except Exception as error:
                settle, value = future.set_exception, error
            self._calls.popleft()
            if not future.done():
                settle(value)


class Threads:
    def __init__(self, loop, timeline):
        self._loop, self._timeline = loop, timeline

    def new_worker(self):
        return Worker(self._loop, self._timeline)

    def run(self, call):
        return self.new_worker().submit(call)
