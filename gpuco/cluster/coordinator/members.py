"""The nodes, as the coordinator knows them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Protocol

from gpuco.client.connection import read_reply
from gpuco.common.errors import GpucoError

TIMEOUT_S = 10.0  # real time


class OutOfReachError(GpucoError):
    """The request may or may not have been carried out."""


class Channel(Protocol):
    actor_name: str

    async def invoke(self, method: str, timeout_s: float | None, *arguments: Any) -> Any:
        """A method of that node's relay."""


@dataclass
class Member:
    name: str
    member_id: str
    channel: Channel | None = None
    gpuco_home: str = ""
    problem: str | None = "it has not been heard from"
    cards: list[dict[str, Any]] = field(default_factory=list)
    clock_lead_s: float = 0.0  # of the coordinator's clock over its own
    profiles_read_at: float | None = None

    async def invoke(self, method: str, *arguments: Any, timeout_s: float | None = TIMEOUT_S) -> Any:
        try:
            if self.channel is None:
                raise OutOfReachError("it has not been heard from")
            reply = await self.channel.invoke(method, timeout_s, *arguments)
            return parse_reply(reply) if method == "call" else reply
        except OutOfReachError as error:
            self.problem, self.profiles_read_at = str(error), None
            raise OutOfReachError(f"{self.name} is out of reach: {error}.") from None

    async def ask(self, request: str, timeout_s: float | None = TIMEOUT_S, /, **arguments: Any) -> Any:
        """A request of its agent."""
        return await self.invoke("call", "agent", request, arguments, timeout_s=timeout_s)

    def on_our_clock(self, value: Any) -> Any:
        """A copy, in which every key that ends in _at is the coordinator's time."""
        if isinstance(value, list):
            return list(map(self.on_our_clock, value))
        if not isinstance(value, dict):
            return value
        times = {key: at for key, at in value.items() if isinstance(at, float) and re.search(r"(^|_)at$|^now$", key)}
        others = {key: self.on_our_clock(item) for key, item in value.items()}
        return others | {key: at + self.clock_lead_s for key, at in times.items()}


def parse_reply(data: bytes) -> Any:
    parts: list[Any] = []
    for line in data.split(b"\n")[:-1]:
        reply = read_reply(line)
        if "result" in reply:
            return parts or reply["result"]
        parts += reply["part"]
    raise OutOfReachError("its agent does not answer")
