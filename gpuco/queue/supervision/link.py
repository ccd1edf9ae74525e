"""The agent's end of a supervisor's socket."""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
from typing import Any

from gpuco.attempt.messages import Order, Spec
from gpuco.supervisor import journal

MAX_FACT_BYTES = 2 << 20  # in one line, and in the orders that wait for a supervisor
READS_AT_ONCE, PAUSE_S = 16, 0.02  # so that a flood of facts cannot take the agent's time


class SocketLink:
    """It is a `ports.Link`. It sends at once, without waiting for the event loop."""

    def __init__(self, link: socket.socket, spec: Spec | None = None) -> None:
        link.setblocking(False)
        self._link, self._loop = link, asyncio.get_running_loop()
        self._unread = b""
        self._unsent = json.dumps(spec).encode() + b"\n" if spec else b""
        self._readable, self._reads = asyncio.Event(), 0
        self._flush()

    async def receive(self) -> dict[str, Any] | None:
        while self._is_open and len(self._unread) <= MAX_FACT_BYTES:
            self._reads += 1
            if self._reads % READS_AT_ONCE == 0:
                await asyncio.sleep(PAUSE_S)
            try:
                if not (data := self._link.recv(1 << 16)):
                    break
            except BlockingIOError:
                await self._until_readable()
                continue
            except OSError:
                break
            lines, _, self._unread = (self._unread + data).rpartition(b"\n")
            if facts := journal.decode(lines):
                return facts
        return None

    def send(self, order: Order) -> None:
        if self._is_open and len(self._unsent) < MAX_FACT_BYTES:
            self._unsent += json.dumps(order).encode() + b"\n"
            self._flush()

    def close(self) -> None:
        if self._is_open:
            self._loop.remove_reader(self._link)
            self._loop.remove_writer(self._link)
            self._link.close()
            self._readable.set()

    @property
    def _is_open(self) -> bool:
        return self._link.fileno() >= 0

    async def _until_readable(self) -> None:
        self._readable.clear()
        self._loop.add_reader(self._link, self._readable.set)
        await self._readable.wait()
        if self._is_open:
            self._loop.remove_reader(self._link)

    def _flush(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                self._unsent = self._unsent[self._link.send(self._unsent) :]
        except OSError:  # it has gone, but its last facts can still be read
            self._unsent = b""
        if self._unsent:
            self._loop.add_writer(self._link, self._flush)
        else:
            self._loop.remove_writer(self._link)
