"""Measures the speed between two nodes: one sends zeros over TCP for a moment, and the other counts them.

That finds slow paths, but not that several of them share one uplink. Only the config's racks tell that.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import time

SEND_S, TIMEOUT_S = 0.5, 8.0
BLOCK_BYTES = 1 << 20


async def open_sink(address: str) -> int:
    """Listen for one sender, who is told the rate at the end. Return the port."""
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    listener.settimeout(TIMEOUT_S)
    port: int = listener.getsockname()[1]
    asyncio.get_running_loop().run_in_executor(None, _count, listener)
    return port


def send_mib_s(address: str, port: int) -> float | None:
    """Return the rate at which the sink received, or None if it could not be reached."""
    with contextlib.suppress(OSError, ValueError), socket.create_connection((address, port), TIMEOUT_S) as link:
        block, until = bytes(BLOCK_BYTES), time.monotonic() + SEND_S
        while time.monotonic() < until:
            link.send(block)
        link.shutdown(socket.SHUT_WR)
        return float(link.recv(64))
    return None


def _count(listener: socket.socket) -> None:
    with contextlib.suppress(OSError), listener, listener.accept()[0] as link:
        link.settimeout(TIMEOUT_S)
        buffer, total_bytes, began_at = bytearray(BLOCK_BYTES), 0, time.monotonic()
        while time.monotonic() < began_at + TIMEOUT_S and (count := link.recv_into(buffer)):
            total_bytes += count
        link.sendall(repr(total_bytes / 2**20 / (time.monotonic() - began_at)).encode())
