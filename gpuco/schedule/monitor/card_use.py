"""Tells from the latest samples whether a job itself is using a card."""

from __future__ import annotations

from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node


def uses_cards(node: Node, attempt: Attempt, since: float) -> bool | None:
    """Return None unless its cards have been read since then. Use that cannot be measured counts as use."""
    own = node.cards_of(attempt)
    if not all(node.is_read(card) and card.sample and card.sample.at > since for card in own):
        return None
    strayed_to = (card for card in node.cards.values() if attempt.job.id in card.occupancy.strays)
    return any(_uses(attempt, card) for card in (*own, *strayed_to))


def _uses(attempt: Attempt, card: Card) -> bool:
    sample, job_id = card.sample, attempt.job.id
    assert sample is not None
    processes = sample.processes or ()
    is_listed = any(process.job_id == job_id for process in processes)
    if is_listed and (own_pct := card.utilization_of(job_id)) is not None:
        return own_pct > 0
    if sample.utilization_pct is None:  # as on a MIG instance
        return is_listed
    may_be_there = is_listed or sample.processes is None or not card.occupancy.is_traced
    return may_be_there and sample.utilization_pct > 0
