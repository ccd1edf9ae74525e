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

from gpuco.client import main_script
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
_has_unguarded_calls = False  # if so, importing the script would submit them again


class Executor(concurrent.futures.Executor):
    """Runs calls on workers that are gpuco jobs, with the options of `Client.submit`.

    It is a `concurrent.futures.Executor`. Each worker is a job on this node. It has the directory, environment and code
    of the moment when the executor was made. If your script is itself a job, its workers get that job's code.

    - A worker runs `initializer` once, and then one call after another. What it prints is in `gpuco logs`.
    - By default there are as many workers as fit on the cards. gpuco learns nothing from workers, so they share a card
      only with `vram` or a fraction of `gpus`.
    - If a call raises, its future has that exception, with the worker's traceback as its `__cause__`.
    - If a worker dies, only its call fails, with `gpuco.WorkerLostError`. With `retries=N` that call runs again, up to
      N times.
    - If the script's import or the initializer raises, the waiting calls fail with `BrokenExecutor`. So they do if
      several workers in a row cannot start.
    - A cancelled worker is replaced, so stop the client to stop the work. Workers end with their client, even if it is
      killed. At a normal exit the calls are finished first.
    - `@` never means a worker, and `notify` runs for each.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        idle_s: float = 10.0,
        max_tasks_per_child: int | None = None,
        **options: Unpack[ExecutorOptions],
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None and not isinstance(max_tasks_per_child, int):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be greater than 0")
        self._retries = options.get("retries") or 0
        if not (
            isinstance(self._retries, int) and self._retries >= 0 and isinstance(idle_s, (int, float)) and idle_s >= 0
        ):
            raise InputError("retries is a whole number and idle_s a number of seconds, and neither can be below 0.")
        self._setup = setup = Setup(idle_s, max_tasks_per_child, os.getcwd() if options.get("cwd") else None)
        self._initializing = _initialize, (initializer, tuple(initargs)), dict[str, Any]()
        self._first_call_lock, self._has_had_a_call = threading.Lock(), False
        self._prepare(_script_to_import())
        jobs = WorkerJobs(options)

        def start_slot() -> None:
            threading.Thread(target=Slot(backlog, jobs, setup).run, name=THREAD_NAME, daemon=True).start()

        self._backlog = backlog = Backlog(max_workers or jobs.most_at_once(), start_slot, jobs.close)
        _open_backlogs.add(backlog)
        weakref.finalize(self, backlog.close, False).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        if not self._has_had_a_call:
            self._before_first_call()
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

    def _prepare(self, script: main_script.MainScript | None) -> None:
        self._writer, self._setup.script = CallWriter(script), script
        self._setup.initializer = self._writer.dumps(self._initializing, is_initializer=True)

    def _before_first_call(self) -> None:
        """An executor may be made at a script's top level, and used only under its guard."""
        global _has_unguarded_calls
        if main_script.is_being_imported:
            raise RuntimeError(
                "The main script submits a call while a worker imports it. "
                'Move that under its `if __name__ == "__main__":`.'
            )
        with self._first_call_lock:
            if not (self._has_had_a_call or self._setup.script):
                if script := _script_to_import():
                    self._prepare(script)
                else:
                    _has_unguarded_calls = True
            self._has_had_a_call = True


def _script_to_import() -> main_script.MainScript | None:
    return None if _has_unguarded_calls else main_script.guarded_script()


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
