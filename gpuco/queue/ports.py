"""What a queue service takes from the machine. A simulation passes its own, and so needs no thread or real time.

Intervals of real time are measured with the event loop's `time()`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from gpuco.attempt.messages import Facts, Order, Spec
from gpuco.model.job import Owner
from gpuco.queue.clock import Clock
from gpuco.supervisor.processes import Process

T = TypeVar("T")


class Worker(Protocol):
    def submit(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a blocking call, once all that were submitted to this worker before it have returned."""


class Threads(Protocol):
    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a blocking call beside all others."""

    def new_worker(self) -> Worker: ...


class Link(Protocol):
    """A connection to a supervisor."""

    async def receive(self) -> dict[str, Any] | None:
        """Wait for facts, and return all that have come, merged and unchecked. Return None once it has gone."""

    def send(self, order: Order) -> None:
        """Send without waiting. The order is lost if the supervisor has gone, or is very far behind."""

    def close(self) -> None:
        """Hang up. A `receive` that is under way returns None."""


class Launcher(Protocol):
    """It knows each supervisor by the name of its journal."""

    def problem(self) -> str | None:
        """Return why nothing can be launched, if that is so."""

    def is_outdated(self) -> bool:
        """Whether this process's Python or gpuco has been deleted or replaced since it started."""

    def launch(self, name: str, spec: Spec, log_path: str, owner: Owner | None, lock_fds: list[int]) -> Link | None:
        """Start a supervisor with an empty journal. Return None if that fails at once."""

    def launch_in_terminal(self, name: str, spec: Spec, hand_over: Callable[[list[int]], None]) -> Link | None:
        """The same, for a supervisor that `gpuco run` has forked, and that `hand_over` gives its descriptors."""

    def connect(self, name: str) -> Link | None:
        """Connect to a supervisor, which then sends all its facts. After None, its journal is final."""

    def journal_names(self) -> list[str]: ...

    def read_journal(self, name: str) -> dict[str, Any] | None:
        """Return its facts, merged and unchecked, or None if there is no such journal."""

    def add_to_journal(self, name: str, facts: Facts) -> bool:
        """Return whether the facts were written."""

    def remove(self, name: str) -> None: ...

    def remove_all_but(self, names: Collection[str]) -> None: ...

    def free_port(self, job_id: int, taken: Collection[int | None]) -> int | None:
        """Return a TCP port for a job, on which nothing listens."""

    def publish_pid(self, path: str) -> None: ...

    def replace(self, connection_fd: int) -> None: ...

    def close(self) -> None: ...


class Processes(Protocol):
    """The machine's processes. The real one is the module `supervisor.processes`."""

    def boot_id(self) -> str: ...

    def uptime_s(self) -> float: ...

    def look_up(self, pid: int) -> Process | None: ...

    def all_processes(self) -> list[Process]: ...

    def still_alive(self, known: Iterable[Process]) -> list[Process]: ...

    def uid_of(self, pid: int) -> int | None: ...

    def disk_bytes(self, pid: int) -> tuple[int, int]: ...

    def has_variable(self, pid: int, assignment: str) -> bool: ...

    def arguments_of(self, pid: int) -> list[str]: ...

    def cgroup_of(self, pid: int) -> str: ...

    def send(self, targets: Iterable[Process], *numbers: int) -> None: ...

    def pids_in_scope(self, folder: str) -> set[int]: ...

    def kill_scope(self, folder: str) -> None: ...


@dataclass(frozen=True)
class Ports:
    clock: Clock
    threads: Threads
    launcher: Launcher
    processes: Processes
