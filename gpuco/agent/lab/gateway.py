"""The lab's socket on a node. Users reach the head only through it, so the kernel here says who they are."""

from __future__ import annotations

import json
from typing import Annotated, Any

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab import changes, sent_code, submissions, unmasked
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.door import as_if_typed_here
from gpuco.agent.lab.head_link import ask_head, relay
from gpuco.agent.seals.users import user_of
from gpuco.agent.service import Agent
from gpuco.client.system_unit import restart_advice
from gpuco.common.errors import InputError, NotAllowedError
from gpuco.model.plain import Between, Count
from gpuco.protocol import requests, versions
from gpuco.protocol.replies.jobs import LogBlock
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.handlers.router import Router, route
from gpuco.queue.views.other_node import with_node
from gpuco.server.connections import Connections
from gpuco.server.listener import Incoming, Listener

MAX_PER_USER = 500  # connections; each takes one of the head's too
# Only an agent makes these of the head.
NOT_FOR_USERS = {
    *(requests.HELLO, requests.OFFER_PACKS, requests.WRITE_PACKS, requests.OPEN_CODE_STORE),
    *(requests.SEALS, requests.LOG_PLACE, requests.CARRY_TICKET),
}


async def on_node(caller: NodeCaller, node: str, name: str, arguments: str) -> Any:
    """Ask about a node's own queue. Its jobs' ids come back with its name in front."""
    try:
        plain = json.loads(arguments)
    except (ValueError, RecursionError):
        raise InputError("The request's arguments are not JSON.") from None
    return with_node(await _ask_node(caller, node, name, plain), node, name)


async def read_log(
    caller: NodeCaller,
    job: str,
    attempt: Count,
    offset: Annotated[int, Between(0)] = 0,
    most: Count = 0,
    part: Count | None = None,
) -> LogBlock:
    place = await ask_head(caller, requests.LOG_PLACE, job=job, attempt=attempt, part=part)
    which = {"job": place["job"], "attempt": place["attempt"], "offset": offset, "most": most}
    block: LogBlock = await _ask_node(caller, place["node"], requests.READ_LOG, which)
    return block


async def _ask_node(caller: NodeCaller, node: str, request: str, arguments: Any) -> Any:
    lab = lab_of(caller)
    if node == lab.node.name:
        return await as_if_typed_here(caller.queue, caller.peer, request, arguments)
    ticket = lab.tickets.issue(user_of(caller.peer), node, request, json.dumps(arguments))
    carried = {"node": node, "ticket": lab.seals.seal(ticket), "may_take_long": request == requests.WAIT}
    return lab.tickets.result_in(await ask_head(caller, requests.CARRY_TICKET, **carried), ticket)


GATEWAY_ROUTES = [
    route(requests.SUBMIT, submissions.submit),
    route(requests.PIPELINE, submissions.pipeline),
    route(requests.EDIT, changes.edit),
    route(requests.RETRY, changes.retry),
    route(requests.SHOW, unmasked.show),
    route(requests.JOBS_CODE, unmasked.jobs_code),
    route(requests.JOB_TO_COPY, unmasked.job_to_copy),
    route(requests.PACK_SIZES, sent_code.pack_sizes),
    route(requests.READ_PACKS, sent_code.read_packs),
    route(requests.READ_LOG, read_log),
    route(requests.ON_NODE, on_node),
]


class Gateway(Router):
    """Any request that has no route here goes to the head as it is, with the caller's name."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent, GATEWAY_ROUTES)
        self._agent = agent

    def knows(self, name: str) -> bool:
        return name not in NOT_FOR_USERS

    def handle(self, request: Incoming) -> Any:
        caller = CallerAt(self._agent, request.peer, request.connection_fd)
        if request.peer.owner.uid == lab_of(caller).node.account_uid:
            raise NotAllowedError("The account that runs the lab's own processes cannot use it.")
        if super().knows(request.name):
            return super().handle(request)

        async def send_part(message: dict[str, Any]) -> None:
            assert request.send is not None
            if request.name == requests.STATUS:
                unmasked.open_errors(caller, message["part"])
            await request.send(message)

        return relay(caller, request.name, request.arguments, send_part)


def listener_for(agent: Agent) -> Listener:
    connections = Connections(max_per_user=MAX_PER_USER)
    side = versions.system_service(restart_advice(agent.home))
    return Listener(agent.home.lab_socket, Gateway(agent), True, side, connections)
