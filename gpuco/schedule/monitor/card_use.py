"""Tells from the latest samples which of a job's processes are using a card."""

from __future__ import annotations

from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node
from gpuco.schedule.state.occupancy import UNIDENTIFIED


def pids_at_work(node: Node, attempt: Attempt, since: float) -> list[int] | None:
    """Return None unless its cards have been read since then. Use that cannot be measured counts as use."""
    own, job_id = node.cards_of(attempt), attempt.job.id
    if not all(node.is_read(card) and card.sample and card.sample.at > since for card in own):
        return None
    strayed_to = (card for card in node.cards.values() if job_id in card.occupancy.strays)
    return [pid for card in (*own, *strayed_to) for pid in _at_work_on(card, attempt)]


def _at_work_on(card: Card, attempt: Attempt) -> list[int]:
    assert card.sample is not None
    processes, card_pct = card.sample.processes, card.sample.utilization_pct
    if own := [each for each in processes or () if each.job_id == attempt.job.id]:
        # A MIG instance has neither figure.
        return [each.pid for each in own if (card_pct if each.utilization_pct is None else each.utilization_pct) != 0]
    may_be_hidden = processes is None or not (attempt.meter.seen or card.occupancy.is_traced)
    return [UNIDENTIFIED] if card_pct and may_be_hidden else []
