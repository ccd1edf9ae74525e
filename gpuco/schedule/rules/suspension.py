"""Decides which job lends its card by being suspended, and when it gets the card back."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpuco.common.limits import RESTORE_MARGIN_MIB
from gpuco.model.gpu import MOVE_S_PER_MIB
from gpuco.model.job import Job
from gpuco.protocol.reasons import because
from gpuco.schedule.rules import room, sharing
from gpuco.schedule.rules.filters import host_left
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.needs_index import Above

MUCH_SHORTER = 3.0
BROKEN = ("lost", "no_cuda", "fatal_xid", "probe_failed")
NOT_WORTH_IT = because("not_worth_preempting")
ONE_CARD_ONLY, LESS_URGENT = because("one_card_only"), because("less_urgent")
NEEDS_PRIORITY, NOT_SHORT_ENOUGH = because("needs_priority"), because("too_little_gain")


class GiveBack(NamedTuple):
    """A suspended job gets its card again: at once, or after its borrower has been suspended in turn."""

    suspended: RunningJob
    borrower: RunningJob | None = None


@per_snapshot
def lenders(snapshot: Snapshot) -> dict[int, RunningJob]:
    """Return, by id, the jobs that could lend their card: each alone at work there, or else the next to be restored."""
    found = {}
    for view in snapshot.cards.values():
        tenants = snapshot.tenants(view)
        if not any(each.job.request.suspendable for each in tenants):
            continue
        working, first = [each for each in tenants if each.state.move != "suspended"], _next_back(snapshot, view)
        if first and (first.state.is_ending or _is_past_max(snapshot, first)):
            continue
        lender = first if not working else working[0] if len(working) == 1 and _can_go(snapshot, working[0]) else None
        if lender:
            found[lender.job.id] = lender
    return found


def objection_to_lending(snapshot: Snapshot, lender: RunningJob, job: Job, needs: JobEstimate) -> Objection | None:
    request, own = job.request, lender.job.request
    tenants = snapshot.tenants(snapshot.cards[lender.gpus[0]])
    if request.gpus != 1:
        return Objection(ONE_CARD_ONLY, to_all=True)
    if any(each.job.request.priority > request.priority for each in tenants):
        return Objection(LESS_URGENT, to_all=True)
    if any(lender.gpus[0] in held.gpus for held in snapshot.reservations_against(job)):
        return Objection(because("kept_for_other"), to_all=True)
    if _keeps_card_for_ever(needs):
        return Objection(because("would_never_return"), to_needs=_keeps_card_for_ever)
    if request.priority > own.priority:
        return None
    if own.is_service or request.fronted_at < own.fronted_at:
        return Objection(NEEDS_PRIORITY, to_all=True)
    # The borrower goes before every job that waits for this card.
    first_s = min(each.left.index_s for each in tenants if each.job.request.priority == request.priority)
    is_too_long = Above(
        {_borrowing_s: min((first_s - moves_s(lender)) / MUCH_SHORTER, snapshot.node.config.suspension.max_s)}
    )
    return Objection(NOT_SHORT_ENOUGH, to_needs=is_too_long) if is_too_long(needs) else None


def moves_s(lender: RunningJob) -> float:
    """Return the time that the card would spend on moving the job's memory out and back."""
    return 2 * MOVE_S_PER_MIB * (lender.mib_to_suspend or 0)


def lending(snapshot: Snapshot, lender: RunningJob, job_id: int, at_once: bool) -> Snapshot:
    """Return a snapshot in which the card is lent to the job: already, or once the lender's memory has been moved."""
    order = lender.state.order.then_suspend(job_id, snapshot.now, lender.mib_to_suspend or 0)
    return snapshot.with_running([lender.supposing(order, "suspended" if at_once else None, snapshot.now)])


def give_backs(snapshot: Snapshot, promised_ids: Collection[int]) -> Iterator[GiveBack]:
    """Yield the suspended jobs whose turn has come. Call it once no waiting job can borrow a card."""
    for view in snapshot.cards.values():
        tenants = snapshot.tenants(view)
        first = _next_back(snapshot, view)
        if (
            not first
            or view.busy
            or any(each.state.is_suspended and each.state.order.for_job in promised_ids for each in tenants)
        ):
            continue
        if view.unavailable and view.unavailable.code in BROKEN:  # a restore that fails can ruin the process
            continue
        working = [each for each in tenants if each.state.move != "suspended"]
        if not working:
            yield GiveBack(first)
        elif len(working) == 1 and _can_go(snapshot, working[0]) and _goes_before(snapshot, first, working[0]):
            yield GiveBack(first, working[0])
        elif _is_past_max(snapshot, first) and _may_join(snapshot, view, first, working):
            yield GiveBack(first)


def _borrowing_s(needs: JobEstimate) -> float:
    """Return the time that the job is taken to keep the card. A mere guess gives way to its time limit."""
    duration, request = needs.estimate.duration, needs.request
    is_guess = duration.source == "default" or (request.time_limit_s and not duration.is_evidence)
    return needs.time_limit_s if is_guess and not request.suspendable else needs.borrowing_s


def _keeps_card_for_ever(needs: JobEstimate) -> bool:
    return needs.request.has_no_end and not (needs.request.suspendable or needs.request.time_limit_s)


def _can_go(snapshot: Snapshot, running: RunningJob) -> bool:
    if running.mib_to_suspend is None or running.state.is_suspended or running.state.paused_for is not None:
        return False
    return not (running.state.is_ending or running.was_overdue) and running.mib_to_suspend <= host_left(snapshot)[1]


def _next_back(snapshot: Snapshot, view: CardView) -> RunningJob | None:
    suspended = (
        each for each in snapshot.tenants(view) if each.state.move == "suspended" and not each.state.is_stopping
    )
    return min(
        suspended,
        key=lambda each: (
            not each.state.is_ending,  # it is to save
            each.state.order.since if _is_past_max(snapshot, each) else math.inf,
            -each.job.request.priority,
            each.left.index_s,
        ),
        default=None,
    )


def _goes_before(snapshot: Snapshot, suspended: RunningJob, borrower: RunningJob) -> bool:
    if suspended.state.is_ending or _is_past_max(snapshot, suspended):
        return True
    if suspended.job.request.priority != borrower.job.request.priority:
        return suspended.job.request.priority > borrower.job.request.priority
    return MUCH_SHORTER * suspended.left.index_s + moves_s(borrower) < borrower.left.index_s


def _is_past_max(snapshot: Snapshot, suspended: RunningJob) -> bool:
    return suspended.state.order.is_past_max(snapshot.now, snapshot.node.config.suspension)


def _may_join(snapshot: Snapshot, view: CardView, suspended: RunningJob, working: list[RunningJob]) -> bool:
    """Whether the job may be restored beside its borrowers. As for any sharing, their memory must be known."""
    node, info = snapshot.node, view.card.info
    if not sharing.is_allowed(node) or info.exclusive_process or suspended.job.request.exclusive:
        return False
    if suspended.needs.why_alone == "long_and_unproven" or suspended.needs.stops_by_clock:
        return False
    if any(
        each.state.is_paused or (node.keeps_users_apart and each.job.kind.user != suspended.job.kind.user)
        for each in working
    ):
        return False
    capacity_mib = info.capacity_mib or 0
    if any(room.why_not_joined(each, capacity_mib) or each.needs.stops_by_clock for each in working):
        return False
    claims_mib = (each.needs.claim_mib(capacity_mib) for each in working)
    own_mib = max(room.likely_peak_mib(snapshot, suspended, view), suspended.moved_mib + RESTORE_MARGIN_MIB)
    return own_mib + sum(claims_mib) <= capacity_mib - view.foreign_mib
