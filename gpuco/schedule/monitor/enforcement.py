"""Warns and ends running jobs by the administrator's rules: idle cards, and reservations that end jobs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from gpuco.attempt.phases import AT_WORK
from gpuco.attempt.verdict import BY_A_RULE, Ending
from gpuco.common.units import duration_text
from gpuco.learn.footprint import IDLE_BELOW_PCT
from gpuco.protocol.reasons import because, listed
from gpuco.schedule import orders
from gpuco.schedule.actions import Action, Note
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

RESERVATION_WARNING_S = 3600.0
HANDOVER_S = 30.0  # for a card to show that it is free, and for a restore to begin


def follow_idleness(node: Node, elapsed_s: Mapping[str, float]) -> None:
    """Update how long each job has left each card idle. `elapsed_s` has the time since the last sample, by card."""
    settings = node.config.idle
    straying = {job_id for card in node.cards.values() for job_id in card.occupancy.strays if not _is_idle(node, card)}
    for attempt in node.running.values():
        is_leaving = attempt.status.why in ("time_limit", "preempted")  # within a bound, and maybe to come back
        if attempt.status.phase not in AT_WORK or is_leaving or not attempt.gpus:
            continue
        has_stalled, before = attempt.has_stalled_as_a_whole and settings.count_stalled, attempt.idle_s_by_card
        most_s = attempt.job.idle_before_s + node.now - attempt.started_at
        attempt.idle_s_by_card = by_card = {
            uuid: min(before.get(uuid, 0.0) + elapsed_s.get(uuid, 0.0), most_s)
            for uuid in attempt.gpus
            if has_stalled or (uuid in node.cards and _is_idle(node, node.cards[uuid]))
        }
        if settings.count_any_card:
            attempt.idle_s = max(by_card.values(), default=0.0)
        elif len(by_card) == len(attempt.gpus) and attempt.job.id not in straying:
            attempt.idle_s = min(attempt.idle_s + elapsed_s.get(attempt.gpus[0], 0.0), *by_card.values())
        else:
            attempt.idle_s = 0.0
        if attempt.idle_s < (attempt.warned_at_idle_s or 0.0):
            attempt.warned_at_idle_s = None
        attempt.is_warned_of_unused_cards &= bool(_long_idle_cards(node, attempt))


def resume_idle_count(node: Node, attempt: Attempt) -> None:
    """Go on from the count at the job's last time limit, or slices shorter than the rule would escape it."""
    attempt.idle_s, warning_s = attempt.job.idle_before_s, node.config.idle.warning_s
    attempt.idle_s_by_card = dict.fromkeys(attempt.gpus, attempt.idle_s) if attempt.idle_s else {}
    if warning_s and attempt.idle_s >= warning_s:
        attempt.warned_at_idle_s = warning_s


def enforce(node: Node) -> Iterator[Action]:
    if not (node.windows or node.config.idle.warning_s):
        return
    for attempt in node.running.values():
        for rule in (_for_reservations, _for_idleness, _for_unused_cards):
            if not _ends_soon_enough(node, attempt.state.ending):
                yield from rule(node, attempt)


def _ends_soon_enough(node: Node, ending: Ending | None) -> bool:
    """Whether a rule has nothing to add. A user's long --grace does not outlast one."""
    if ending is None or ending.why in BY_A_RULE:
        return ending is not None
    return ending.grace_s is not None and ending.grace_s <= node.config.jobs.grace_s


def _is_idle(node: Node, card: Card) -> bool:
    """Whether a fresh reading shows no work. Use that cannot be measured is not idle.

    Video encoding alone shows as idle, and so does a long phase on the CPU. A MIG instance reports no use, so it never
    does.
    """
    return (pct := _used_pct(node, card)) is not None and pct < IDLE_BELOW_PCT


def _used_pct(node: Node, card: Card) -> float | None:
    sample = card.sample
    if sample is None or sample.utilization_pct is None or not node.is_read(card):
        return None
    return max(sample.utilization_pct, sample.memory_utilization_pct or 0.0)


def _for_idleness(node: Node, attempt: Attempt) -> Iterator[Action]:
    warning_s, end_s = node.config.idle.warning_s, node.config.idle.end_after_s
    if not warning_s or attempt.idle_s < warning_s or attempt.state.is_paused:
        return
    if attempt.warned_at_idle_s is None:
        attempt.warned_at_idle_s = attempt.idle_s
        ending = f"It is ended in {duration_text(end_s - warning_s)} unless it uses them" if end_s else ""
        yield _idle_warning(node, attempt, attempt.idle_s, ending)
    elif end_s and attempt.idle_s - attempt.warned_at_idle_s >= end_s - warning_s:
        facts = {"note": which} if (which := _which_cards(node, attempt)) else {}
        yield from orders.end_after_saving(node, attempt, Ending("idle_ended", idle_s=attempt.idle_s, facts=facts))


def _for_unused_cards(node: Node, attempt: Attempt) -> Iterator[Action]:
    """Warn a job that works on only some of its cards, unless the idle rule has."""
    if attempt.is_warned_of_unused_cards or attempt.warned_at_idle_s is not None:
        return
    idle = _long_idle_cards(node, attempt)
    others = (card for card in node.cards_of(attempt) if card.info.uuid not in attempt.idle_s_by_card)
    if idle and any(_used_pct(node, card) for card in others):
        attempt.is_warned_of_unused_cards = True
        yield _idle_warning(node, attempt, min(attempt.idle_s_by_card[card.info.uuid] for card in idle), "")


def _idle_warning(node: Node, attempt: Attempt, idle_s: float, ending: str) -> Note:
    which = _which_cards(node, attempt)
    advice = "Ask for fewer with --gpus" if which else "Cancel it if it is done"
    return Note(because("idle_warning", idle_s=idle_s, note=which, outlook=ending or advice), attempt.job.id)


def _long_idle_cards(node: Node, attempt: Attempt) -> list[Card]:
    warning_s = node.config.idle.warning_s or math.inf
    return [card for card in node.cards_of(attempt) if attempt.idle_s_by_card.get(card.info.uuid, 0.0) >= warning_s]


def _which_cards(node: Node, attempt: Attempt) -> str | None:
    """Name the job's idle cards, unless they are all that it has."""
    indices = [card.info.index for card in _long_idle_cards(node, attempt)]
    is_in_part = indices and len(attempt.idle_s_by_card) < len(attempt.gpus)
    return f"{len(indices)} of {len(attempt.gpus)}: {listed('GPU', indices)}" if is_in_part else None


def _for_reservations(node: Node, attempt: Attempt) -> Iterator[Action]:
    for window in node.windows.against(attempt.job.kind.user, attempt.gpus, ending_jobs=True).after(node.now):
        reservation, lead_s = window.reservation, _lead_s(node, attempt)
        if (left_s := window.starts_at - lead_s - node.now) > RESERVATION_WARNING_S:
            return
        if _until_limit_s(node, attempt) <= left_s + node.saving_s(attempt.job):
            continue
        facts = {
            "id": str(reservation.id),
            "holder": reservation.holder,
            "note": reservation.reason or "",
        }
        if left_s <= 0:
            yield from orders.end_after_saving(node, attempt, Ending("reservation_ended", facts=facts), lead_s)
            return
        if window.starts_at not in attempt.warned_of_windows:
            attempt.warned_of_windows.add(window.starts_at)
            yield Note(because("reservation_warning", left_s=left_s, **facts), attempt.job.id)


def _until_limit_s(node: Node, attempt: Attempt) -> float:
    """Return when its time limit ends it. Nobody knows that while it waits for another job."""
    state = attempt.state
    waits = state.is_paused and not state.order.is_heat_pause
    left_s = math.inf if waits else attempt.time_limit_s - attempt.limited_s(node.now)
    return left_s if left_s > -node.config.jobs.grace_s else math.inf  # it has outlasted its limit


def _lead_s(node: Node, attempt: Attempt) -> float:
    """Return how long before a window the job is told to end.

    A suspended job can save only once it is back. So all the jobs of its card are told at once, and leave in turn.
    """
    tenants = [each for card in node.cards_of(attempt) for each in node.tenants(card)]
    savers = [each for each in tenants if each.state.is_suspended and each.job.request.checkpoint_signal]
    if not savers:
        return node.saving_s(attempt.job)
    at_work_s = max((node.saving_s(each.job) for each in tenants if not each.state.is_suspended), default=0.0)
    return at_work_s + sum(HANDOVER_S + 2 * each.state.order.move_s + node.saving_s(each.job) for each in savers)
