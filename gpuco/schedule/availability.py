"""Which cards a job may have: ever, once gpuco's own jobs have ended, and now."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.model.job import Job, Request
from gpuco.model.reason import Reason, because
from gpuco.model.units import counted, memory_text
from gpuco.schedule.monitor.health import fault_reason
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node


def is_offered(node: Node, card: Card) -> bool:
    """Whether jobs can hope for it. A lost card may come back."""
    return card.info.access != "denied" and card.info.index not in node.config.gpus.exclude


def out_of_reach(node: Node, card: Card) -> Reason | None:
    """Why the card would not come free even if all of gpuco's jobs ended."""
    if card.info.index in node.config.gpus.exclude:
        return because("excluded")
    if card.lost:
        code = "denied" if card.info.access == "denied" else "lost"
        return because(code, problem=card.info.problem or "it does not answer")
    if node.drain.covers(card.info.uuid):
        return because("draining", jobs=list(card.job_ids)) if card.job_ids else because("drained")
    if fault := node.faults.get(card.info.uuid):
        return fault_reason(node, fault)
    if card.info.uuid in node.conditions.locked and not card.job_ids:
        return because("locked")
    if card.sample is None or node.now - card.sample.at > node.stale_after_s:
        return because("no_reading")
    if card.occupancy.is_blind:
        return because("no_reading")
    if card.job_ids or card.occupancy.releasing:
        # What cannot be traced may be the job's own.
        return None
    if card.info.exclusive_process:
        for process in card.occupancy.outside:
            if not process.graphics:
                return because("outside_exclusive", pid=process.pid)
    return None if node.config.outside.run_beside else card.occupancy.outside_use()


def obstacle(node: Node, card: Card, beside_jobs: bool = False) -> Reason | None:
    """Why no job at all can start on the card now; with `beside_jobs`, gpuco's own do not count."""
    if reason := out_of_reach(node, card):
        return reason
    if card.job_ids and not beside_jobs:
        return because("running", jobs=list(card.job_ids))
    if card.occupancy.releasing:
        return card.occupancy.releasing
    if card.occupancy.strays:
        return because("stray", job=card.occupancy.strays[0])
    if card.near_limit and card.sample and node.policy.place.avoid_hard_limit:
        return because("near_limit", temperature_c=card.temperature_c, limit_c=card.sample.hard_limit_c)
    return None


def unsuited(card: Card, request: Request) -> Reason | None:
    """Why the card could never serve this request."""
    if request.on and card.info.uuid not in request.on:
        return because("not_asked_for")
    if card.info.mig_parent and request.gpus > 1:
        return because("mig_instance")
    capacity_mib = card.info.capacity_mib
    if request.vram_mib and capacity_mib is not None and request.vram_mib > capacity_mib:
        return because("too_small", need_mib=request.vram_mib, capacity_mib=capacity_mib)
    return None


@dataclass(frozen=True)
class Need:
    """What a job needs of each card's memory."""

    capacity_mib: int = 0
    free_mib: int = 0


def need_of(node: Node, job: Job) -> Need:
    """The declared memory, or else the learned peak. That is only a guess, so it gives way before it strands a job."""
    request = job.request
    if request.vram_mib:
        return Need(request.vram_mib, request.vram_mib)
    if peak_mib := node.expect(job).peak_mib:
        cards = [card for card in node.cards.values() if is_offered(node, card) and not unsuited(card, request)]
        for need in (Need(peak_mib, peak_mib), Need(peak_mib)):
            fits = [_is_large_enough(c, need) if out_of_reach(node, c) else _has_room(c, need) for c in cards]
            if sum(fits) >= request.gpus:
                return need
    return Need()


def short_of_memory(card: Card, need: Need) -> Reason | None:
    free_mib = card.sample.free_mib if card.sample else None
    if not _is_large_enough(card, need):
        return because("too_small", need_mib=need.capacity_mib, capacity_mib=card.info.capacity_mib)
    if free_mib is not None and need.free_mib > free_mib:
        return because("short_of_memory", need_mib=need.free_mib, free_mib=free_mib)
    return None


def attainable(node: Node, job: Job, need: Need) -> list[Card]:
    """The cards that the job can have by waiting for gpuco's own jobs."""
    return [
        card
        for card in node.cards.values()
        if not unsuited(card, job.request) and not out_of_reach(node, card) and _has_room(card, need)
    ]


def _is_large_enough(card: Card, need: Need) -> bool:
    return card.info.capacity_mib is None or need.capacity_mib <= card.info.capacity_mib


def _has_room(card: Card, need: Need) -> bool:
    """Once gpuco's own jobs have left it."""
    if not (card.job_ids or card.occupancy.releasing):
        return not short_of_memory(card, need)
    capacity_mib = card.info.capacity_mib
    return _is_large_enough(card, need) and (
        capacity_mib is None or need.free_mib <= capacity_mib - card.occupancy.resident_mib
    )


def refusal(node: Node, request: Request) -> str | None:
    """Why the request can never be met on this node, with the remedy."""
    offered = [card for card in node.cards.values() if is_offered(node, card)]
    if request.gpus > len(offered):
        return (
            f"The job asks for {counted(request.gpus, 'GPU')}, but this node has {len(offered)} that gpuco "
            "can use. Ask for fewer; `gpuco gpus` lists them."
        )
    for card in (node.cards[uuid] for uuid in request.on if uuid in node.cards):
        if not is_offered(node, card) and (reason := out_of_reach(node, card)):
            return f"GPU {card.info.index} is {reason.text}. Pick another; `gpuco gpus` lists them."
    if request.on and request.gpus > len(request.on):
        return f"--gpus {request.gpus} needs at least as many cards in --on, which names {len(request.on)}."
    problems = {card.info.index: unsuited(card, request) for card in offered}
    if sum(problem is None for problem in problems.values()) >= request.gpus:
        return None
    need = f" with {memory_text(request.vram_mib)}" if request.vram_mib else ""
    details = "; ".join(
        f"GPU {index}: {problem.text}"
        for index, problem in problems.items()
        if problem and problem.code != "not_asked_for"
    )
    return f"This node cannot give a job {counted(request.gpus, 'GPU')}{need} ({details}). Ask for less."
