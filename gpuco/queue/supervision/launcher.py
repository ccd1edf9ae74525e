"""Starts real supervisors, and keeps their sockets and journals."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from gpuco.attempt.messages import Facts, Spec
from gpuco.common.paths import Home
from gpuco.common.sockets import connect, rebind
from gpuco.model.job import Owner
from gpuco.queue.supervision.launcher_process import LauncherProcess
from gpuco.queue.supervision.link import MAX_FACT_BYTES, SocketLink
from gpuco.supervisor import journal
from gpuco.supervisor.job_output import NOTE_ENDING, PIPE_ENDINGS

PORTS, PORT_STEP = range(12_000, 20_000), 997  # below those that the kernel and clusters pick

log = logging.getLogger(__name__)


class ForkingLauncher(LauncherProcess):
    """It is a `ports.Launcher`."""

    def __init__(self, home: Home, has_users: bool) -> None:
        super().__init__()
        self._home, self._has_users = home, has_users

    def launch(
        self, name: str, spec: Spec, log_path: str, owner: Owner | None, lock_fds: list[int]
    ) -> SocketLink | None:
        return self.launch_in_terminal(name, spec, lambda fds: self.hand_over(fds, log_path, owner, lock_fds))

    def launch_in_terminal(self, name: str, spec: Spec, hand_over: Callable[[list[int]], None]) -> SocketLink | None:
        try:
            if not (os.path.isdir(self._home.logs) and os.path.isdir(self._home.running)):
                self._home.make_folders()
                self._home.open_to_all_users(self._has_users, with_mock=False)
            with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
                always.callback(os.close, journal_fd := os.open(self._journal(name), flags, 0o600))
                listener = always.enter_context(socket.socket(socket.AF_UNIX))
                rebind(listener, self._socket(name))
                listener.listen()
                link = on_failure.enter_context(connect(self._socket(name)))
                hand_over([listener.fileno(), journal_fd])
                on_failure.pop_all()
        except OSError as error:
            log.error("%s could not be launched: %s", name, error)
            return None
        return SocketLink(link, spec)

    def connect(self, name: str) -> SocketLink | None:
        try:
            return SocketLink(connect(self._socket(name)))
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def journal_names(self) -> list[str]:
        return [path.stem for path in Path(self._home.running).glob("*.journal")]

    def read_journal(self, name: str) -> dict[str, Any] | None:
        """Read its start and its end. Weeks of pauses make a long journal, in which each replaces the last."""
        try:
            with self._journal(name).open("rb") as file:
                start = file.read(MAX_FACT_BYTES)
                file.seek(max(len(start), os.fstat(file.fileno()).st_size - MAX_FACT_BYTES))
                return journal.decode(start + file.read(MAX_FACT_BYTES))
        except OSError:
            return None

    def add_to_journal(self, name: str, facts: Facts) -> bool:
        with contextlib.suppress(OSError):
            with open(os.open(self._journal(name), os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(journal.encode(facts))
            return True
        return False

    def remove(self, name: str) -> None:
        self._socket(name).unlink(missing_ok=True)
        for ending in (*PIPE_ENDINGS.values(), NOTE_ENDING):
            Path(self._home.running, name + ending).unlink(missing_ok=True)
        self._journal(name).unlink(missing_ok=True)

    def remove_all_but(self, names: Collection[str]) -> None:
        for path in Path(self._home.running).iterdir():
            if path.stem not in names:
                path.unlink()

    def free_port(self, job_id: int, taken: Collection[int | None]) -> int | None:
        # Jobs that start together get different ones, and so, most likely, do those of two agents.
        candidates = (PORTS[(os.getpid() * 101 + job_id + PORT_STEP * n) % len(PORTS)] for n in range(50))
        return next((port for port in candidates if port not in taken and _is_free(port)), None)

    def _socket(self, name: str) -> Path:
        return Path(self._home.running, f"{name}.sock")

    def _journal(self, name: str) -> Path:
        return Path(self._home.running, f"{name}.journal")


def _is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind(("", port))
        return True
    return False
