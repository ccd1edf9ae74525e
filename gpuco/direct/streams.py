"""Copies a process's output."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Iterator

STDIN, STDOUT, STDERR = 0, 1, 2
CHUNK_BYTES = 1 << 16
LINGER_S = 1.0  # for a `tee` that outlives the process
MAX_PIPE_BYTES = 1 << 20


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # another process has made it non-blocking
            _readiness({descriptor: select.POLLOUT}, None)


def read_some(descriptor: int) -> bytes:
    """Wait for the next chunk. It is empty at the end."""
    _readiness({descriptor: select.POLLIN}, None)
    return os.read(descriptor, CHUNK_BYTES)


def output_of(descriptor: int, ended_fd: int) -> Iterator[bytes]:
    """Yield what a process writes. `ended_fd` can be read once it has ended: a daemon may keep its output open."""
    while ended_fd not in _readiness(dict.fromkeys((descriptor, ended_fd), select.POLLIN), None):
        if not (chunk := _read(descriptor)):
            return
        yield chunk
    gives_up_at, left_bytes = time.monotonic() + LINGER_S, MAX_PIPE_BYTES
    while left_bytes > 0 and _readiness({descriptor: select.POLLIN}, max(0.0, gives_up_at - time.monotonic())):
        if not (chunk := _read(descriptor)):
            return
        left_bytes -= len(chunk) if time.monotonic() > gives_up_at else 0
        yield chunk


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, CHUNK_BYTES)
    except OSError:  # that is how a terminal ends
        return b""


def _readiness(events: dict[int, int], timeout_s: float | None) -> list[int]:
    poll = select.poll()
    for descriptor, event in events.items():
        poll.register(descriptor, event)
    return [descriptor for descriptor, _ in poll.poll(None if timeout_s is None else 1000 * timeout_s)]
