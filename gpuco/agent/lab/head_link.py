"""Sends a user's request to the lab's head, through the lab's account on this node."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.membership import is_head_silent
from gpuco.agent.seals.users import user_of
from gpuco.common.errors import GpucoError, HeadDownError, InputError, NoAgentError, VersionMismatchError
from gpuco.common.limits import MAX_REQUEST_BYTES
from gpuco.common.paths import Home, SocketAddress
from gpuco.model.job import OPEN_STATES
from gpuco.model.lab import LabCaller
from gpuco.model.plain import to_plain
from gpuco.protocol import versions
from gpuco.protocol.requests import Request
from gpuco.protocol.wire import read_reply, request_line
from gpuco.queue.store.job_rows import in_states
from gpuco.server.access import group_names, peer_of

T = TypeVar("T")
HEAD_DOWN = "The lab's head is out of reach, and running jobs go on. `gpuco cluster status` tells why."
STANDALONE = "An administrator can let this node take work by itself: `sudo gpuco cluster standalone --system`."
COPIES_NAMED = 5
HEAD_GONE = "The lab's head went away before it answered. Once it is back, check `gpuco queue`."


async def ask_head(caller: NodeCaller, request: Request[T], **arguments: Any) -> T:
    """Return the whole reply."""
    items: list[Any] = []

    async def collect(message: dict[str, Any]) -> None:
        items.extend(message["part"])

    result = await relay(caller, request, arguments, collect)
    return cast(T, items or result)


async def relay(
    caller: NodeCaller, request: str, arguments: dict[str, Any], send_part: Callable[[dict[str, Any]], Awaitable[None]]
) -> Any:
    """Pass on each part of the reply, and return its result."""
    who = to_plain(LabCaller(user_of(caller.peer), group_names(caller.peer)))
    if len(line := request_line(request, arguments | {"caller": who})) > MAX_REQUEST_BYTES:
        raise InputError(f"Once sealed, the request is over {MAX_REQUEST_BYTES >> 20} MiB. Send it in parts.")
    reader, writer = await _connect(caller)
    with contextlib.closing(writer):
        writer.write(line)
        while "result" not in (reply := await _next_reply(caller, reader)):
            await send_part(reply)
        return reply["result"]


def _head_down(caller: NodeCaller) -> HeadDownError:
    lab, jobs = lab_of(caller), caller.queue.store.jobs
    own = f"{in_states(OPEN_STATES)} AND user = ? AND json_extract(job, '$.lab_id')"
    lab_ids = jobs.column_of("json_extract(job, '$.lab_id')", jobs.ids_where(own, caller.user, most=COPIES_NAMED))
    copies = ", ".join(f"c{lab_id} is {lab.node.name}:{job_id}" for job_id, lab_id in lab_ids.items())
    here = copies and f"For `logs` and `cancel` on this node, {copies}."
    return HeadDownError(" ".join(filter(None, (HEAD_DOWN, here, None if lab.works_alone else STANDALONE))))


async def _connect(caller: NodeCaller) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    node = lab_of(caller).node
    if is_head_silent(caller) and not node.is_head:
        raise _head_down(caller)
    try:
        with SocketAddress(Home(caller.queue.home.lab_account_dir, system=False).own_cluster().socket) as address:
            reader, writer = await asyncio.open_unix_connection(address, limit=MAX_REQUEST_BYTES)
    except OSError:
        raise _head_down(caller) from None
    # The account could make that path lead to any socket, where a user's request would then count as root's.
    if peer_of(writer.get_extra_info("socket")).owner.uid != node.account_uid:
        writer.close()
        raise _head_down(caller)
    return reader, writer


async def _next_reply(caller: NodeCaller, reader: asyncio.StreamReader) -> dict[str, Any]:
    try:
        return read_reply(await reader.readuntil(b"\n"))
    except HeadDownError:
        raise _head_down(caller) from None
    except (asyncio.IncompleteReadError, ConnectionError):
        raise NoAgentError(HEAD_GONE) from None
    except VersionMismatchError as error:
        raise GpucoError(str(versions.mismatch(versions.NODE, versions.HEAD, error.other_version))) from None
    except (asyncio.LimitOverrunError, ValueError, KeyError, TypeError):
        raise GpucoError("The lab's head sent what is no reply. An administrator can see its log.") from None
