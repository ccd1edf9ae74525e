"""Charges each card's time to those who deny it to others.

The jobs that work on a card divide it by the fractions that they asked for. A job that uses a card which it was not
given, and a user outside the queue, are charged for all of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Outcome
from gpuco.schedule.actions import Charge
from gpuco.schedule.state.accounts import SavedSpans, Span
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

OUTSIDE = "(outside the queue)"  # in place of a kind
IDLE_FROM_S = 60.0  # a shorter pause is part of a job's work


class Rate(NamedTuple):
    share: float
    busy_share: float
    is_idle: bool = False


def update(node: Node, cards: Iterable[Card], at: float) -> Iterator[Charge]:
    """End the cards' spans whose rates have changed, and begin new ones."""
    for card in cards:
        spans = node.accounts.spans.setdefault(card.info.uuid, {})
        if not (spans or card.job_ids or card.occupancy.strays or card.occupancy.outside):
            continue
        yield from end_unobserved(node, [card])
        rates = _rates(node, card)
        for key in {**spans, **rates}:
            old, rate = spans.get(key), rates.get(key, Rate(0.0, 0.0))
            if old is None:
                spans[key] = _first_span(node, card, key, rate, at)
            elif (old.share, old.busy_share, old.is_idle) != rate and not node.accounts.is_catching_up:
                # It is known to be idle only after a while, and that time counts too.
                became_idle = isinstance(key, int) and rate.is_idle and rate.share == old.share
                until = max(old.since, at - _idle_s(node.running[int(key)], card) if became_idle else at)
                yield from _close(node, old, until)
                spans[key] = replace(old, since=until, earlier_s=old.earlier_s + old.charged_s(until), **rate._asdict())
                if isinstance(key, str) and not rate.share:
                    del spans[key]


def end_unobserved(node: Node, cards: Iterable[Card]) -> Iterator[Charge]:
    """Stop charging for use that only readings show, on the cards that are no longer read."""
    for card in () if node.accounts.is_catching_up else cards:
        if (spans := node.accounts.spans.get(card.info.uuid)) and card.sample and _is_unread(node, card):
            for key, span in [(key, span) for key, span in spans.items() if key not in card.job_ids and span.share]:
                yield from _close(node, spans.pop(key), until := max(span.since, card.sample.at))
                if isinstance(key, int):
                    earlier_s = span.earlier_s + span.charged_s(until)
                    spans[key] = replace(span, since=until, earlier_s=earlier_s, share=0.0, busy_share=0.0)


def charged_until(node: Node, attempt: Attempt, outcome: Outcome) -> float:
    """Return the end of what an attempt is charged for. The time that the machine was down is not."""
    if outcome.cause in ("never_launched", "files_changed", "code_not_served"):
        return attempt.started_at
    return min(outcome.ended_at, node.accounts.restored_at) if outcome.cause == "reboot" else outcome.ended_at


def end_job(node: Node, job_id: int, until: float) -> Iterator[Charge]:
    for spans in node.accounts.spans.values():
        if span := spans.pop(job_id, None):
            yield from _close(node, span, until)
            if node.accounts.is_catching_up and 0 < span.share < 1:
                node.accounts.ended_unseen.append((until, span))


def finish_catching_up(node: Node) -> Iterator[Charge]:
    """Charge the part of a shared card that a job left while no agent ran to the jobs that stayed on it."""
    accounts = node.accounts
    ended, accounts.ended_unseen, accounts.is_catching_up = accounts.ended_unseen, [], False
    for uuid in dict.fromkeys(span.card for _, span in ended):
        still_there = ((node.now, span) for span in accounts.spans.get(uuid, {}).values() if span.job_id)
        sharers = [(until, span) for until, span in (*ended, *still_there) if span.card == uuid and 0 < span.share < 1]
        for since, until in itertools.pairwise(sorted({until for until, _ in sharers})):
            staying = [span for end, span in sharers if end >= until and span.since <= since]
            held = sum(span.share for span in staying)
            for span in staying if held < 1 else ():
                more = 1 / held - 1
                extra = replace(span, since=since, share=span.share * more, busy_share=span.busy_share * more)
                yield from _close(node, extra, until)


def forget_missing_cards(node: Node) -> Iterator[Charge]:
    for spans in (on_card for uuid, on_card in node.accounts.spans.items() if uuid not in node.cards):
        for user in [key for key in spans if isinstance(key, str)]:
            yield from _close(node, spans.pop(user), node.now)


def restore(node: Node, saved: SavedSpans) -> Iterator[Charge]:
    """Go on with the spans of the adopted jobs. Any other ends when the last agent last saw it."""
    node.accounts.restored_at, node.accounts.is_catching_up = saved.at, True
    for span in saved.spans:
        if (attempt := node.running.get(span.job_id or 0)) and attempt.started_at == span.attempt_at:
            node.accounts.spans.setdefault(span.card, {})[attempt.job.id] = span
        else:
            yield from _close(node, span, saved.at)


def _rates(node: Node, card: Card) -> dict[int | str, Rate]:
    tenants, idle_from_s = node.tenants(card), min(IDLE_FROM_S, node.config.idle.warning_s or IDLE_FROM_S)
    present = [each for each in tenants if not each.state.is_suspended]
    working = [each for each in present if each.state.paused_for is None] or present
    asked = sum(each.job.request.fraction or 1.0 for each in working)
    rates: dict[int | str, Rate] = dict.fromkeys(card.job_ids, Rate(0.0, 0.0))
    for each in working:
        share = (each.job.request.fraction or 1.0) / asked
        is_idle = _idle_s(each, card) >= idle_from_s
        rates[each.job.id] = Rate(share, 0.0 if is_idle else share, is_idle)
    if not (card.occupancy.strays or card.occupancy.outside) or card.lost or _is_unread(node, card):
        return rates
    charged_users = {each.job.kind.user for each in working}
    strays = (node.running[job_id].job for job_id in card.occupancy.strays if job_id in node.running)
    uninvited: list[int | str] = [job.id for job in strays if job.kind.user not in charged_users]
    outside = (each for each in card.occupancy.outside_work if not _may_be_a_jobs(each, card, tenants))
    uninvited += sorted({each.user for each in outside if each.user} - charged_users)
    is_busy = any(rate.busy_share for rate in rates.values())
    return rates | {key: Rate(1 / len(uninvited), 0.0 if is_busy else 1 / len(uninvited)) for key in uninvited}


def _may_be_a_jobs(process: GpuProcess, card: Card, tenants: list[Attempt]) -> bool:
    """Whether it may be what a job has left, or the work of one that NVML has not listed, as in a container."""
    if card.occupancy.is_leftover(process):
        return True
    has_unseen_job = card.occupancy.releases_unseen_job or not all(each.meter.seen for each in tenants)
    is_a_daemons = process.user == "root" or process.in_container
    return has_unseen_job and is_a_daemons and card.occupancy.came_after_jobs(process)


def _idle_s(attempt: Attempt, card: Card) -> float:
    return attempt.idle_s_by_card.get(card.info.uuid, 0.0)


def _is_unread(node: Node, card: Card) -> bool:
    return card.sample is not None and node.now - card.sample.at > node.stale_after_s


def _first_span(node: Node, card: Card, key: int | str, rate: Rate, at: float) -> Span:
    if isinstance(key, str):
        return Span(card.info.uuid, key, at, rate.share, rate.busy_share, kind=OUTSIDE)
    job, started_at = (attempt := node.running[key]).job, attempt.started_at
    # An adopted job has had its own cards since its start.
    since = started_at + attempt.status.suspended.counted_s if key in card.job_ids else at
    facts = key, started_at, job.kind.title, job.request.project, rate.is_idle
    return Span(card.info.uuid, job.kind.user, since, rate.share, rate.busy_share, *facts)


def _close(node: Node, span: Span, until: float) -> Iterator[Charge]:
    if span.charged_s(until):
        node.accounts.add_to(node.accounts.month_s, span, until)
        yield Charge(span, until)
