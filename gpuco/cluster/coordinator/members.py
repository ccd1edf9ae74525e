"""The nodes, as the coordinator knows them."""

from __future__ import annotations

import asyncio
from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from gpuco.cluster.coordinator.clock_shift import shift_times
from gpuco.common.errors import GpucoError
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.wire import read_reply

if TYPE_CHECKING:
    from gpuco.protocol.requests import Request

T = TypeVar("T")
OLD_WITHDRAWN_TEXT = "handed back to the cluster before it started"  # all that an older agent says of it
TIMEOUT_S = 10.0  # real time


class OutOfReachError(GpucoError):
    """The request may or may not have been carried out."""


class Channel(Protocol):
    actor_name: str

    async def invoke(self, method: str, timeout_s: float | None, *arguments: Any) -> Any:
        """Call a method of that node's relay."""


@dataclass
class Member:
    name: str
    member_id: str
    channel: Channel | None = None
    gpuco_home: str = ""
    revision: int = 0  # of its agent's protocol
    problem: str | None = "it has not been heard from"
    cards: list[CardView] = field(default_factory=list)
    clock_lead_s: float = 0.0  # of the coordinator's clock over its own
    profiles_read_at: float | None = None
    snapshots: dict[str, str] = field(default_factory=dict)  # the folders of its copies, by the cluster's name
    copying: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def invoke(self, method: str, *arguments: Any, timeout_s: float | None = TIMEOUT_S) -> Any:
        try:
            if self.channel is None:
                raise OutOfReachError("it has not been heard from")
            reply = await self.channel.invoke(method, timeout_s, *arguments)
            return parse_reply(reply) if arguments[:1] == ("agent",) else reply
        except OutOfReachError as error:
            self.problem, self.profiles_read_at = str(error), None
            raise OutOfReachError(f"{self.name} is out of reach: {error}.") from None

    async def ask(self, request: Request[T], timeout_s: float | None = TIMEOUT_S, /, **arguments: Any) -> T:
        """Send a request to its agent, and return the reply."""
        reply: T = await self.invoke("call", "agent", request, arguments, timeout_s=timeout_s)
        return reply

    async def on_host(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        """Call a method of its `Host`."""
        return await self.invoke("call", "host", method, {"positional": arguments}, timeout_s=timeout_s)

    def on_our_clock(self, reply: T) -> T:
        """Return a copy in which every time is the coordinator's."""
        shifted: T = shift_times(reply, self.clock_lead_s)
        return shifted


def without_defaults(value: object) -> dict[str, Any]:
    """Return a dataclass as plain data for an agent. An older one refuses unknown fields, even with their defaults."""
    plain = to_plain(value).items()
    return {name: each for name, each in plain if getattr(value, name) != getattr(type(value), name, MISSING)}


def upgraded(view: JobView) -> JobView:
    """Add the keys that a view lacks if an older agent sent it, or an older coordinator stored it."""
    if "reason_code" in view:
        return view
    code = "withdrawn" if view["reason"] == OLD_WITHDRAWN_TEXT else "unknown"
    return view | {"reason_code": code, "warnings": [], "removed": False, "metrics": {}}


def parse_reply(data: bytes) -> Any:
    parts: list[Any] = []
    for line in data.split(b"\n")[:-1]:
        reply = read_reply(line)
        if "result" in reply:
            return parts or reply["result"]
        parts += reply["part"]
    raise OutOfReachError("its agent does not answer")
