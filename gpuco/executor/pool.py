"""`gpuco.Executor`."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from gpuco.common.errors import InputError
from gpuco.executor.backlog import Backlog, Call
from gpuco.executor.jobs import WorkerJobs
from gpuco.executor.pickling import CallWriter
from gpuco.executor.slot import Setup, Slot

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gpuco.client.option_types import ExecutorOptions

P = ParamSpec("P")
T = TypeVar("T")
THREAD_NAME = "gpuco worker"

_open_backlogs: weakref.WeakSet[Backlog] = weakref.WeakSet()


class Executor(concurrent.futures.Executor):
    """Runs calls on workers that are gpuco jobs, with the options of `Client.submit`.

    Each worker runs `initializer` once, and ends after `idle_s` without a call. `retries` is how often a call is run
    again if its worker dies.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        idle_s: float = 10.0,
        **options: Unpack[ExecutorOptions],
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._retries = options.get("retries") or 0
        if not (
            isinstance(self._retries, int) and self._retries >= 0 and isinstance(idle_s, (int, float)) and idle_s >= 0
        ):
            raise InputError("retries is a whole number and idle_s a number of seconds, and neither can be below 0.")
        self._writer = CallWriter()
        initializing = self._writer.dumps((_initialize, (initializer, tuple(initargs)), {}))
        self._setup = setup = Setup(initializing, idle_s)
        jobs = WorkerJobs(options)

        def start_slot() -> None:
            threading.Thread(target=Slot(backlog, jobs, setup).run, name=THREAD_NAME, daemon=True).start()

        self._backlog = backlog = Backlog(max_workers or jobs.most_at_once(), start_slot, jobs.close)
        _open_backlogs.add(backlog)
        weakref.finalize(self, backlog.close, False).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        try:
            pickled = self._writer.dumps((fn, args, kwargs))
        except Exception as error:
            future.set_exception(error)
            return future
        self._setup.name = f"{getattr(fn, '__name__', type(fn).__name__)[:100]} worker"
        self._backlog.add(Call(future, pickled, self._retries))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._backlog.close(cancel_futures)
        if wait and threading.current_thread().name != THREAD_NAME:  # a callback would wait for itself
            self._backlog.has_ended.wait()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """After Ctrl-C, the calls that wait are cancelled. It does not wait for the others."""
        is_interrupted = error_type is KeyboardInterrupt
        try:
            self.shutdown(wait=not is_interrupted, cancel_futures=is_interrupted)
        except KeyboardInterrupt:
            self.shutdown(wait=False, cancel_futures=True)
            raise


def _initialize(initializer: Callable[..., object] | None, arguments: tuple[Any, ...]) -> None:
    if initializer:
        initializer(*arguments)


@atexit.register
def _finish_calls() -> None:
    """As with other executors, the calls are finished before Python exits, unless that is after Ctrl-C."""
    if getattr(sys, "last_type", None) is not KeyboardInterrupt:
        for backlog in list(_open_backlogs):
            backlog.close(cancels=False)
            backlog.has_ended.wait()


os.register_at_fork(after_in_child=_open_backlogs.clear)
