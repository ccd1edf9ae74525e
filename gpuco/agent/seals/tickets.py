"""Carries a user's request from one node's agent to another's, and the reply back. The head can read neither."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from dataclasses import dataclass
from typing import Any

from gpuco.agent.seals.cipher import BadSealError, Seals
from gpuco.agent.seals.sealed_work import CLOCK_SLACK_S
from gpuco.common.errors import NotAllowedError
from gpuco.model.lab import LabUser
from gpuco.protocol import requests
from gpuco.protocol.wire import read_reply
from gpuco.queue.clock import Clock
from gpuco.queue.store import Store

USED = "used tickets"  # their key in the store
# Others only look, and their replies are of no use to the head. So they are not worth a write to the disk.
CHANGING = {
    *(requests.CANCEL, requests.HOLD, requests.RELEASE, requests.RETRY, requests.EDIT),
    *(requests.CLEAN, requests.DRAIN, requests.RESERVE),
}


@dataclass(frozen=True)
class Ticket:
    nonce: str
    at: float
    user: LabUser
    node: str
    request: str
    arguments: str  # JSON


@dataclass(frozen=True)
class Answer:
    nonce: str  # of its ticket
    line: str  # as on a socket


class Tickets:
    def __init__(self, seals: Seals, store: Store, clock: Clock, node: str) -> None:
        self._seals, self._store, self._clock, self._node = seals, store, clock, node
        self._stored: dict[str, float] = store.get_value(USED) or {}  # by nonce: when the ticket was made
        self._used = dict(self._stored)

    def issue(self, user: LabUser, node: str, request: str, arguments: str) -> Ticket:
        return Ticket(os.urandom(16).hex(), self._clock.wall_time(), user, node, request, arguments)

    def take(self, seal: str) -> Ticket:
        """Open a ticket for this node. Each is taken once, and only while it is fresh."""
        ticket, now = self._seals.open(Ticket, seal), self._clock.wall_time()
        if ticket.node != self._node:
            raise BadSealError
        if abs(now - ticket.at) > CLOCK_SLACK_S:
            raise NotAllowedError(
                f"{self._node} refuses the request as stale: its clock differs by {abs(now - ticket.at):.0f} s from "
                "that of the node where it was typed. An administrator can set both by NTP."
            )
        if ticket.nonce in self._used:
            raise NotAllowedError(f"{self._node} has already had that request.")
        self._note_use(ticket, now)
        return ticket

    def answer(self, ticket: Ticket, reply: dict[str, Any]) -> str:
        return self._seals.seal(Answer(ticket.nonce, json.dumps(reply)))

    def result_in(self, seal: str, ticket: Ticket) -> Any:
        """Return the result of that ticket's request, or raise its error."""
        if (answer := self._seals.open(Answer, seal)).nonce != ticket.nonce:
            raise BadSealError
        return read_reply(answer.line.encode())["result"]

    def _note_use(self, ticket: Ticket, now: float) -> None:
        oldest_at = now - 2 * CLOCK_SLACK_S
        while self._used and self._used[first := next(iter(self._used))] < oldest_at:
            del self._used[first]
        self._used[ticket.nonce] = ticket.at
        if ticket.request in CHANGING:
            self._stored = {nonce: at for nonce, at in self._stored.items() if at >= oldest_at}
            self._stored[ticket.nonce] = ticket.at
            with contextlib.suppress(sqlite3.OperationalError), self._store.transaction:  # a cancel may make room
                self._store.set_value(USED, self._stored)
