"""The one Ray actor, of which each node has one. It acts there as the cluster's user, and mainly passes on requests."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from gpuco.cluster.host import Host
from gpuco.common.paths import SocketAddress
from gpuco.protocol.wire import request_line


class Relay:
    def __init__(self, agent_socket: str, cluster_socket: str, address: str = "127.0.0.1") -> None:
        self._sockets, self._host = {"agent": agent_socket, "cluster": cluster_socket}, Host(address)

    async def uid(self) -> int:
        return os.getuid()

    async def stream(self, target: str, line: bytes) -> AsyncIterator[bytes]:
        """Send a request, and yield the reply as it comes. It is empty if nothing listens there."""
        try:
            with SocketAddress(self._sockets[target]) as address:
                reader, writer = await asyncio.open_unix_connection(address)
        except OSError:
            return
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(line)
            while chunk := await reader.read(1 << 16):
                yield chunk

    async def call(self, target: str, request: str, arguments: dict[str, Any]) -> bytes:
        return b"".join([chunk async for chunk in self.stream(target, request_line(request, arguments))])

    async def on_host(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._host, method)(*arguments)
