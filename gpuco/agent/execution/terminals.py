"""Tracks the `gpuco run` commands that wait for their turn. Each supervises its own job, in place of the launcher."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator

TIMEOUT_S = 10.0  # real time, for one that is finding a restarted agent


class Terminals:
    def __init__(self) -> None:
        self._waiting: dict[int, tuple[int, asyncio.Future[None]]] = {}  # by job: its connection, and its turn
        self._arrived = asyncio.Event()

    def is_attended(self, job_id: int) -> bool:
        return job_id in self._waiting

    @contextlib.contextmanager
    def attending(self, job_id: int, connection_fd: int) -> Iterator[asyncio.Future[None]]:
        """Register a waiting terminal. The future is done once the job has been handed to it."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting[job_id] = (os.dup(connection_fd), turn)
        self._arrived.set()
        self._arrived.clear()
        try:
            yield turn
        finally:
            os.close(self._waiting.pop(job_id)[0])

    async def await_arrival(self, job_id: int) -> bool:
        async def arrival() -> None:
            while job_id not in self._waiting:
                await self._arrived.wait()

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(arrival(), TIMEOUT_S)
        return job_id in self._waiting

    def hand_over(self, job_id: int, descriptors: list[int]) -> None:
        connection_fd, turn = self._waiting[job_id]
        with socket.socket(fileno=os.dup(connection_fd)) as connection:
            socket.send_fds(connection, [b" "], descriptors)
        if not turn.done():
            turn.set_result(None)
