"""An asyncio loop on the timeline. Each stands for one process, such as an agent, which can be frozen or killed."""

import asyncio
import contextlib
import itertools
import types

from tests.world.fakes import sockets


class Killed(BaseException):
    """Unwinds the code that was running when its process was killed."""


class _InOrder:
    """Hashed by age and not by address, so that a set of them has the same order in every run."""

    def __hash__(self):
        return self.number


class _Future(_InOrder, asyncio.Future):
    pass


class _Task(_InOrder, asyncio.Task):
    def __init__(self, work, number, **options):
        self.number = number
        super().__init__(work, **options)


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, world, uid, service=None):
        self.uid, self.service, self.is_alive = uid, service, True
        self.signal_handlers = {}
        self._world, self._timeline = world, world.timeline
        self._numbers = itertools.count()
        self._tasks = {}
        self._at_exit = contextlib.ExitStack()
        self._frozen_calls = None
        world.loops.append(self)

    @property
    def is_frozen(self):
        return self._frozen_calls is not None

    def check_alive(self):
        """Call it before any effect on the world, since a killed process's `finally` blocks still run."""
        if not self.is_alive:
            raise Killed

    def at_exit(self, call):
        """Have something closed when the process ends, as the kernel would."""
        self._at_exit.callback(call)

    def kill(self):
        """End the process. Its coroutines are unwound afterwards, when nothing that they do can reach the world."""
        if self.is_alive:
            self.is_alive = False
            self._at_exit.close()
            self.thaw()
            self._timeline.soon(self._cancel_tasks)

    def freeze(self):
        self._frozen_calls = self._frozen_calls or []

    def thaw(self):
        calls, self._frozen_calls = self._frozen_calls or (), None
        for handle in calls:
            self._timeline.soon(self._run, handle)

    def _cancel_tasks(self):
        for task in list(self._tasks):
            task.cancel()

    def _run(self, handle):
        if self.is_frozen:
            self._frozen_calls.append(handle)
        elif not handle.cancelled():
            asyncio._set_running_loop(self)
            try:
                handle._run()
            finally:
                asyncio._set_running_loop(None)

    def _run_timer(self, handle):
        if self.is_alive:
            self._run(handle)

    # The rest is asyncio's interface.

    def time(self):
        return self._timeline.now / self._world.speed

    def call_soon(self, callback, *arguments, context=None):
        self._timeline.soon(self._run, handle := asyncio.Handle(callback, arguments, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        self._timeline.at(when * self._world.speed, self._run_timer, handle)
        return handle

    def create_future(self):
        future = _Future(loop=self)
        future.number = next(self._numbers)
        return future

    def create_task(self, coro, **options):
        self._tasks[task := _Task(coro, next(self._numbers), loop=self, **options)] = None
        task.add_done_callback(self._tasks.pop)
        if not self.is_alive:
            task.cancel()
        return task

    async def create_unix_server(self, protocol_factory, path=None, *, sock, **_):
        def accept(end):
            self.at_exit(end.close)
            self.call_soon(sockets.Transport, self, end, protocol_factory())

        stop_listening = self._world.sockets.listen(sock.path, accept, self.uid)
        self.at_exit(stop_listening)
        if sock.path == self.service.socket_path:
            self.service.on_listening()
        return types.SimpleNamespace(sockets=[sock], close=stop_listening)

    async def create_unix_connection(self, protocol_factory, path, **_):
        end, protocol = self._world.sockets.connect(path, self.uid), protocol_factory()
        return sockets.Transport(self, end, protocol), protocol

    def add_signal_handler(self, number, callback, *arguments):
        self.signal_handlers[number] = (callback, *arguments)

    def call_exception_handler(self, context):
        if self.is_alive:
            self._world.errors.append(context.get("exception") or AssertionError(context["message"]))

    def remove_reader(self, descriptor):
        return False

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass
