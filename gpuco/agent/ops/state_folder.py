"""Keeps the state folder to one agent on one host, and notices when it is no longer this agent's."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home, file_identity, host_name

LOCK_TIMEOUT_S = 1.0  # for an agent that is just ending, or a client that is looking at the lock

log = logging.getLogger(__name__)


class StateFolder:
    def __init__(self, home: Home, take_over: bool = False) -> None:
        """Lock the folder until this process ends. With `take_over`, it may have been another host's."""
        self._home, self._host = home, host_name()
        self._database: tuple[int, int] | None = None
        home.make_folders()
        if not take_over:
            home.require_this_host()
        self._lock()
        self._write_host()

    def remember_database(self) -> None:
        self._database = file_identity(self._home.database)

    def check(self) -> None:
        """Raise an error if the agent must end, since what it stores would be lost or another's."""
        home = self._home
        if file_identity(home.database) != self._database:
            raise GpucoError(
                f"{home.database} was deleted, moved or replaced, so the agent ends. Running jobs go on. "
                "Put the folder back if you still have it, and start the agent again."
            )
        if (owner := home.owning_host()) not in (None, self._host):
            raise GpucoError(f"The host {owner} has taken over {home.state_dir}, so this agent ends.")
        if file_identity(home.agent_lock) != self._lock_identity:
            self._lock()
        if host_name() != self._host:
            self._host, owner = host_name(), None
            log.warning("This host is now named %s. GPUCO_HOME=%s reaches this queue.", self._host, home.state_dir)
        if owner is None:
            self._write_host()

    def _write_host(self) -> None:
        if self._home.owning_host() != self._host:
            with contextlib.suppress(OSError):  # an agent must start on a full disk too
                Path(self._home.host_file).write_bytes(os.fsencode(self._host))

    def _lock(self) -> None:
        descriptor = os.open(self._home.agent_lock, os.O_CREAT | os.O_RDWR, 0o600)
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock_identity = file_identity(self._home.agent_lock)
                return
            if time.monotonic() > deadline:
                folder = self._home.state_dir
                raise GpucoError(f"An agent is already running in {folder}. `gpuco agent --stop` ends it.")
            time.sleep(0.02)
