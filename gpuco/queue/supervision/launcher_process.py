"""Keeps a launcher process running, and hands it the descriptors of each new supervisor."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import gpuco
from gpuco.common.errors import GpucoError, NotAllowedError
from gpuco.common.paths import file_identity
from gpuco.common.sockets import has_hung_up
from gpuco.model.job import Owner


def python_running(code: str) -> list[str]:
    """Return the command that runs this code. Without site-packages it takes half the time and memory."""
    program = f"import sys; sys.path.append(sys.argv[1]); {code}"
    return [sys.executable, "-I", "-S", "-c", program, str(Path(gpuco.__file__).parent.parent)]


ARGV = python_running("from gpuco.supervisor.launcher import main; main()")  # no .pth file can start a thread in it
TRIAL_S, RETRY_S = 2.0, 5.0  # after a failure: how long a new launcher must live, and how often one is started
SEND_TIMEOUT_S = 5.0


class LauncherProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._problem: str | None = None
        self._pid_path: str | None = None
        self._installation = _installation()
        self._start()

    def problem(self) -> str | None:
        """Return why nothing can be launched, if that is so. It starts a new launcher if the last has ended."""
        age_s = time.monotonic() - self._started_at
        if not has_hung_up(self._requests):
            self._problem = self._problem if age_s < TRIAL_S else None
            return self._problem
        if self._process and (status := self._process.wait()) > 0:  # a signal would say nothing of the next one
            self._problem = f"the launcher exits with status {status}"
        if not self._problem or age_s >= RETRY_S:
            self._requests.close()
            self._start()
        return self._problem

    def is_outdated(self) -> bool:
        """Whether this process's Python or gpuco has been deleted or replaced since it started."""
        return _installation() != self._installation

    def hand_over(self, descriptors: list[int], log_path: str, owner: Owner | None, lock_fds: list[int]) -> None:
        """Have a supervisor forked. If the launcher dies before it has done so, the link just closes."""
        if problem := self.problem():
            raise OSError(errno.ECHILD, problem)
        log_fd = os.open(log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        try:
            if owner:
                os.fchown(log_fd, owner.uid, owner.gid)
            socket.send_fds(self._requests, [b"!"], [*descriptors, log_fd, *lock_fds])
        finally:
            os.close(log_fd)

    def publish_pid(self, path: str) -> None:
        """Keep its pid in that file, by which a client can tell whether the launcher is limited more than itself."""
        self._pid_path = path
        if self._process:
            with contextlib.suppress(OSError):
                Path(path).write_text(str(self._process.pid))

    def replace(self, connection_fd: int) -> None:
        """Use the launcher that the client at the other end of this connection is about to start."""
        if not self._pid_path:
            raise NotAllowedError("A service's launcher cannot be replaced. Change the limits in its unit.")
        if self.is_outdated():
            raise GpucoError("The agent's Python or gpuco has changed, so no new launcher could start.")
        self.close()
        self._process, self._problem = None, None
        self._requests = socket.socket(fileno=os.dup(connection_fd))
        self._requests.settimeout(SEND_TIMEOUT_S)

    def close(self) -> None:
        self._requests.close()
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._requests.settimeout(SEND_TIMEOUT_S)
        self._started_at, self._process = time.monotonic(), None
        with theirs:
            try:
                self._process = subprocess.Popen(ARGV, stdin=theirs.fileno(), cwd="/", start_new_session=True)
            except OSError as error:
                self._problem = f"{sys.executable}: {error.strerror}"
        if self._pid_path:
            self.publish_pid(self._pid_path)


def _installation() -> list[tuple[int, int] | None]:
    return [file_identity(path) for path in (sys.executable, gpuco.__file__)]
