"""The nodes, as the coordinator knows them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from gpuco.cluster.coordinator.clock_shift import shift_times
from gpuco.common.errors import GpucoError, VersionMismatchError
from gpuco.model.lab import Viewer
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.requests import Request
from gpuco.protocol.wire import read_reply

T = TypeVar("T")
TIMEOUT_S = 10.0  # real time
CLOCK_SLACK_REAL_S = 1.0  # by which `clock_lead_s` may be off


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
    is_in_lab: bool = False
    channel: Channel | None = None
    gpuco_home: str = ""
    problem: str | None = "it has not been heard from"
    cards: list[CardView] = field(default_factory=list)
    changes: int = -1  # its agent's count of them, in its latest report
    clock_lead_s: float = 0.0  # of the coordinator's clock over its own
    profiles_read_at: dict[str, float] = field(default_factory=dict)  # by user, since it was last out of reach
    handed_to: dict[int, str] = field(default_factory=dict)  # the users of the jobs that it may yet learn from
    avoided_until: dict[str, float] = field(
        default_factory=dict
    )  # by user whose job it has refused, in the loop's time

    @property
    def idle_cards(self) -> int:
        return sum(card["state"] == "idle" for card in self.cards)

    async def invoke(self, method: str, *arguments: Any, timeout_s: float | None = TIMEOUT_S) -> Any:
        try:
            if self.channel is None:
                raise OutOfReachError("it has not been heard from")
            reply = await self.channel.invoke(method, timeout_s, *arguments)
            return _agents_reply(reply) if method == "call" else reply
        except OutOfReachError as error:
            self.problem, self.profiles_read_at = str(error), {}
            raise OutOfReachError(f"{self.name} is out of reach: {error}.") from None

    async def ask(self, request: Request[T], timeout_s: float | None = TIMEOUT_S, /, **arguments: Any) -> T:
        """Send a request to its agent, and return the reply."""
        reply: T = await self.invoke("call", "agent", request, arguments, timeout_s=timeout_s)
        return reply

    async def ask_for(
        self, viewer: Viewer, request: Request[T], timeout_s: float | None = TIMEOUT_S, /, **arguments: Any
    ) -> T:
        """Ask what that user may see. Outside a lab there is only one."""
        return await self.ask(request, timeout_s, **arguments, **({"viewer": vars(viewer)} if self.is_in_lab else {}))

    async def on_host(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        """Call a method of its `Host`."""
        return await self.invoke("on_host", method, *arguments, timeout_s=timeout_s)

    def on_our_clock(self, reply: T) -> T:
        """Return the reply with every time on the coordinator's clock."""
        shifted: T = shift_times(reply, self.clock_lead_s) if self.clock_lead_s else reply
        return shifted


def parse_reply(data: bytes) -> Any:
    parts: list[Any] = []
    for line in data.split(b"\n")[:-1]:
        reply = read_reply(line)
        if "result" in reply:
            return parts or reply["result"]
        parts += reply["part"]
    raise OutOfReachError("its agent does not answer")


def _agents_reply(data: bytes) -> Any:
    try:
        return parse_reply(data)
    except VersionMismatchError as error:  # no refusal: the agent before it may have taken the same job
        problem = f"its agent runs gpuco {error.other_version}; `gpuco ping` there says what to restart"
        raise OutOfReachError(problem) from None
