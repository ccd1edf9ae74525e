"""The agent's end of the launcher."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import gpuco
from gpuco.client.paths import SocketAddress

# Without site-packages it starts in half the time and memory, and no .pth file can start a thread in it.
_LAUNCHER = "import sys; sys.path.append(sys.argv[1]); from gpuco.supervisor.launcher import main; main()"


class Launcher:
    def __init__(self) -> None:
        self._start()

    def launch(self, socket_path: str, journal_path: str, log_path: str) -> socket.socket:
        """A connection to a new supervisor. If the launcher dies first, the connection just closes."""
        if self._process.poll() is not None:
            self._requests.close()
            self._start()
        with contextlib.ExitStack() as cleanup:
            descriptors = [os.open(journal_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)]
            cleanup.callback(os.close, descriptors[0])
            descriptors.append(os.open(log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600))
            cleanup.callback(os.close, descriptors[1])
            listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            Path(socket_path).unlink(missing_ok=True)
            with SocketAddress(socket_path) as address:
                listener.bind(address)
            listener.listen()
            link = connect(socket_path)
            socket.send_fds(self._requests, [b"!"], [listener.fileno(), *descriptors])
        return link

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


def connect(socket_path: str) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    try:
        with SocketAddress(socket_path) as address:
            link.connect(address)
    except OSError:
        link.close()
        raise
    return link
