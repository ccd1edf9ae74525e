"""The lines on the socket: one of JSON for a request, and one for its reply, which lines of parts may precede."""

from __future__ import annotations

import json

import gpuco
from gpuco.common.errors import GpucoError, HeadDownError, InputError, NoAgentError, NoSuchJobError, NotAllowedError
from gpuco.protocol import requests, versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_ERRORS = {error.code: error for error in (NoSuchJobError, NotAllowedError, NoAgentError, HeadDownError)}


def request_line(request: str, arguments: Mapping[str, object]) -> bytes:
    """Every request but one names its version. An upgrade needs that one, so an agent of any version obeys it."""
    version = {} if request == requests.SHUTDOWN else {"version": gpuco.__version__}
    return json.dumps({**version, "request": request, **arguments}).encode() + b"\n"


def read_request(message: dict[str, Any], server: versions.Side) -> tuple[str, dict[str, Any]]:
    """Return the request's name and arguments, or raise an error if it is of another version."""
    name = str(message.pop("request", None))
    if name == requests.SHUTDOWN:
        return name, {}
    if (version := versions.version_in(message)) != gpuco.__version__:
        raise versions.mismatch(server, versions.CLIENT, version)
    del message["version"]
    return name, message


def error_reply(error: GpucoError) -> dict[str, object]:
    is_input = isinstance(error, InputError)
    return {"error": str(error), "code": error.code, "input": is_input, "version": gpuco.__version__}


def read_reply(line: bytes) -> dict[str, Any]:
    """Return the reply, which has a `result` or a `part`, or raise the error that it holds."""
    reply: dict[str, Any] = json.loads(line)
    if "error" not in reply:
        return reply
    if (version := versions.version_in(reply)) != gpuco.__version__:
        raise versions.mismatch(versions.CLIENT, versions.AGENT, version)
    raise _ERRORS.get(reply["code"], InputError if reply["input"] else GpucoError)(reply["error"])
