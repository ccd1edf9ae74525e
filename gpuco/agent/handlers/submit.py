"""Takes a job in, or refuses one that could never run."""

from __future__ import annotations

import os
from dataclasses import replace

from gpuco.agent.handlers.caller import Caller
from gpuco.agent.surroundings import mps_daemon_runs
from gpuco.client.errors import InputError
from gpuco.learn.arguments import name_arguments, size_variables, subcommand_of
from gpuco.model.job import Command, Job, Kind, Request, fingerprint_of
from gpuco.model.plain import Count
from gpuco.schedule import admit, events, host
from gpuco.schedule.node import Node


def submit(
    caller: Caller,
    command: Command,
    arguments: tuple[str, ...],
    environment: dict[str, str],
    name: str | None = None,
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] = (),
    wishes: Request = Request(),  # noqa: B008  # its own `gpus` and `on` are filled in here
) -> list[int]:
    agent = caller.agent
    if not command.argv:
        raise InputError("There is no command. Put one after `--`.")
    uuids = _uuids(agent.node, on)
    if gpus is None:
        gpus = len(uuids) or (_usable_count(agent.node) if all_gpus else 1)
    request = replace(wishes, gpus=gpus, on=uuids)
    if (
        problem := _contradiction(request, environment)
        or admit.refusal(agent.node, request)
        or host.refusal(agent.node, request)
    ):
        raise InputError(problem)
    kind = Kind(
        caller.user, command.directory, _tidy(command.program), _tidy(command.script) or subcommand_of(arguments)
    )
    named = name_arguments(arguments) | size_variables(environment)
    job = Job(0, name or kind.label, kind, agent.clock.now(), request, named, fingerprint_of(command.files))
    if kind.script and not (name or command.script):
        job = replace(job, name=f"{os.path.basename(kind.program)} {kind.script}")
    with agent.store.transaction:
        job = agent.store.add_job(job, command, environment)
    agent.feed(events.Submitted((job,)))
    return [job.id]


def _contradiction(request: Request, environment: dict[str, str]) -> str | None:
    if request.gpus == 0 and (request.on or request.vram_mib):
        return "--gpus 0 asks for no GPU, so --on and --vram cannot apply. Drop one or the other."
    if request.fraction and request.exclusive:
        return "A fraction of a card cannot be --exclusive. Drop one or the other."
    if request.preemptible and request.gpus != 1:
        return "Only a job with one GPU can be preempted. Drop --preemptible or --checkpoint."
    if request.mps and (request.gpus != 1 or not mps_daemon_runs(environment)):
        return (
            "--mps needs one GPU and a running MPS daemon. Start one with `nvidia-cuda-mps-control -d`, or drop --mps."
        )
    return None


def _uuids(node: Node, indices: tuple[int, ...]) -> tuple[str, ...]:
    by_index = {card.info.index: card.info for card in node.cards.values()}
    for index in indices:
        if index not in by_index:
            raise InputError(f"There is no GPU {index}. This node has: {', '.join(map(str, sorted(by_index)))}.")
        if by_index[index].access == "lost":
            raise InputError(f"GPU {index} is lost: {by_index[index].problem}. Pick another; `gpuco gpus` lists them.")
    return tuple(by_index[index].uuid for index in sorted(set(indices)))


def _usable_count(node: Node) -> int:
    usable = [card for card in node.cards.values() if admit.is_offered(node, card) and not card.lost]
    return max(1, sum(not card.info.mig_parent for card in usable))


def _tidy(path: str) -> str:
    return path and os.path.normpath(path)
