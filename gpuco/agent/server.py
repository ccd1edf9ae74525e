"""The Unix socket: a line of JSON in, a line of JSON out. The kernel says who is calling."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import json
import logging
import os
import pwd
import socket
import sqlite3
import struct
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from gpuco.agent.handlers import HANDLERS
from gpuco.agent.handlers.caller import Caller
from gpuco.agent.service import Agent
from gpuco.client.connection import PROTOCOL
from gpuco.client.errors import GpucoError, InputError
from gpuco.client.limits import MOST_REQUEST_BYTES
from gpuco.client.paths import SocketAddress
from gpuco.model.plain import SchemaError, keyword_arguments

IN_EVERY_PROTOCOL = ("shutdown", "ping", "show", "wait")  # `wait` and `logs -f` outlast an upgrade
RESTART = "After an upgrade, restart it: `gpuco agent --stop`, then `gpuco agent --detach`. Jobs keep running."
log = logging.getLogger(__name__)


async def serve(agent: Agent) -> asyncio.Server:
    listener = socket.socket(socket.AF_UNIX)
    Path(agent.home.socket).unlink(missing_ok=True)  # left by a crash; the agent's lock is held
    with SocketAddress(agent.home.socket) as address:
        listener.bind(address)
    talk = functools.partial(_talk, agent)
    return await asyncio.start_unix_server(talk, sock=listener, limit=MOST_REQUEST_BYTES, backlog=1024)


async def _talk(agent: Agent, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(ConnectionError, asyncio.CancelledError), contextlib.closing(writer):
        reply: dict[str, Any]
        try:
            reply = {"result": await _answer(agent, reader, writer)}
        except GpucoError as error:
            reply = {"error": str(error), "input": isinstance(error, InputError)}
        except sqlite3.Error as error:
            reply = {"error": f"The agent cannot use its database: {error}. Check the disk of {agent.home.state_dir}."}
        except ConnectionError:
            raise
        except Exception as error:
            log.exception("A request failed")
            reply = {"error": f"The agent failed on this request ({error!r}). This is a bug; its log has the details."}
        await _send(writer, reply)


async def _send(writer: asyncio.StreamWriter, message: dict[str, Any]) -> None:
    writer.write(json.dumps(message).encode() + b"\n")
    await writer.drain()


async def _answer(agent: Agent, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Any:
    connection = writer.get_extra_info("socket")
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        message = dict(json.loads(await reader.readline()))
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"A request is one line with a JSON object, of at most {MOST_REQUEST_BYTES >> 20} MiB."
        ) from None
    if uid != os.geteuid():
        raise GpucoError("This agent belongs to another user. Unset GPUCO_HOME, or set it to a folder of your own.")
    protocol, name = message.pop("protocol", None), str(message.pop("request", None))
    if name not in HANDLERS or (protocol != PROTOCOL and name not in IN_EVERY_PROTOCOL):
        raise GpucoError(f"The agent does not know the request {name!r} of protocol {protocol!r}. {RESTART}")
    try:
        arguments = keyword_arguments(HANDLERS[name], message)
    except SchemaError as error:
        raise InputError(f"The agent refused the request: {error}") from None
    result = HANDLERS[name](Caller(agent, _user_name(uid), connection.fileno()), **arguments)
    if isinstance(result, AsyncGenerator):
        result = _in_parts(result, writer) if protocol == PROTOCOL else _at_once(result)
    return await _unless_hung_up(result, reader) if inspect.iscoroutine(result) else result


async def _in_parts(parts: AsyncGenerator[list[Any], None], writer: asyncio.StreamWriter) -> list[Any]:
    async with contextlib.aclosing(parts):
        async for part in parts:
            await _send(writer, {"part": part})
    return []


async def _at_once(parts: AsyncGenerator[list[Any], None]) -> list[Any]:
    return [item async for part in parts for item in part]


async def _unless_hung_up(work: Any, reader: asyncio.StreamReader) -> Any:
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(reader.read(1))
    try:
        await asyncio.wait((working, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            hanging_up.exception()  # it is no news
            raise ConnectionResetError
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()


@functools.cache
def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in a container
        return str(uid)
