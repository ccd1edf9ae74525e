"""Completes what a job asks for, and refuses what could never be met."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.handlers.caller import Caller
from gpuco.agent.surroundings import mps_daemon_runs
from gpuco.client.errors import InputError
from gpuco.model.job import Request
from gpuco.schedule import admit, host
from gpuco.schedule.card import Card
from gpuco.schedule.node import Node


def with_cards(node: Node, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
    """What is not given stays as it is in `request`. Cards alone stand for their number."""
    if on is not None:
        cards = [card_at(node, index) for index in sorted(set(on))]
        for info in (card.info for card in cards if card.info.access == "lost"):
            raise InputError(f"GPU {info.index} is lost: {info.problem}. Pick another; `gpuco gpus` lists them.")
        request = replace(request, on=tuple(card.info.uuid for card in cards))
    if gpus is None:
        gpus = len(set(on or ())) or (_usable_count(node) if all_gpus else request.gpus)
    return replace(request, gpus=gpus)


def checked(caller: Caller, request: Request, environment: dict[str, str]) -> Request:
    node = caller.agent.node
    if problem := _contradiction(request, environment) or admit.refusal(node, request) or host.refusal(node, request):
        raise InputError(problem)
    return request


def card_at(node: Node, index: int) -> Card:
    by_index = {card.info.index: card for card in node.cards.values()}
    if index not in by_index:
        raise InputError(f"There is no GPU {index}. This node has: {', '.join(map(str, sorted(by_index)))}.")
    return by_index[index]


def _contradiction(request: Request, environment: dict[str, str]) -> str | None:
    if request.gpus == 0 and (request.on or request.vram_mib):
        return "--gpus 0 asks for no GPU, so --on and --vram cannot apply. Drop one or the other."
    if request.fraction and request.exclusive:
        return "A fraction of a card cannot be --exclusive. Drop one or the other."
    if request.fraction and request.gpus != 1:
        return "A fraction is of one card. Give --gpus as well."
    if request.preemptible and request.gpus != 1:
        return "Only a job with one GPU can be preempted. Drop --preemptible or --checkpoint."
    if request.attached and (request.retries or request.preemptible or request.may_requeue):
        return "A job in a terminal runs once, and without a break. Use `gpuco submit`."
    if request.mps and (request.gpus != 1 or not mps_daemon_runs(environment)):
        return (
            "--mps needs one GPU and a running MPS daemon. Start one with `nvidia-cuda-mps-control -d`, or drop --mps."
        )
    return None


def _usable_count(node: Node) -> int:
    usable = [card for card in node.cards.values() if admit.is_offered(node, card) and not card.lost]
    return max(1, sum(not card.info.mig_parent for card in usable))
