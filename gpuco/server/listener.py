"""Listens on a Unix socket, and passes each request to a service. The kernel says who is calling."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import logging
import os
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gpuco.common.errors import GpucoError, InputError, NotAllowedError
from gpuco.common.paths import file_identity
from gpuco.common.sockets import has_hung_up, rebind
from gpuco.protocol import versions
from gpuco.protocol.wire import error_reply, read_request
from gpuco.server.access import Peer, peer_of
from gpuco.server.connections import Connections

CHECK_EVERY_S = 1.0  # real time

Send = Callable[[dict[str, Any]], Awaitable[None]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Incoming:
    name: str
    arguments: dict[str, Any]
    peer: Peer
    connection_fd: int
    send: Send | None = None  # for a service that passes on another's reply, and so learns late if that has parts


class Service(Protocol):
    def knows(self, name: str) -> bool: ...

    def handle(self, request: Incoming) -> Any:
        """Return the reply, a coroutine that gives it, or an async generator of the parts of a list."""

    def explain(self, error: Exception) -> GpucoError:
        """Turn an unexpected error into one for the user."""


class Listener:
    def __init__(
        self,
        path: str,
        service: Service,
        for_all_users: bool,
        side: versions.Side = versions.AGENT,
        connections: Connections | None = None,
    ) -> None:
        """The caller must hold the lock that makes it the only one to serve this path."""
        self._path, self._service, self._for_all_users, self._side = path, service, for_all_users, side
        self._connections = connections or Connections()
        self._server: asyncio.Server | None = None
        self._identity: tuple[int, int] | None = None
        self._is_closed = False

    async def listen(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        rebind(listener, Path(self._path))
        self._identity = file_identity(self._path)
        if self._for_all_users:
            os.chmod(self._path, 0o666)
        self._server = await asyncio.start_unix_server(self._serve, sock=listener, backlog=64)
        listener.listen(4096)  # asyncio takes its own figure also for how many it accepts at once

    async def keep_listening(self, check: Callable[[], None] = lambda: None) -> None:
        """Listen again whenever the socket's file is deleted or replaced. `check` raises if the path is not ours."""
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            with contextlib.suppress(OSError):  # as on a full disk; the next round tries again
                check()
                if not self._has_its_file():
                    await self._stop_listening()
                    await self.listen()
                    log.warning("%s had been deleted or replaced, so it was made again", self._path)

    async def close(self) -> None:
        """A request that has not been answered by now may be dropped, as if the service had ended already."""
        self._is_closed = True
        await self._stop_listening()

    async def _stop_listening(self) -> None:
        if self._has_its_file():
            os.unlink(self._path)
        server, self._server, self._identity = self._server, None, None
        if server:
            asyncio.get_running_loop().remove_reader(server.sockets[0].fileno())
            await asyncio.sleep(0)  # asyncio fails on a connection that it has accepted, but not yet set up
            server.close()

    def _has_its_file(self) -> bool:
        return self._identity is not None and file_identity(self._path) == self._identity

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            connection = writer.get_extra_info("socket")
            peer, limits = peer_of(connection), self._connections
            send = functools.partial(limits.send, peer.owner.uid, writer)
            try:
                with limits.admitted(peer.owner.uid):
                    message = await limits.receive(peer.owner.uid, reader, writer)
                    if writer.is_closing() or has_hung_up(connection):  # it gave up, and told its user of a failure
                        return
                    result = self._begin(peer, connection.fileno(), message, send)
                    reply = {"result": await _unless_hung_up(result, reader) if inspect.iscoroutine(result) else result}
            except ConnectionError:
                raise
            except Exception as error:
                if self._is_closed and not isinstance(error, GpucoError):  # the service has closed its store
                    return
                reply = error_reply(error if isinstance(error, GpucoError) else self._service.explain(error))
            await send(reply)

    def _begin(self, peer: Peer, connection_fd: int, message: dict[str, Any], send: Send) -> Any:
        is_relayed_by_root = self._connections.are_relayed and peer.owner.uid == 0
        if peer.owner.uid != os.geteuid() and not (self._for_all_users or is_relayed_by_root):
            raise NotAllowedError("This agent is another user's. Unset GPUCO_HOME, or set it to a folder of your own.")
        name, arguments = read_request(message, self._side)
        if not self._service.knows(name):
            raise InputError(f"There is no request {name[:40]!r} for {self._side.name}.")
        result = self._service.handle(Incoming(name, arguments, peer, connection_fd, send))
        return _send_in_parts(result, send) if isinstance(result, AsyncGenerator) else result


async def _send_in_parts(parts: AsyncGenerator[list[Any], None], send: Send) -> list[Any]:
    async with contextlib.aclosing(parts):
        async for part in parts:
            await send({"part": part})
    return []


async def _unless_hung_up(work: Any, reader: asyncio.StreamReader) -> Any:
    """Await the work, but cancel it if the client hangs up."""
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(reader.read(1))
    try:
        await asyncio.wait((working, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        if hanging_up.done():
            hanging_up.exception()  # or asyncio would log it
        if not working.done():
            raise ConnectionResetError
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()
