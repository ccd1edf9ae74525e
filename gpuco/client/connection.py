"""Sends a request over the agent's Unix socket, and reads the reply."""

from __future__ import annotations

import _socket  # `socket` would add a fifth to the time of a submit
import json
import os

from gpuco.common.errors import (
    GpucoError,
    InputError,
    NoAgentError,
    NoAnswerError,
    NotListeningError,
    VersionMismatchError,
)
from gpuco.common.limits import MAX_REQUEST_BYTES
from gpuco.common.paths import Home, SocketAddress
from gpuco.protocol import requests, versions
from gpuco.protocol.wire import read_reply, request_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, TypeVar

    from gpuco.protocol.requests import Request

    Reply = TypeVar("Reply")

REPLY_TIMEOUT_S = 60.0
_NO_CLUSTER = "No cluster answers on this node. `gpuco cluster status` tells why, and how to start one."
_NO_AGENT = "No agent is running. `gpuco submit` or `gpuco agent --detach` starts one."
_HEAD_GONE = "The cluster's head did not answer. See `gpuco cluster status`, and then check `gpuco queue --cluster`."
_GONE = "The agent went away before it answered. Once it runs again, check `gpuco queue`."


class Exchange:
    """One request, sent at once, and what comes back."""

    def __init__(self, home: Home, request: str, timeout_s: float | None, arguments: dict[str, Any]) -> None:
        if home.via:
            request, arguments = (
                requests.ON_NODE,
                {"node": home.via, "name": request, "arguments": json.dumps(arguments)},
            )
        line = request_line(request, arguments)
        if len(line) > MAX_REQUEST_BYTES:
            raise InputError(f"The request is over {MAX_REQUEST_BYTES >> 20} MiB. Send it in parts.")
        self.result: Any = None
        self.link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._home, self._request = home, request
        try:
            _connect(self.link, home)
            self.link.settimeout(timeout_s)
            self.link.sendall(line)
        except (ConnectionError, TimeoutError):
            pass  # the agent may have refused it, and said why
        except BaseException:
            self.link.close()
            raise

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, *_: object) -> None:
        self.link.close()

    def __iter__(self) -> Iterator[Any]:
        """Yield the items of a list that comes in parts. Any other reply is left in `result`."""
        for line in self._lines():
            try:
                reply = read_reply(line)
            except VersionMismatchError as error:
                raise versions.mismatch(versions.CLIENT, _side_of(self._home), error.other_version) from None
            if "result" in reply:
                self.result = self._labelled(reply["result"])
                return
            yield from self._labelled(reply["part"])

    def whole(self) -> Any:
        return list(self) or self.result

    def interrupt(self) -> None:
        """End a read that another thread is blocked in."""
        try:
            self.link.shutdown(_socket.SHUT_RDWR)
        except OSError:
            return

    def _labelled(self, reply: Any) -> Any:
        """In a lab, the bare id of a node's job or group could mean another."""
        node = self._home.named_as
        if not (node or self._home.is_lab) or self._request in (requests.SUBMIT, requests.PROFILES):
            return reply
        from gpuco.protocol.node_labels import labelled, with_labelled_group

        items = reply if isinstance(reply, list) else [reply]
        items = [with_labelled_group(labelled(item, node) if node else item) for item in items]
        return items if isinstance(reply, list) else items[0]

    def _lines(self) -> Iterator[bytes]:
        unended: list[bytes] = []
        try:
            while chunk := self.link.recv(1 << 18):
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield b"".join((*unended, end))
                    unended = []
                unended.append(rest)
        except TimeoutError:
            raise NoAnswerError(
                "The agent did not answer in time. Check `gpuco queue` before you repeat the command. "
                f"Its log may say why: {self._home.agent_log}"
            ) from None
        except ConnectionError:
            pass
        raise NoAgentError(_HEAD_GONE if self._home.is_cluster else _GONE)


def call(home: Home, request: Request[Reply], timeout_s: float | None = REPLY_TIMEOUT_S, **arguments: Any) -> Reply:
    with Exchange(home, request, timeout_s, arguments) as exchange:
        reply: Reply = exchange.whole()
    return reply


def stream(
    home: Home, request: Request[list[Reply]], timeout_s: float | None = REPLY_TIMEOUT_S, **arguments: Any
) -> Iterator[Reply]:
    with Exchange(home, request, timeout_s, arguments) as exchange:
        yield from exchange


def answers(home: Home) -> bool:
    """Whether an agent of any version answers."""
    try:
        call(home, requests.PING)
    except NoAgentError:
        return False
    except VersionMismatchError:
        return True
    return True


def _side_of(home: Home) -> versions.Side:
    if home.is_system or home.is_lab:
        from gpuco.client.system_unit import restart_advice

        return versions.system_service(restart_advice(home.node))
    if home.is_cluster:
        return versions.HEAD
    return versions.USER_SERVICE if not home.chosen and os.path.exists(home.user_unit) else versions.AGENT


def _not_running(home: Home) -> str:
    if not (home.is_system or home.is_lab):
        return _NO_CLUSTER if home.is_cluster else _NO_AGENT
    from gpuco.client.system_unit import start_command

    return f"This machine's gpuco service is not running. An administrator can run `{start_command(home.node)}`."


def _connect(link: _socket.socket, home: Home) -> None:
    try:
        with SocketAddress(home.socket) as address:
            link.connect(address)
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NotListeningError(_not_running(home)) from None
    except OSError as error:
        raise GpucoError(
            f"Cannot reach the agent at {home.socket}: {error.strerror}. Set GPUCO_HOME to a folder of your own."
        ) from None
