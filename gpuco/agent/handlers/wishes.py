"""Completes what a job asks for, and refuses what could never be met."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.handlers.caller import Caller
from gpuco.agent.store.jobs import in_states
from gpuco.agent.surroundings import mps_daemon_runs
from gpuco.client.errors import GpucoError, InputError
from gpuco.model.job import WAITING_STATES, Request
from gpuco.model.units import counted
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
    if request.gpus and node.conditions.driver_problem:
        raise GpucoError(f"The agent is waiting for the driver. {node.conditions.driver_problem}")
    most = node.config.users.limits_of(caller.user).max_gpus if node.has_users else None
    if most is not None and request.cards > most:
        raise InputError(f"You may have at most {counted(most, 'GPU')} at a time. Ask for fewer.")
    if (
        problem := _contradiction(request, None if node.has_users else environment)
        or admit.refusal(node, request)
        or host.refusal(node, request)
    ):
        raise InputError(problem)
    return request


def check_room(caller: Caller, count: int) -> None:
    """For that many more jobs of the caller's."""
    caller.must_be_able_to_submit()
    node = caller.agent.node
    most = node.config.users.limits_of(caller.user).max_queued if node.has_users else None
    if most is not None and count:
        waiting = caller.agent.store.jobs.count_where(f"{in_states(WAITING_STATES)} AND user = ?", caller.user)
        if waiting + count > most:
            raise GpucoError(f"You may have {most:,} jobs waiting, and have {waiting:,}. Submit fewer, or later.")


def card_at(node: Node, index: int) -> Card:
    by_index = {card.info.index: card for card in node.cards.values()}
    if index not in by_index:
        raise InputError(f"There is no GPU {index}. This node has: {', '.join(map(str, sorted(by_index)))}.")
    return by_index[index]


def _contradiction(request: Request, environment: dict[str, str] | None) -> str | None:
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
