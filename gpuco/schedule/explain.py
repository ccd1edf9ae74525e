"""Why a job waits, and what each card is doing. Asked for on demand, and changes nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuco.model.job import Job
from gpuco.model.reason import Reason, because
from gpuco.schedule import availability as admit
from gpuco.schedule.host import Host
from gpuco.schedule.rules import filters as quota
from gpuco.schedule.rules import sharing as share
from gpuco.schedule.rules.cooldown import rest_before
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

CardState = Literal["idle", "busy", "cooling", "drained", "lost"]


@dataclass(frozen=True)
class Wait:
    reason: Reason
    by_card: dict[int, Reason]  # by index


def why_waiting(node: Node, job: Job) -> Wait:
    if limit := quota.over_limit(node, job):
        return Wait(limit, {})
    if node.policy.order.one_at_a_time and node.running:
        return Wait(because("one_at_a_time", job=next(iter(node.running))), {})
    if shortage := Host(node).shortage(job):
        return Wait(shortage, {})
    if job.request.gpus == 0:
        full = sum(not attempt.gpus for attempt in node.running.values()) >= node.cpu_slots
        return Wait(because("no_cpu_slot", slots=node.cpu_slots) if full else because("its_turn"), {})
    if problem := node.conditions.driver_problem:
        return Wait(because("no_driver", problem=problem), {})
    need = admit.need_of(node, job)
    cards = sorted(node.cards.values(), key=lambda card: card.info.index)
    by_card = {card.info.index: _why_not_here(node, card, job, need) for card in cards}
    usable = sum(reason.code == "free" for reason in by_card.values())
    if usable >= job.request.gpus:
        return Wait(because("its_turn"), by_card)
    if problem := admit.refusal(node, job.request):
        return Wait(because("cannot_run", problem=problem), by_card)
    # A card that merely runs a job is no news, unless it is the only one that matters.
    beside_the_point = ("free", "not_asked_for", "excluded", "denied", "mig_instance", "too_small")
    relevant = {index: reason for index, reason in by_card.items() if reason.code not in beside_the_point}
    unusual = [index for index, reason in relevant.items() if reason.code not in ("running", "unshared")]
    if any(reason.code in ("running", "unshared") for reason in relevant.values()):
        unusual = [index for index in unusual if relevant[index].code not in ("drained", "draining")]
    if unusual or len(relevant) == 1:
        index = (unusual or list(relevant))[0]
        return Wait(because("card_blocked", gpu=index, why=relevant[index].text), by_card)
    return Wait(because("no_card", gpus=job.request.gpus, usable=usable), by_card)


def card_status(node: Node, card: Card) -> tuple[CardState, Reason]:
    reason = admit.obstacle(node, card)
    if reason is None:
        holder = node.reserved.get(card.info.uuid)
        if card.rest:
            return "cooling", card.rest.reason
        if holder:
            return "idle", because("reserved", job=holder.job.id, gpus=holder.job.request.gpus)
        return "idle", because("free")
    states: dict[str, CardState] = {
        "excluded": "drained",
        "drained": "drained",
        "draining": "drained",
        "fatal_xid": "drained",
        "failing": "drained",
        "lost": "lost",
        "denied": "lost",
        "no_reading": "busy" if card.job_ids else "lost",
        "near_limit": "cooling",
    }
    return states.get(reason.code, "busy"), reason


def _why_not_here(node: Node, card: Card, job: Job, need: admit.Need) -> Reason:
    reason = admit.unsuited(card, job.request) or admit.obstacle(node, card)
    if reason and reason.code == "running" and share.is_allowed(node) and job.request.gpus == 1:
        reason = _why_not_beside(node, card, job)
    elif not reason:
        rest = rest_before(node, card, node.expect(job))
        reason = admit.short_of_memory(card, need) or (rest.reason if rest else None)
    holder = node.reserved[card.info.uuid].job if card.info.uuid in node.reserved else job
    if reason or holder.id == job.id:
        return reason or because("free")
    return because("reserved", job=holder.id, gpus=holder.request.gpus)


def _why_not_beside(node: Node, card: Card, job: Job) -> Reason | None:
    room = share.room_on(node, card)
    refusal = room if isinstance(room, Reason) else share.offer(node, job, room, share.Crowd(node))
    if not isinstance(refusal, Reason):
        return None
    return (
        refusal if refusal.code == "no_room_beside" else because("unshared", jobs=list(card.job_ids), why=refusal.text)
    )
