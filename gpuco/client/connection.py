"""One request and one reply, each a line of JSON, over the agent's Unix socket."""

from __future__ import annotations

import _socket  # `socket` would add a fifth to the time of a submit
import json

from gpuco.client.errors import GpucoError, InputError, NoAgentError, NotListeningError
from gpuco.client.paths import Home, SocketAddress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROTOCOL = 1
REPLY_TIMEOUT_S = 60.0


def call(home: Home, request: str, timeout_s: float | None = REPLY_TIMEOUT_S, **arguments: Any) -> Any:
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        _connect(link, home)
        link.settimeout(timeout_s)
        link.sendall(json.dumps({"protocol": PROTOCOL, "request": request, **arguments}).encode() + b"\n")
        reply = json.loads(_read_line(link))
    except TimeoutError:
        raise GpucoError(f"The agent did not answer in time. Its log may say why: {home.agent_log}") from None
    except (ConnectionError, EOFError):
        raise NoAgentError(
            "The agent went away before it answered. Start it with `gpuco agent --detach`, then check `gpuco queue`."
        ) from None
    finally:
        link.close()
    if "error" in reply:
        raise (InputError if reply.get("input") else GpucoError)(reply["error"])
    return reply["result"]


def answers(home: Home) -> bool:
    try:
        call(home, "ping")
    except NoAgentError:
        return False
    return True


def _connect(link: _socket.socket, home: Home) -> None:
    try:
        with SocketAddress(home.socket) as address:
            link.connect(address)
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NotListeningError("No agent is running. `gpuco submit` or `gpuco agent --detach` starts one.") from None
    except OSError as error:
        raise GpucoError(
            f"Cannot reach the agent at {home.socket}: {error.strerror}. Set GPUCO_HOME to a folder of your own."
        ) from None


def _read_line(link: _socket.socket) -> bytes:
    chunks = [b""]
    while not chunks[-1].endswith(b"\n"):
        chunks.append(link.recv(1 << 20))
        if not chunks[-1]:
            raise EOFError
    return b"".join(chunks)
