"""The agent's end of the launcher."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gpuco
from gpuco.common.paths import SocketAddress
from gpuco.model.job import Owner

# Without site-packages it starts in half the time and memory, and no .pth file can start a thread in it.
_LAUNCHER = "import sys; sys.path.append(sys.argv[1]); from gpuco.supervisor.launcher import main; main()"


class Launcher:
    def __init__(self) -> None:
        self._start()

    def hand_over(self, descriptors: list[int], log_path: str, owner: Owner | None, lock_fds: list[int]) -> None:
        """If the launcher dies before it has forked a supervisor, the link just closes."""
        if self._process.poll() is not None:
            self._requests.close()
            self._start()
        log_fd = os.open(log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        try:
            if owner:
                os.fchown(log_fd, owner.uid, owner.gid)
            socket.send_fds(self._requests, [b"!"], [*descriptors, log_fd, *lock_fds])
        finally:
            os.close(log_fd)

    def close(self) -> None:
        self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._requests.settimeout(5)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(Path(gpuco.__file__).parent.parent)],
                stdin=theirs.fileno(),
                cwd="/",
                start_new_session=True,
            )


@contextlib.contextmanager
def new_link(socket_path: Path, journal_path: Path) -> Iterator[tuple[socket.socket, list[int]]]:
    """A connection to a supervisor that is yet to be, and what to hand it: its listening socket and its journal."""
    with contextlib.ExitStack() as cleanup:
        journal_fd = os.open(journal_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        cleanup.callback(os.close, journal_fd)
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        rebind(listener, socket_path)
        listener.listen()
        link = connect(socket_path)
        try:
            yield link, [listener.fileno(), journal_fd]
        except BaseException:
            link.close()
            raise


def rebind(listener: socket.socket, socket_path: Path) -> None:
    """In place of any socket that a crash has left there."""
    socket_path.unlink(missing_ok=True)
    with SocketAddress(str(socket_path)) as address:
        listener.bind(address)


def connect(socket_path: Path) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    try:
        with SocketAddress(str(socket_path)) as address:
            link.connect(address)
    except OSError:
        link.close()
        raise
    return link
