"""Answers a lab's head, which fetches this node's accounts and brings its allowances."""

from __future__ import annotations

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.handlers.stats import unstored_rows
from gpuco.common.errors import GpucoError
from gpuco.model.lab_accounts import Allowance, RowId, UseElsewhere
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.node import AccountsReport

ROWS_AT_ONCE = 2000


def accounts(
    caller: NodeCaller,
    head: str,
    turn: str,
    confirmed: dict[str, RowId],
    allowances: dict[str, Allowance],
    elsewhere: UseElsewhere,
) -> AccountsReport:
    """`head` is its queue's id, and `confirmed` has the last row that it has stored, by the id of the node's queue."""
    agent, own = caller.queue, caller.queue.lab_accounts
    if agent.queue_id is None:
        raise GpucoError("The node's disk is full.")
    if has_applied := turn == own.turn:
        own.apply(head, allowances, elsewhere)
    use, now = own.use(), agent.clock.now()
    is_its_head = agent.store.unsent_rows.head() == head
    rows = own.rows_after(confirmed.get(agent.queue_id, 0), ROWS_AT_ONCE) if is_its_head else []
    return {
        "queue_id": agent.queue_id,
        "turn": own.turn,
        "has_applied": has_applied,
        "rows": rows,
        "has_more": len(rows) == ROWS_AT_ONCE,
        "open_rows": [list(row) for row in unstored_rows(agent, now)],
        "use": to_plain(use),
    }
