"""Puts the cycle's decisions into words: why a job waits, why it went next, and what each card is doing."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuco.common.units import memory_text
from gpuco.model.job import Job
from gpuco.protocol.reasons import CARD_PROBLEMS, Reason, because
from gpuco.schedule import availability, loans
from gpuco.schedule.blockers import NEVER_FOR_THIS_JOB
from gpuco.schedule.cycle import Choice, Cycle
from gpuco.schedule.explain_preemption import with_why_jobs_stay
from gpuco.schedule.rules import (
    ORDER,
    advance_reservations,
    allowances,
    evaluate,
    limits,
    monthly_budget,
    order,
    place_in_line,
    room,
)
from gpuco.schedule.rules.contention import memory_intensive
from gpuco.schedule.rules.types import Contest, Placement
from gpuco.schedule.snapshot import CardView, Reservation, Snapshot
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.line import Entry, Place
from gpuco.schedule.state.node import Node

CardState = Literal["idle", "busy", "cooling", "drained", "lost"]
_STATES: dict[str, CardState] = {
    "excluded": "drained",
    "drained": "drained",
    "draining": "drained",
    "fatal_xid": "drained",
    "failing": "drained",
    "probe_failed": "drained",
    "no_cuda": "lost",
    "lost": "lost",
    "denied": "lost",
    "near_limit": "cooling",
}
_TAKEN = ("running", "unshared", "lent")
_CLOSED = (*CARD_PROBLEMS, "set_aside", "set_aside_soon")
_OCCUPIED = ("running", "unshared", "unshared_outside", "no_room_beside", "outside_large")
_OUTLOOKS = ("needs_it_there", "stops_no_service", "until_idle", "never_borrows", "server_spared")


class CardObstacle(NamedTuple):
    view: CardView
    reason: Reason
    memory: list[Reason]  # empty unless the job does not fit beside what is there
    is_occupied: bool  # what is on the card keeps the job off it


class Wait(NamedTuple):
    reason: Reason
    by_card: dict[int, Reason]  # by index; empty if the cards are not what it waits for


def why_waiting(node: Node, cycle: Cycle, job: Job) -> Wait:
    wait = _obstacle(node, cycle, job)
    reason = monthly_budget.why_waiting(node, job, wait.reason).with_ids(node.known_as)
    return Wait(reason, {index: each.with_ids(node.known_as) for index, each in wait.by_card.items()})


def _obstacle(node: Node, cycle: Cycle, job: Job) -> Wait:
    verdict, snapshot = cycle.verdict_on(job), cycle.snapshot
    if isinstance(verdict, Placement):
        return Wait(because("its_turn"), {})
    if victim_ids := cycle.commitments.promised.get(job.id):
        is_suspension = any(snapshot.running[i].state.is_suspended for i in victim_ids if i in snapshot.running)
        if any(snapshot.running[i].job.request.is_worker for i in victim_ids if i in snapshot.running):
            return Wait(because("awaits_workers", jobs=list(victim_ids)), {})
        return Wait(because("awaits_suspension" if is_suspension else "awaits_checkpoint", jobs=list(victim_ids)), {})
    if too_large := limits.why_too_large(node, job):
        return Wait(too_large, {})
    if verdict.reason and verdict.reason.code == "awaits_allowance":  # the head is asked only for the next job
        otherwise = evaluate(allowances.waived(snapshot), job)
        verdict = verdict if isinstance(otherwise, Placement) else otherwise
    if verdict.reason:
        gone = verdict.reason.code == "no_driver" and availability.refusal_for_gone_card(node, job.request)
        return Wait(because("cannot_run", problem=gone) if gone else verdict.reason, {})
    objections = verdict.by_card or {}
    by_card = {
        view.card.info.index: objections[view.uuid].reason if view.uuid in objections else because("free")
        for view in sorted(snapshot.cards.values(), key=lambda view: view.card.info.index)
    }
    for view in (view for view in snapshot.cards.values() if view.uuid in objections and view.is_in_use):
        by_card[view.card.info.index] = _with_outlook(snapshot, job, view, by_card[view.card.info.index])
    if problem := availability.refusal(node, job.request):
        return Wait(because("cannot_run", problem=problem), by_card)
    in_use = {view.card.info.index for view in snapshot.cards.values() if view.is_in_use}
    if (index := _most_telling(by_card, job.request.gpus, in_use)) is None:
        return Wait(because("no_card", gpus=job.request.gpus, usable=verdict.usable), by_card)
    view = next(view for view in snapshot.cards.values() if view.card.info.index == index)
    return Wait(because("card_blocked", gpu=index, why=_in_full(cycle, job, view, by_card[index])), by_card)


def why_not_each_card(node: Node, cycle: Cycle, job: Job) -> Iterator[CardObstacle]:
    """Yield all that keeps the job off each card. That costs too much for a list of jobs."""
    views = {view.card.info.index: view for view in cycle.snapshot.cards.values()}
    for index, why in _obstacle(node, cycle, job).by_card.items():
        view, cause = views[index], _without_outlook(why).code
        memory = _memory_on(cycle.snapshot, view) if cause == "no_room_beside" else []
        reason = _in_full(cycle, job, view, why).with_ids(node.known_as)
        yield CardObstacle(view, reason, memory, cause in _OCCUPIED or cause.startswith("outside_"))


def _memory_on(snapshot: Snapshot, view: CardView) -> list[Reason]:
    """Give the figures that lead from the card's size to the room that is left on it."""
    other_mib = view.foreign_mib - sum(each.used_mib for each in view.outsiders)
    note = f"other programs hold {memory_text(other_mib)}" if other_mib > 0 else None
    size = because("card_for_jobs", capacity_mib=view.card.info.capacity_mib or 0, note=note)
    return [size, *room.set_aside(snapshot, view)]


def _in_full(cycle: Cycle, job: Job, view: CardView, why: Reason) -> Reason:
    is_taken = _without_outlook(why).code in (*_TAKEN, *_OCCUPIED)
    return with_why_jobs_stay(cycle, job, view, why) if is_taken else why


def _without_outlook(why: Reason) -> Reason:
    return why.facts["why"] if why.code in _OUTLOOKS else why


def _with_outlook(snapshot: Snapshot, job: Job, view: CardView, why: Reason) -> Reason:
    """Add whether a service or a server that keeps the job off this card will make way."""
    if why.code not in _OCCUPIED:
        return why
    config = snapshot.node.config
    for service in (each.job for each in snapshot.tenants(view) if each.job.request.is_service):
        if service.id in job.request.uses_services:
            return because("needs_it_there", why=why, job=service.id)
        if service.request.preemptible and snapshot.node.policy.order.preempt:
            if job.has_made_way:
                return because("stops_no_service", why=why)
            return because("until_idle", why=why, who=f"Job {service.known_as}", idle_s=config.sharing.service_idle_s)
    for name in (each.server for each in view.outsiders if each.server and each.server in config.servers):
        if job.request.is_service:
            return because("never_borrows", why=why, server=name)
        if left_s := loans.spared_s(snapshot.node, name, snapshot.now):
            return because("server_spared", why=why, server=name, left_s=left_s)
        return because("until_idle", why=why, who=f"The server {name}", idle_s=config.servers[name].idle_s)
    return why


def jobs_ahead(snapshot: Snapshot, job: Job) -> Iterator[tuple[Entry, int]]:
    """Yield each sub-queue that has jobs before this one in line, with the number of those jobs."""
    is_behind = functools.partial(order.is_ahead, snapshot, job, place_in_line(snapshot, job))
    counts = ((entry, bisect.bisect_left(entry.jobs, True, key=is_behind)) for entry in snapshot.line.entries.values())
    return ((entry, count) for entry, count in counts if count)


def why_now(choice: Choice) -> list[Reason]:
    """Explain why the chosen job starts now. Call it before the job leaves the line."""
    job, placement, snapshot = choice.job, choice.placement, choice.snapshot
    reasons = [choice.ground or _why_chosen(choice)]
    reserved = (held for held in snapshot.reservations_against(job) if held.gpus.intersection(placement.gpus))
    reserved = (held for held in reserved if placement.is_shared or not held.binds_sharers_only)
    reasons += [because("backfill", job=held.job.id) for held in itertools.islice(reserved, 1)]
    if (verdict := placement.candidate.needs.estimate.verdict).job_class != "unknown":
        reasons.append(because("expected", job_class=verdict.job_class, evidence=verdict.evidence))
    return reasons


def why_here(choice: Choice) -> tuple[Reason, ...]:
    """Explain the choice of cards, with the evidence that the job fits if gpuco chose to share one."""
    placement = choice.placement
    if placement.why[0].code not in ("shares", "shares_briefly", "beside_idle"):
        return placement.why
    return (*placement.why, *room.why_it_fits(choice.snapshot, placement.candidate, placement.cards[0]))


def card_status(node: Node, card: Card, reserved: Reservation | None) -> tuple[CardState, Reason]:
    running = because("running", jobs=list(card.job_ids)) if card.job_ids else None
    if suspended := [each.job.id for each in node.tenants(card) if each.status.is_in_suspension]:
        running = because("lent", jobs=[i for i in card.job_ids if i not in suspended], suspended=suspended)
    if reason := availability.unavailable_reason(node, card) or running or availability.busy_reason(node, card):
        return "lost" if reason.code == "no_reading" and not running else _STATES.get(reason.code, "busy"), reason
    if card.cooldown:
        return "cooling", card.cooldown.reason
    for window in (each for each in node.windows.open_at(node.now) if card.info.uuid in each.reservation.uuids):
        reason = advance_reservations.reason_of(window, node.now)
        return "drained" if window.reservation.holder == "maintenance" else "idle", reason
    return "idle", reserved.reason if reserved else because("free")


def _most_telling(by_card: dict[int, Reason], gpus: int, in_use: set[int]) -> int | None:
    """Return the index of the card whose reason is most useful. "Runs a job" is used only if no other card matters."""
    relevant = {i: reason for i, reason in by_card.items() if reason.code not in ("free", *NEVER_FOR_THIS_JOB)}
    free_count = sum(reason.code == "free" for reason in by_card.values())
    open_to_shorter = [i for i, reason in relevant.items() if reason.code == "set_aside_soon" and i not in in_use]
    if open_to_shorter and free_count + len(open_to_shorter) >= gpus:
        return open_to_shorter[0]
    unusual = [index for index, reason in relevant.items() if reason.code not in _TAKEN]
    closed = {index for index, reason in relevant.items() if reason.code in _CLOSED}
    if free_count + len(relevant) - len(closed) >= gpus:  # the job can do without those
        unusual = [index for index in unusual if index not in closed]
    if not unusual and len(relevant) != 1:
        return None
    return (unusual or list(relevant))[0]


def _why_chosen(choice: Choice) -> Reason:
    job, snapshot, first = choice.job, choice.snapshot, choice.first_in_line or choice.job
    if choice.first_able and choice.first_able is not choice.placement:
        if reason := _why_scored_better(choice, choice.first_able):
            return reason
    elif first.id != job.id and job.request.gpus and first.request.gpus:
        return because("instead_of_idling" if choice.first_waits_to_cool else "others_blocked", job=first.id)
    rivals = _rivals(snapshot, job)
    for rival in rivals:
        if not order.is_ahead(snapshot, job, snapshot.line.place_of(job), rival):
            return because("others_blocked", job=rival.id)
    reasons = (rule.why_ahead(Contest(snapshot, job, rival)) for rule in ORDER for rival in rivals)
    return next(filter(None, reasons), because("oldest"))


def _rivals(snapshot: Snapshot, job: Job) -> list[Job]:
    """Return the oldest other job and the foremost other, among those that also want cards, or also want none."""
    line = snapshot.line
    shapes = [shape for shape in line.by_shape if bool(shape.gpus) == bool(job.request.gpus)]
    oldest_ids = (job_id for shape in shapes for job_id in line.ids_by_shape[shape][:2] if job_id != job.id)
    if (oldest_id := min(oldest_ids, default=None)) is None:
        return []

    def place(other: Job) -> Place:
        own = line.place_of(other)
        return order.place_among_users(snapshot, other, own) if order.has_fair_share(snapshot.node) else own

    firsts = (entry.jobs[0] for shape in shapes for entry in line.by_shape[shape][:2] if entry.jobs[0].id != job.id)
    return [line.job(oldest_id), *sorted(firsts, key=place)[:1]]


def _why_scored_better(choice: Choice, loser: Placement) -> Reason | None:
    """Return the reason of the job scorer that made the most difference, if any did."""
    own = choice.placement.factors
    advantages = {name: factor / own.get(name, 1.0) for name, factor in loser.factors.items()}
    if max(advantages.values(), default=1.0) <= 1:
        return None
    snapshot = choice.snapshot
    rivals = [each.job.id for each in memory_intensive(snapshot) or snapshot.running.values()]
    return because(max(advantages, key=advantages.__getitem__), job=loser.candidate.job.id, rivals=rivals)
