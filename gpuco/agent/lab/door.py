"""Routes what comes to the agent's socket. A request from the lab's account is the head's, and has few rights.

The head may look at jobs without their secrets, stop the lab's, and hand over what a node's agent has sealed.
"""

from __future__ import annotations

import asyncio
import json
from typing import Any

from gpuco.agent.handlers import history, jobs, live, member
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.handlers.routes import NODE_ROUTES
from gpuco.agent.handlers.waking import WakingRouter
from gpuco.agent.lab import accounts, bids, handed_jobs, handed_parts, membership, notices, views
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.seals.users import look_up
from gpuco.agent.service import Agent
from gpuco.common.errors import GpucoError, InputError, NotAllowedError
from gpuco.model.job import Owner
from gpuco.model.lab import LAB_HEAD, Viewer
from gpuco.model.plain import SchemaError, from_plain
from gpuco.protocol import requests
from gpuco.protocol.wire import error_reply
from gpuco.queue.handlers import curves, profiles
from gpuco.queue.handlers import jobs as queue_jobs
from gpuco.queue.handlers import live as queue_live
from gpuco.queue.handlers.caller import CallerAt, FromLab
from gpuco.queue.handlers.router import result_of, route
from gpuco.queue.views.other_node import FORWARDED_IN_A_LAB
from gpuco.server.access import Peer
from gpuco.server.listener import Incoming


async def open_ticket(head: NodeCaller, ticket: str) -> str:
    """Carry out a request that a user has typed on another node, and seal the reply."""
    lab = lab_of(head)
    taken = lab.tickets.take(ticket)
    try:
        peer = look_up(taken.user, lab.node)
        reply = {"result": await as_if_typed_here(head.queue, peer, taken.request, json.loads(taken.arguments))}
    except GpucoError as error:
        return lab.tickets.answer(taken, error_reply(error))
    return lab.tickets.answer(taken, reply)


async def as_if_typed_here(agent: Agent, peer: Peer, request: str, arguments: Any) -> Any:
    if not isinstance(arguments, dict) or request not in FORWARDED_IN_A_LAB:
        raise InputError("Run that command on the node itself.")
    if arguments.pop("current_code", False) or arguments.get("renewals"):
        raise InputError("That job's code is on its node. Run the command there, or `gpuco retry --same-code`.")
    return await result_of(WakingRouter(agent, NODE_ROUTES).handle(Incoming(request, arguments, peer, -1)))


HEAD_ROUTES = [
    route(requests.SYNC_LAB, membership.sync_lab),
    route(requests.RELEASE_NODE, membership.release_node),
    route(requests.ACCOUNTS, accounts.accounts),
    route(requests.LACKS, bids.lacks),
    route(requests.BIDS, bids.bids),
    route(requests.HAND_OVER, handed_jobs.hand_over),
    route(requests.WRITE_SEALED_PACKS, handed_jobs.write_sealed_packs),
    route(requests.PASS_EDIT_ON, handed_jobs.pass_edit_on),
    route(requests.CANCEL, handed_jobs.cancel),
    route(requests.REMOVE_COPIES, handed_jobs.clean),
    route(requests.DIRECT_PART, handed_parts.direct_part),
    route(requests.SEND_NOTICE, notices.send_notice),
    route(requests.OPEN_TICKET, open_ticket),
    route(requests.SHOW, views.show),
    route(requests.ERRORS, views.errors),
    route(requests.STATUS, views.status),
    route(requests.REPORT, member.report),
    route(requests.JOB_OF_ORIGIN, member.job_of_origin),
    route(requests.WITHDRAW, member.withdraw),
    route(requests.WHY, jobs.why),
    route(requests.PLAN, jobs.plan),
    route(requests.QUEUE, queue_jobs.queue),
    route(requests.OVERVIEW, queue_live.overview),
    route(requests.SNAPSHOT, live.snapshot),
    route(requests.CURVES, curves.curves),
    route(requests.TELEMETRY, history.telemetry),
    route(requests.EXPORT_PROFILES, profiles.export),
    route(requests.IMPORT_PROFILES, profiles.merge),
]
USER_ROUTES = [
    *NODE_ROUTES,
    route(requests.WORK_ALONE, membership.work_alone),
    route(requests.LEAVE_LAB, membership.leave_lab),
]


class HeadRouter(WakingRouter):
    def caller_of(self, request: Incoming) -> NodeCaller:
        try:
            viewer = from_plain(Viewer, request.arguments.pop("viewer", {"name": LAB_HEAD, "is_admin": True}))
        except SchemaError as error:
            raise InputError(f"The agent refused the request: {error}") from None
        peer = Peer(Owner(0, 0, ()) if viewer.is_admin else handed_jobs.NOBODY, viewer.name)
        return CallerAt(self._agent, peer, request.connection_fd, from_lab=FromLab())


class Door:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._for_users, self._for_head = WakingRouter(agent, USER_ROUTES), HeadRouter(agent, HEAD_ROUTES)

    def knows(self, name: str) -> bool:
        return self._for_users.knows(name) or self._for_head.knows(name)

    def handle(self, request: Incoming) -> Any:
        lab, router = self._agent.membership.lab, self._for_users
        if lab and request.peer.owner.uid == lab.node.account_uid:
            lab.heard_at, router = asyncio.get_running_loop().time(), self._for_head
        if not router.knows(request.name):
            who = "a lab's head may not" if router is self._for_head else "only the head of this node's lab may"
            raise NotAllowedError(f"The request {request.name!r} is refused, since {who} make it.")
        return router.handle(request)

    def explain(self, error: Exception) -> GpucoError:
        return self._for_users.explain(error)
