"""Finds the handler of a request, and checks the request's arguments against the handler's annotations."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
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


class Router:
    def __init__(self, queue: QueueService, routes: list[Route]) -> None:
        """Of two routes for one request, the later counts."""
        self._queue, self._handlers = queue, dict(routes)

    def knows(self, name: str) -> bool:
        return name in self._handlers

    def handle(self, request: Incoming) -> Any:
        handler = self._handlers[request.name]
        try:
            arguments = keyword_arguments(handler, request.arguments)
        except SchemaError as error:
            raise InputError(f"The agent refused the request: {error}") from None
        request.arguments.clear()  # a sweep's are large
        self._queue.catch_up()
        return handler(CallerAt(self._queue, request.peer, request.connection_fd), **arguments)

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
