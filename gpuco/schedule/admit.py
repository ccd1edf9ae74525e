"""Which cards a job may have: ever, once gpuco's own jobs have ended, and now."""

from __future__ import annotations

from gpuco.model.job import Job, Request
from gpuco.model.reason import Reason, because
from gpuco.model.units import counted, memory_text
from gpuco.schedule.card import Card
from gpuco.schedule.node import Node

STALE_AFTER_SAMPLES = 10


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
    if card.sample is None or node.now - card.sample.at > STALE_AFTER_SAMPLES * node.config.sample_interval_s:
        return because("no_reading")
    if card.job_ids or card.occupancy.releasing:
        # What cannot be traced may be the job's own.
        return None
    if card.info.exclusive_process:
        for process in card.occupancy.outside:
            if not process.graphics:
                return because("outside_exclusive", pid=process.pid)
    return None if node.config.outside.run_beside else card.occupancy.outside_use()


def obstacle(node: Node, card: Card) -> Reason | None:
    """Why no job at all can start on the card now."""
    if reason := out_of_reach(node, card):
        return reason
    if card.job_ids:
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


def needed_mib(node: Node, job: Job) -> int:
    """The declared memory, or else the learned peak. That is only a guess, so it never strands a job."""
    if job.request.vram_mib:
        return job.request.vram_mib
    peak_mib = node.expect(job).peak_mib or 0
    return peak_mib if peak_mib and len(attainable(node, job, peak_mib)) >= job.request.gpus else 0


def short_of_memory(card: Card, need_mib: int) -> Reason | None:
    free_mib = card.sample.free_mib if card.sample else None
    if free_mib is not None and need_mib > free_mib:
        return because("short_of_memory", need_mib=need_mib, free_mib=free_mib)
    return None


def attainable(node: Node, job: Job, need_mib: int) -> list[Card]:
    """The cards that the job can have by waiting for gpuco's own jobs."""

    def has_room(card: Card) -> bool:
        if card.job_ids or card.occupancy.releasing:
            return card.info.capacity_mib is None or need_mib <= card.info.capacity_mib
        return not short_of_memory(card, need_mib)

    return [
        card
        for card in node.cards.values()
        if not unsuited(card, job.request) and not out_of_reach(node, card) and has_room(card)
    ]


def refusal(node: Node, request: Request) -> str | None:
    """Why the request can never be met on this node, with the remedy."""
    offered = [card for card in node.cards.values() if is_offered(node, card)]
    if request.gpus > len(offered):
        return (
            f"The job asks for {counted(request.gpus, 'GPU')}, but this node has {len(offered)} that gpuco "
            "can use. Ask for fewer; `gpuco gpus` lists them."
        )
    for card in (node.cards[uuid] for uuid in request.on):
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
