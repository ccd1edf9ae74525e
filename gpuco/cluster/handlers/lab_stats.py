"""Answers `stats` for a lab, from its head's ledger.

`gpuco stats` reads the lab's one ledger. A node brings its earlier history when it joins, and that counts towards this
month's budgets. Its use stays after it has left. A node that is out of reach counts as last reported, so until it
returns a spent budget can go unnoticed.
"""

from __future__ import annotations

import asyncio

from gpuco.cluster.coordinator.accounts import card_name
from gpuco.cluster.coordinator.accounts_sync import AccountsSync
from gpuco.cluster.handlers.requests import Caller
from gpuco.model.plain import Seconds
from gpuco.protocol.replies.node import SilentNode, Stats
from gpuco.queue.handlers.stats import Cards, Query, sum_up


class LabStats:
    def __init__(self, accounts_sync: AccountsSync) -> None:
        self._sync = accounts_sync.sync

    async def stats(
        self,
        caller: Caller,
        last_s: Seconds | None = None,
        user: str | None = None,
        since_at: Seconds = 0.0,
        until_at: Seconds | None = None,
    ) -> Stats:
        accounts, members = caller.queue.accounts, [member for _, member in sorted(caller.queue.members.items())]
        are_current = await asyncio.gather(*map(self._sync, members))
        places = sorted(
            (name.rpartition(":")[0], index, name)
            for books in accounts.books.values()
            for name, index in books.gpus.items()
        )
        offered = [
            card_name(member.name, card["uuid"])
            for member in members
            for card in member.cards
            if card["reason_code"] not in ("excluded", "denied")
        ]
        cards = Cards({name: f"{node}:{index}" for node, index, name in places}, offered)
        reply = await sum_up(caller, Query(last_s, user, since_at, until_at), cards, accounts.open_rows)
        silent: list[SilentNode] = [
            {
                "node": member.name,
                "counted_until": books.heard_at if (books := accounts.books_of(member.name)) else None,
            }
            for member, is_current in zip(members, are_current, strict=True)
            if not is_current
        ]
        if silent:
            reply["out_of_reach"] = silent
        return reply
