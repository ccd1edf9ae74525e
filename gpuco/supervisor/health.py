"""Asks a service for /health, if it is known to speak HTTP.

No other socket is touched. A stray connection can fail NCCL's start-up, or a server that trusts what it reads.
"""

from __future__ import annotations

import contextlib
import socket

from gpuco.supervisor.service_ports import model_server, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from gpuco.supervisor.listeners import TcpSocket

    Health = Literal["answers", "unavailable", "silent", "not_asked"]

TIMEOUT_S = 5.0  # real time
MAX_SCRIPT_BYTES = 1 << 20
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\nUser-Agent: gpuco\r\nConnection: close\r\n\r\n"


def health_of(listener: TcpSocket, holder_pid: int) -> Health:
    """It can block, on the socket or on the script's file server."""
    if not _has_health_route(holder_pid):
        return "not_asked"
    address = LOOPBACK.get(listener.address, listener.address)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as client:
        client.settimeout(TIMEOUT_S)
        client.bind((address, 0))  # which fails unless the address is this machine's
        client.connect((address, listener.port))
        client.sendall(REQUEST)
        with client.makefile("rb") as reply:
            status = reply.readline(200).split()
            with contextlib.suppress(OSError):
                reply.read(1 << 16)  # or the server would log a broken pipe
        if status[1:] and status[0].startswith(b"HTTP/"):
            return "unavailable" if status[1] == b"503" else "answers"
    return "silent"


def _has_health_route(pid: int) -> bool:
    """Whether the process is a known model server, or has that path in its command or its Python script."""
    words = words_of(pid)
    texts = [word.encode(errors="replace") for word in words]
    if script := next((word for word in words if word.endswith(".py")), None):
        path = script if script.startswith("/") else f"/proc/{pid}/cwd/{script}"
        with contextlib.suppress(OSError), open(path, "rb") as file:
            texts.append(file.read(MAX_SCRIPT_BYTES))
    return bool(model_server(words)) or any(b'"/health"' in text or b"'/health'" in text for text in texts)
