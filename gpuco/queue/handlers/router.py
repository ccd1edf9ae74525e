"""Finds the handler of a request, and checks the request's arguments against the handler's annotations."""

from __future__ import annotations

import inspect
import logging
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from gpuco.common.errors import GpucoError, InputError
from gpuco.model.plain import SchemaError, keyword_arguments
from gpuco.protocol.requests import Request
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.service import QueueService
from gpuco.queue.store.schema import is_damage
from gpuco.server.listener import Incoming

Reply = TypeVar("Reply")
Route = tuple[str, Callable[..., Any]]
log = logging.getLogger(__name__)


def route(request: Request[Reply], handler: Callable[..., Reply | Awaitable[Reply] | AsyncIterator[Reply]]) -> Route:
    """Pair a request with its handler. This is where mypy checks the type of the handler's reply."""
    return request, handler


def checked_arguments(handler: Callable[..., Any], plain: dict[str, Any]) -> dict[str, Any]:
    """Return the handler's arguments, and empty `plain`, since a sweep's are large."""
    try:
        return keyword_arguments(handler, plain)
    except SchemaError as error:
        raise InputError(f"The agent refused the request: {error}") from None
    finally:
        plain.clear()


async def result_of(handled: Any) -> Any:
    """Return a handler's whole reply, whether it gave that, a coroutine, or the parts of a list."""
    if isinstance(handled, AsyncGenerator):
        return [item async for part in handled for item in part]
    return await handled if inspect.iscoroutine(handled) else handled


class Router:
    def __init__(self, queue: QueueService, routes: list[Route]) -> None:
        """Of two routes for one request, the later counts."""
        self._queue, self._handlers = queue, dict(routes)

    def knows(self, name: str) -> bool:
        return name in self._handlers

    def handle(self, request: Incoming) -> Any:
        handler, caller = self._handlers[request.name], self.caller_of(request)
        arguments = checked_arguments(handler, request.arguments)
        self._queue.catch_up()
        return handler(caller, **arguments)

    def caller_of(self, request: Incoming) -> CallerAt[QueueService]:
        return CallerAt(self._queue, request.peer, request.connection_fd)

    def explain(self, error: Exception) -> GpucoError:
        if isinstance(error, MemoryError):
            return GpucoError("The agent has too little memory for this request. Send it in parts.")
        if is_damage(error):
            self._queue.fail(error)
            return GpucoError(
                f"The agent's database is damaged ({error}), so it ends. Jobs go on. See `gpuco agent --recover`."
            )
        if isinstance(error, sqlite3.OperationalError):
            folder = self._queue.home.state_dir
            return GpucoError(f"Nothing was stored: {error}. Make room on the disk of {folder}. Running jobs go on.")
        log.error("A request failed", exc_info=error)
        return GpucoError(f"The agent failed on this request ({error!r}). This is a bug; its log has the details.")
