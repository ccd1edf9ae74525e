"""Answers `stats` for one node."""

from __future__ import annotations

import functools

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.service import Agent
from gpuco.model.plain import Seconds
from gpuco.protocol.replies.node import Stats
from gpuco.queue.handlers.stats import Cards, Query, sum_up
from gpuco.queue.store.ledger import Entry, entries_of, entry_of
from gpuco.schedule.availability import is_offered


async def stats(
    caller: NodeCaller,
    last_s: Seconds | None = None,
    user: str | None = None,
    since_at: Seconds = 0.0,
    until_at: Seconds | None = None,
) -> Stats:
    node = caller.queue.node
    indices = {uuid: card.info.index for uuid, card in sorted(node.cards.items(), key=lambda each: each[1].info.index)}
    cards = Cards(indices, [uuid for uuid, card in node.cards.items() if is_offered(node, card)])
    query = Query(last_s, user, since_at, until_at)
    return await sum_up(caller, query, cards, functools.partial(unstored_rows, caller.queue))


def unstored_rows(agent: Agent, now: float) -> list[Entry]:
    """Return the rows that the ledger would get if all that runs were to end now."""
    unstored = [entry_of(span, now) for span in agent.node.accounts.open_spans if span.charged_s(now)]
    for job_id, attempt in agent.node.running.items():
        if follower := agent.runner.followers.get(job_id):
            unstored += entries_of(attempt.job, follower.attempt, now, agent.estimator.usage(attempt), failed=False)
    return unstored
