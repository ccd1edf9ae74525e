"""The Unix socket: a line of JSON in, a line of JSON out. The kernel says who is calling."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import logging
import os
import socket
import sqlite3
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import Any

from gpuco.agent.handlers import Handlers
from gpuco.client.connection import PROTOCOL
from gpuco.common.errors import GpucoError, InputError
from gpuco.model.plain import SchemaError, keyword_arguments
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.service import QueueService
from gpuco.queue.store.schema import is_damage
from gpuco.queue.supervision.launcher import rebind
from gpuco.server.access import Peer, peer_of
from gpuco.server.connections import Connections

IN_EVERY_PROTOCOL = ("shutdown", "ping", "show", "wait")  # `wait` and `logs -f` outlast an upgrade
RESTART = "After an upgrade, restart it: `gpuco agent --stop`, then `gpuco agent --detach`. Jobs keep running."

Send = Callable[[dict[str, Any]], Awaitable[None]]
log = logging.getLogger(__name__)


async def serve(agent: QueueService, handlers: Handlers) -> asyncio.Server:
    listener = socket.socket(socket.AF_UNIX)
    rebind(listener, Path(agent.home.socket))  # the agent's lock is held
    if agent.node.has_users:
        os.chmod(agent.home.socket, 0o666)
    server = await asyncio.start_unix_server(
        functools.partial(_talk, agent, handlers, Connections()), sock=listener, backlog=64
    )
    listener.listen(4096)  # asyncio takes its own figure also for how many it accepts at once
    return server


async def _talk(
    agent: QueueService,
    handlers: Handlers,
    limits: Connections,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
        connection = writer.get_extra_info("socket")
        peer = peer_of(connection)
        send, reply = functools.partial(limits.send, peer.owner.uid, writer), dict[str, Any]()
        try:
            with limits.admitted(peer.owner.uid):
                message = await limits.receive(peer.owner.uid, reader, writer)
                result = _begin(agent, handlers, peer, connection.fileno(), message, send)
                reply["result"] = await _unless_hung_up(result, reader) if inspect.iscoroutine(result) else result
        except ConnectionError:
            raise
        except Exception as error:
            reply = {"error": _explained(agent, error), "input": isinstance(error, InputError)}
        await send(reply)


def _explained(agent: QueueService, error: Exception) -> str:
    if isinstance(error, GpucoError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The agent has too little memory for this request. Send it in parts."
    if is_damage(error):
        agent.fail(error)
        return f"The agent's database is damaged ({error}), so it ends. Jobs go on. See `gpuco agent --recover`."
    if isinstance(error, sqlite3.OperationalError):
        return f"Nothing was stored: {error}. Make room on the disk of {agent.home.state_dir}. Running jobs go on."
    log.error("A request failed", exc_info=error)
    return f"The agent failed on this request ({error!r}). This is a bug; its log has the details."


def _begin(
    agent: QueueService, handlers: Handlers, peer: Peer, connection_fd: int, message: dict[str, Any], send: Send
) -> Any:
    if peer.owner.uid != os.geteuid() and not agent.node.has_users:
        raise GpucoError("This agent belongs to another user. Unset GPUCO_HOME, or set it to a folder of your own.")
    protocol, name = message.pop("protocol", None), str(message.pop("request", None))
    if name not in handlers or (protocol != PROTOCOL and name not in IN_EVERY_PROTOCOL):
        raise GpucoError(f"The agent does not know the request {name[:40]!r} of protocol {protocol!r:.20}. {RESTART}")
    try:
        arguments = keyword_arguments(handlers[name], message)
    except SchemaError as error:
        raise InputError(f"The agent refused the request: {error}") from None
    message.clear()
    agent.catch_up()
    result = handlers[name](CallerAt(agent, peer, connection_fd), **arguments)
    if isinstance(result, AsyncGenerator):
        return _in_parts(result, send) if protocol == PROTOCOL else _at_once(result)
    return result


async def _in_parts(parts: AsyncGenerator[list[Any], None], send: Send) -> list[Any]:
    async with contextlib.aclosing(parts):
        async for part in parts:
            await send({"part": part})
    return []


async def _at_once(parts: AsyncGenerator[list[Any], None]) -> list[Any]:
    return [item async for part in parts for item in part]


async def _unless_hung_up(work: Any, reader: asyncio.StreamReader) -> Any:
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(reader.read(1))
    try:
        await asyncio.wait((working, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        if hanging_up.done():
            hanging_up.exception()  # it is no news
        if not working.done():
            raise ConnectionResetError
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()
