"""Completes what a job asks of this node, and refuses what it could never give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuco.client.programs.containers import ContainerRun
from gpuco.client.programs.variables import VISIBLE
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import counted, ranges_text
from gpuco.devices.containers import asks_for_gpus
from gpuco.devices.environment import visible_cards
from gpuco.devices.mps import mps_daemon_runs
from gpuco.model.job import CardChoice, Request
from gpuco.protocol.reasons import because
from gpuco.schedule import availability
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

CONTAINER = "gpuco narrows the container's GPUs to the job's, and sees that it has a --cidfile; `gpuco why` shows how."
NEVER_SUSPENDED = (
    "warning: it will not be suspended, which needs driver 580 (595 on Arm), "
    "and no MIG, MPS, container or unified memory."
)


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


def within_visible_cards(
    node: Node, request: Request, submitted: dict[str, str], all_gpus: bool
) -> tuple[Request, str | None]:
    """Keep the request to the cards that its submitter has made visible. Return it with what to tell them."""
    infos = [card.info for card in node.cards.values()]
    if not request.gpus or (chosen := visible_cards(submitted, infos)) is None:
        return request, None
    setting, uuids = f"{VISIBLE}={submitted[VISIBLE][:200]}", [info.uuid for info in chosen]
    if not chosen:
        return request, f"{setting} names no card of this node, so it is ignored."
    if len(chosen) == len(infos) or (request.on and set(request.on) <= set(uuids)):
        return request, None
    if request.on:
        return request, f"--on takes the place of {setting}."
    usable = [uuid for uuid in uuids if availability.is_offered(node, node.cards[uuid])]
    gpus = max(1, len(usable)) if all_gpus else request.gpus
    if gpus > len(usable):
        raise InputError(
            f"The job asks for {counted(gpus, 'GPU')}, but {setting} leaves it {len(usable)} that gpuco can use. "
            "Unset that, or ask for fewer."
        )
    indices = ranges_text(sorted(node.cards[uuid].info.index for uuid in usable))
    return replace(request, on=tuple(usable), gpus=gpus), f"it keeps to GPU {indices}, since you have {setting}."


def grants(node: Node, request: Request, choice: CardChoice, hides_cards: bool) -> bool:
    """Whether the job is sure to have the cards that its command picks. `hides_cards`: it could open no others."""
    if hides_cards and not choice.in_container:
        return all(not word.isdecimal() or int(word) < request.gpus for word in choice.cards)
    candidates = request.on or [uuid for uuid, card in node.cards.items() if availability.is_offered(node, card)]
    certain = set(candidates) if request.gpus >= len(candidates) else set()
    picked = (
        card.info.uuid
        for card in node.cards.values()
        for word in choice.cards
        if word == str(card.info.index) or card.info.uuid.startswith(word) or word == "all"
    )
    return bool(certain) and certain.issuperset(picked)


def with_picked_cards(node: Node, request: Request, hides_cards: bool) -> Request:
    """Name the cards of a job that may pick its own only because it asks for all that there are now."""
    offered = tuple(uuid for uuid, card in node.cards.items() if availability.is_offered(node, card))
    picks = any(choice.cards and (choice.in_container or not hides_cards) for choice in request.card_choices)
    return replace(request, on=offered) if picks and request.gpus == len(offered) else request


def check_command(node: Node, argv: Sequence[str], request: Request) -> Iterator[str]:
    """Yield what to tell the user of a command."""
    run = ContainerRun.parse(argv)
    if request.suspendable and (
        request.in_container or not any(c.info.can_suspend and not c.has_mps_server for c in node.cards.values())
    ):
        yield NEVER_SUSPENDED
    elif request.suspendable and node.suspension_problem:
        yield f"warning: {because('node_cannot_suspend', problem=node.suspension_problem).text}."
    if not run:
        return
    if request.gpus and not asks_for_gpus(run):
        yield "warning: the container asks for no GPU, so it may get none. Add `--gpus all` after `run`."
    yield CONTAINER


def refusal(node: Node, request: Request, environment: dict[str, str]) -> str | None:
    if request.gpus and node.conditions.driver_problem:
        raise GpucoError(f"The agent is waiting for the driver. {node.conditions.driver_problem}")
    if request.node or request.move_after_s is not None or request.is_gang or request.traffic_mib_s:
        return "--node, --nodes, --traffic and --move-after are for a cluster's jobs. Add --cluster."
    if request.nodelist or request.exclude:
        return "--nodelist and --exclude are for a cluster's jobs. Submit it to the cluster."
    if request.mps and (request.gpus != 1 or not has_mps(node, environment)):
        return "--mps needs one GPU and a running MPS daemon. Start one with `nvidia-cuda-mps-control -d`, or drop it."
    return _waits_for_its_parent(node, request, environment) or availability.refusal(node, request)


def has_mps(node: Node, environment: dict[str, str]) -> bool:
    is_mocked = node.config.backend == "mock" and node.config.mock.mps
    return is_mocked or mps_daemon_runs(None if node.has_users else environment)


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
