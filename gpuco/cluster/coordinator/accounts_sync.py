"""Fetches each node's accounts for a lab's head, and tells the node its allowances and the use elsewhere."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sqlite3
from dataclasses import dataclass, field

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.model.lab_accounts import Allowance
from gpuco.model.plain import to_plain
from gpuco.protocol import requests

SYNC_EVERY_S = 5.0  # on the head's clock, for a node on which nothing changes
LOOK_EVERY_S, PAUSE_S = 1.0, 0.02  # real time
MOST_REPEATS = 3  # of a request that has not taken effect


@dataclass
class _Exchange:
    """How things stand with one node."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    turn: str = ""
    in_force: dict[str, Allowance] | None = None  # None while that is in doubt
    changes: int = -1  # the node's count of them, before the last complete exchange
    due_at: float = -math.inf


class AccountsSync:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._accounts = coordinator, coordinator.accounts
        self._exchanges: dict[str, _Exchange] = {}

    async def follow(self, member: Member) -> None:
        coordinator = self._coordinator
        while coordinator.members.get(member.name) is member:
            seen = coordinator.changed.count
            has_answered = self._is_due(member) and await self.sync(member)
            await asyncio.sleep(PAUSE_S)
            if not has_answered:  # or it may have asked for an allowance
                await coordinator.changed.after(seen, self._next_look_s(member))

    async def sync(self, member: Member) -> bool:
        """Return whether the head now has all that the node had charged when this was called."""
        exchange, repeats = self._exchanges.setdefault(member.name, _Exchange()), 0
        async with exchange.lock:
            with contextlib.suppress(GpucoError, sqlite3.OperationalError):
                while not member.problem and repeats < MOST_REPEATS:
                    has_more = await self._exchange(member, exchange)
                    if exchange.in_force is not None and not has_more:
                        return True
                    repeats = repeats + 1 if exchange.in_force is None else 0
            exchange.changes, exchange.due_at = member.changes, self._coordinator.clock.now()
        return False

    def _next_look_s(self, member: Member) -> float:
        """Look just when it is due. Otherwise the next change would find many nodes due, and wait for them all."""
        clock, exchange = self._coordinator.clock, self._exchanges.get(member.name)
        left_s = clock.real_s(exchange.due_at - clock.now()) if exchange else 0.0
        return left_s if 0 < left_s < LOOK_EVERY_S else LOOK_EVERY_S

    def _is_due(self, member: Member) -> bool:
        exchange = self._exchanges.get(member.name)
        if member.problem or exchange is None:
            return not member.problem
        is_stale = exchange.changes != member.changes or self._coordinator.clock.now() >= exchange.due_at
        return is_stale or exchange.in_force != self._accounts.allowances_for(member.name)

    async def _exchange(self, member: Member, exchange: _Exchange) -> bool:
        """Return whether the node has more rows."""
        coordinator, accounts, changes = self._coordinator, self._accounts, member.changes
        exchange.in_force, allowances = None, accounts.allowances_for(member.name)
        if allowances:
            accounts.grant(member.name, allowances)
            coordinator.feed()
        books = accounts.books_of(member.name)
        report = await member.ask(
            requests.ACCOUNTS,
            head=coordinator.queue_id,
            turn=exchange.turn,
            confirmed={books.queue_id: books.through} if books else {},
            allowances=to_plain(allowances),
            elsewhere=to_plain(accounts.use_apart_from(member.name)),
        )
        exchange.turn = report["turn"]
        has_changed = accounts.take(member, report, allowances)
        coordinator.feed()
        if accounts.save_if_budgets_changed():  # every node should hear of that at once
            for each in self._exchanges.values():
                each.due_at, has_changed = -math.inf, True
        if report["has_applied"]:
            exchange.in_force, exchange.changes = allowances, changes
            exchange.due_at = coordinator.clock.now() + max(SYNC_EVERY_S, LOOK_EVERY_S * coordinator.clock.speed)
        if has_changed:
            coordinator.changed.fire()
        return report["has_more"]
