"""Completes what a job asks of this node, and refuses what it could never give."""

from __future__ import annotations

from dataclasses import replace

from gpuco.common.errors import GpucoError, InputError
from gpuco.devices.mps import mps_daemon_runs
from gpuco.model.job import Request
from gpuco.schedule import availability
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node


def with_cards(node: Node, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
    """Fill in the request's cards. What is None stays as it is, and `on` without `gpus` means all of those cards."""
    if on is not None:
        cards = [card_at(node, index) for index in sorted(set(on))]
        for info in (card.info for card in cards if card.info.access == "lost"):
            raise InputError(f"GPU {info.index} is lost: {info.problem}. Pick another; `gpuco gpus` lists them.")
        request = replace(request, on=tuple(card.info.uuid for card in cards))
    if gpus is None:
        gpus = len(set(on or ())) or (_usable_count(node) if all_gpus else request.gpus)
    return replace(request, gpus=gpus)


def refusal(node: Node, request: Request, environment: dict[str, str]) -> str | None:
    if request.gpus and node.conditions.driver_problem:
        raise GpucoError(f"The agent is waiting for the driver. {node.conditions.driver_problem}")
    if request.node or request.move_after_s is not None:
        return "--node and --move-after are for a cluster's jobs. Add --cluster."
    if request.mps and (request.gpus != 1 or not mps_daemon_runs(None if node.has_users else environment)):
        return "--mps needs one GPU and a running MPS daemon. Start one with `nvidia-cuda-mps-control -d`, or drop it."
    return _waits_for_its_parent(node, request, environment) or availability.refusal(node, request)


def _waits_for_its_parent(node: Node, request: Request, environment: dict[str, str]) -> str | None:
    """Refuse a `gpuco run` inside a job, if it could start only once that job has ended."""
    parent_id = environment.get("GPUCO_JOB_ID", "")
    if not (request.attached and (parent := node.running.get(int(parent_id[:18]) if parent_id.isdecimal() else 0))):
        return None
    usable = {uuid for uuid, card in node.cards.items() if availability.is_offered(node, card) and not card.lost}
    if not parent.gpus or request.gpus <= len(usable.intersection(request.on or usable) - set(parent.gpus)):
        return None
    return (
        f"This shell is inside job {parent.job.id}, which holds the cards that this would wait for. "
        "Run the command without `gpuco run`, and it uses those cards."
    )


def card_at(node: Node, index: int) -> Card:
    by_index = {card.info.index: card for card in node.cards.values()}
    if index not in by_index:
        raise InputError(f"There is no GPU {index}. This node has: {', '.join(map(str, sorted(by_index)))}.")
    return by_index[index]


def _usable_count(node: Node) -> int:
    usable = [card for card in node.cards.values() if availability.is_offered(node, card) and not card.lost]
    return max(1, sum(not card.info.mig_parent for card in usable))
