"""Binds and connects Unix sockets, however long their paths."""

from __future__ import annotations

import select
import socket
from pathlib import Path

from gpuco.common.paths import SocketAddress


def rebind(listener: socket.socket, socket_path: Path) -> None:
    """Bind to the path, in place of any socket that a crash has left there."""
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


def has_hung_up(link: socket.socket) -> bool:
    """Whether the other end has closed the connection. One that has only finished sending has not."""
    poller = select.poll()
    poller.register(link.fileno(), select.POLLHUP)
    return bool(poller.poll(0))
