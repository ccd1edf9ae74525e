"""Limits the agent's resources that one user's connections can use: descriptors, memory and time."""

from __future__ import annotations

import asyncio
import contextlib
import json
import resource
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import MAX_REQUEST_BYTES

MAX_PER_USER, MAX_TOTAL, SPARE_DESCRIPTORS = 2000, 10_000, 400
MAX_SILENT, MAX_STALLED = 256, 32  # per user; beyond that, the oldest connection is closed
REQUEST_TIMEOUT_S, READER_TIMEOUT_S = 10.0, 60.0
SMALL_REQUEST_BYTES = 1 << 18
MAX_CONTAINERS, MAX_VALUES = 1_000_000, 8_000_000  # so that parsing cannot multiply a request's size


class Connections:
    def __init__(self, are_relayed: bool = False, max_per_user: int = MAX_PER_USER) -> None:
        """Relayed ones all come from root or from one account, for users whom their nodes have already limited."""
        self.are_relayed, self._max_per_user = are_relayed, MAX_TOTAL if are_relayed else max_per_user
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit := min(hard, 2 * MAX_TOTAL), hard))
        self._max_total = max(limit // 2, min(MAX_TOTAL, limit - SPARE_DESCRIPTORS))
        self._open: Counter[int] = Counter()
        self._unread_bytes: Counter[int] = Counter()
        self._waiting: defaultdict[tuple[int, int], dict[asyncio.StreamWriter, None]] = defaultdict(dict)

    @contextlib.contextmanager
    def admitted(self, uid: int) -> Iterator[None]:
        limit = min(self._max_per_user, self._max_total * 3 // 4)
        if self._open[uid] >= limit:
            raise GpucoError(
                f"You have {limit:,} connections to the agent, which is the limit. Stop some `gpuco wait`."
            )
        if uid and self._open.total() >= self._max_total:
            raise GpucoError("The agent has reached its connection limit. Try again in a moment.")
        self._open[uid] += 1
        try:
            yield
        finally:
            self._open[uid] -= 1

    async def receive(self, uid: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> dict[str, Any]:
        line = bytearray()
        try:
            with self._waiting_for_client(uid, writer, MAX_SILENT, REQUEST_TIMEOUT_S):
                while not line.endswith(b"\n") and (chunk := await reader.read(SMALL_REQUEST_BYTES)):
                    chunk = b"".join(chunk.partition(b"\n")[:2])
                    line += chunk
                    self._unread_bytes[uid] += len(chunk)
                    if len(line) > MAX_REQUEST_BYTES:
                        raise InputError(f"A request can be at most {MAX_REQUEST_BYTES >> 20} MiB. Send it in parts.")
                    if len(line) > SMALL_REQUEST_BYTES and self._unread_bytes[uid] > 2 * MAX_REQUEST_BYTES:
                        raise GpucoError("You are sending too many large requests at once. Send one at a time.")
        finally:
            self._unread_bytes[uid] -= len(line)
        return _parse(line)

    async def send(self, uid: int, writer: asyncio.StreamWriter, message: dict[str, Any]) -> None:
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(json.dumps(message).encode() + b"\n")
        if writer.transport.get_write_buffer_size():
            writer.transport.set_write_buffer_limits(0)
            with self._waiting_for_client(uid, writer, MAX_STALLED, READER_TIMEOUT_S):
                await writer.drain()

    @contextlib.contextmanager
    def _waiting_for_client(
        self, uid: int, writer: asyncio.StreamWriter, limit: int, timeout_s: float
    ) -> Iterator[None]:
        """Close the connection if the client takes too long, or if the user has too many that are waiting."""
        writers = self._waiting[uid, limit]
        if len(writers) >= limit and not self.are_relayed:
            del writers[oldest := next(iter(writers))]
            oldest.transport.abort()
        writers[writer] = None
        timer = asyncio.get_running_loop().call_later(timeout_s, writer.transport.abort)
        try:
            yield
        finally:
            timer.cancel()
            writers.pop(writer, None)


def _parse(line: bytearray) -> dict[str, Any]:
    if line.count(b"[") + line.count(b"{") > MAX_CONTAINERS or line.count(b",") > MAX_VALUES:
        raise InputError("The request has too many values. Send it in parts.")
    try:
        if isinstance(message := json.loads(line), dict):
            return message
    except (ValueError, RecursionError):
        pass
    raise InputError("A request must be one line with a JSON object.")
