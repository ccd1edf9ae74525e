"""What a lab's head answers beyond a personal cluster's, and how it knows its callers."""

from __future__ import annotations

import asyncio
import contextlib
import pwd
from collections.abc import AsyncIterator

from gpuco.cluster.coordinator.members import TIMEOUT_S
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.handlers.requests import Caller, log_place
from gpuco.common.errors import HeadDownError, InputError, NotAllowedError
from gpuco.model.job import Owner
from gpuco.model.lab import BATCH_SEAL, CONTEXT_SEAL, LabCaller
from gpuco.model.plain import SchemaError, from_plain
from gpuco.protocol import requests
from gpuco.protocol.replies.lab import SealedBatch
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.handlers.router import Route, Router, route
from gpuco.server.access import Peer, gid_of
from gpuco.server.listener import Incoming

UIDS = "uids of users"  # their key in the store
NO_GROUP = -1
SEALS_IN_A_PAGE = 200


async def seals(caller: Caller, jobs: tuple[str, ...]) -> AsyncIterator[list[SealedBatch]]:
    store = caller.queue.store.jobs
    caller.require_owner(job_ids := caller.job_ids(jobs), "change it")
    for first in range(0, len(job_ids), SEALS_IN_A_PAGE):
        batches: dict[int, SealedBatch] = {}
        for record in store.get_all(job_ids[first : first + SEALS_IN_A_PAGE]):
            if record.batch_id not in batches:
                stored = store.environment(record.job.id)
                batches[record.batch_id] = {"context": stored[CONTEXT_SEAL], "batch": stored[BATCH_SEAL], "jobs": []}
            its = record.command
            batches[record.batch_id]["jobs"].append(
                {"id": record.job.id, "job": its.seal or "", "code": its.code_seal or ""}
            )
        yield list(batches.values())
        await asyncio.sleep(0)


async def carry_ticket(caller: Caller, node: str, ticket: str, may_take_long: bool = False) -> str:
    """Pass a sealed request on to a node, and its sealed reply back."""
    timeout_s = None if may_take_long else 3 * TIMEOUT_S
    return await caller.queue.member(node).ask(requests.OPEN_TICKET, timeout_s, ticket=ticket)


LAB_ROUTES = [
    route(requests.SEALS, seals),
    route(requests.LOG_PLACE, log_place),
    route(requests.CARRY_TICKET, carry_ticket),
]


class LabRouter(Router):
    """Only the lab's account and root reach this socket. A node's agent says in each request who has typed it."""

    def __init__(self, coordinator: Coordinator, routes: list[Route]) -> None:
        super().__init__(coordinator, [*routes, *LAB_ROUTES])
        self._coordinator = coordinator
        self._uids: dict[str, int] = coordinator.store.get_value(UIDS) or {}

    def caller_of(self, request: Incoming) -> Caller:
        if request.name == requests.HELLO:
            return CallerAt(self._coordinator, request.peer, request.connection_fd)
        if not self._coordinator.rules:
            raise HeadDownError("The lab's head is only just starting. Try again in a moment.")
        try:
            who = from_plain(LabCaller, request.arguments.pop("caller", None))
        except SchemaError:
            raise InputError("A lab's head is reached only through a node's agent.") from None
        self._check_uid(who)
        gids = [NO_GROUP if gid is None else gid for gid in map(gid_of, who.groups)] or [NO_GROUP]
        peer = Peer(Owner(who.user.uid, gids[0], tuple(gids)), who.user.name)
        return CallerAt(self._coordinator, peer, request.connection_fd)

    def _check_uid(self, who: LabCaller) -> None:
        """Jobs and accounts go by name, and code and this account's rights by uid. So both must mean one person."""
        name, uid, known = who.user.name, who.user.uid, self._uids.get(who.user.name)
        with contextlib.suppress(KeyError, ValueError):
            known = pwd.getpwnam(name).pw_uid
        if known not in (None, uid):
            raise NotAllowedError(
                f"You have the uid {uid} on this node, and {name} has {known} in the lab. "
                "An administrator can make them the same."
            )
        with contextlib.suppress(KeyError):
            if known is None and (other := pwd.getpwuid(uid).pw_name):
                raise NotAllowedError(
                    f"Your uid {uid} is {other}'s on the lab's head. An administrator can give you one of your own."
                )
        if known is None:
            with self._coordinator.store.transaction:
                self._coordinator.store.set_value(UIDS, self._uids | {name: uid})
            self._uids[name] = uid
