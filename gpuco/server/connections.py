"""Bounds what one user's connections can take of the agent: descriptors, memory and time."""

from __future__ import annotations

import asyncio
import contextlib
import json
import resource
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import MOST_REQUEST_BYTES

MOST_FOR_A_USER, MOST_IN_ALL, SPARE_DESCRIPTORS = 2000, 10_000, 400
MOST_SILENT, MOST_STALLED = 256, 32  # of one user's; the oldest makes way
REQUEST_TIMEOUT_S, READER_TIMEOUT_S = 10.0, 60.0
SMALL_REQUEST_BYTES = 1 << 18
MOST_CONTAINERS, MOST_VALUES = 1_000_000, 8_000_000  # so that parsing cannot multiply a request's size


class Connections:
    def __init__(self) -> None:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most := min(hard, 2 * MOST_IN_ALL), hard))
        self._most_in_all = max(most // 2, min(MOST_IN_ALL, most - SPARE_DESCRIPTORS))
        self._open: Counter[int] = Counter()
        self._unread_bytes: Counter[int] = Counter()
        self._idling: defaultdict[tuple[int, int], dict[asyncio.StreamWriter, None]] = defaultdict(dict)

    @contextlib.contextmanager
    def admitted(self, uid: int) -> Iterator[None]:
        most = min(MOST_FOR_A_USER, self._most_in_all * 3 // 4)
        if self._open[uid] >= most:
            raise GpucoError(f"You have {most:,} connections to the agent, which is the limit. End some `gpuco wait`.")
        if uid and self._open.total() >= self._most_in_all:
            raise GpucoError("The agent has all the connections that it can take. Try again in a moment.")
        self._open[uid] += 1
        try:
            yield
        finally:
            self._open[uid] -= 1

    async def receive(self, uid: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> dict[str, Any]:
        line = bytearray()
        try:
            with self._idle(uid, writer, MOST_SILENT, REQUEST_TIMEOUT_S):
                while not line.endswith(b"\n") and (chunk := await reader.read(SMALL_REQUEST_BYTES)):
                    chunk = b"".join(chunk.partition(b"\n")[:2])
                    line += chunk
                    self._unread_bytes[uid] += len(chunk)
                    if len(line) > MOST_REQUEST_BYTES:
                        raise InputError(f"A request has at most {MOST_REQUEST_BYTES >> 20} MiB. Send it in parts.")
                    if len(line) > SMALL_REQUEST_BYTES and self._unread_bytes[uid] > 2 * MOST_REQUEST_BYTES:
                        raise GpucoError("Too many large requests of yours are on their way. Send one at a time.")
        finally:
            self._unread_bytes[uid] -= len(line)
        return _parse(line)

    async def send(self, uid: int, writer: asyncio.StreamWriter, message: dict[str, Any]) -> None:
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(json.dumps(message).encode() + b"\n")
        if writer.transport.get_write_buffer_size():
            writer.transport.set_write_buffer_limits(0)
            with self._idle(uid, writer, MOST_STALLED, READER_TIMEOUT_S):
                await writer.drain()

    @contextlib.contextmanager
    def _idle(self, uid: int, writer: asyncio.StreamWriter, most: int, timeout_s: float) -> Iterator[None]:
        """While it is the client's turn."""
        alike = self._idling[uid, most]
        if len(alike) >= most:
            del alike[oldest := next(iter(alike))]
            oldest.transport.abort()
        alike[writer] = None
        timer = asyncio.get_running_loop().call_later(timeout_s, writer.transport.abort)
        try:
            yield
        finally:
            timer.cancel()
            alike.pop(writer, None)


def _parse(line: bytearray) -> dict[str, Any]:
    if line.count(b"[") + line.count(b"{") > MOST_CONTAINERS or line.count(b",") > MOST_VALUES:
        raise InputError("The request holds too many values. Send it in parts.")
    try:
        if isinstance(message := json.loads(line), dict):
            return message
    except (ValueError, RecursionError):
        pass
    raise InputError("A request is one line with a JSON object.")
