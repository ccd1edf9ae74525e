"""Takes a job in, or refuses one that could never run."""

from __future__ import annotations

import itertools
import os
import re
from typing import Annotated

from gpuco.agent.handlers.caller import Caller
from gpuco.client.errors import InputError
from gpuco.learn.arguments import name_arguments
from gpuco.model.job import Command, Job, Kind, KnownClass, Purpose, Request, fingerprint_of
from gpuco.model.plain import Between, Count, Seconds
from gpuco.schedule import admit, events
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
    vram_mib: Count | None = None,
    declared_class: KnownClass | None = None,
    exclusive: bool = False,
    priority: Annotated[int, Between(-1_000_000, 1_000_000)] = 0,
    time_limit_s: Seconds | None = None,
    purpose: Purpose = "work",
) -> list[int]:
    agent = caller.agent
    if not command.argv:
        raise InputError("There is no command. Put one after `--`.")
    uuids = _uuids(agent.node, on)
    if gpus is None:
        gpus = len(uuids) or (_usable_count(agent.node) if all_gpus else 1)
    if gpus == 0 and (uuids or vram_mib):
        raise InputError("--gpus 0 asks for no GPU, so --on and --vram cannot apply. Drop one or the other.")
    request = Request(gpus, uuids, vram_mib, declared_class, exclusive, priority, time_limit_s, purpose)
    if problem := admit.refusal(agent.node, request):
        raise InputError(problem)
    kind = Kind(caller.user, command.directory, _tidy(command.program), _tidy(command.script))
    job = Job(
        0,
        name or _default_name(kind, arguments),
        kind,
        agent.clock.now(),
        request,
        name_arguments(arguments),
        fingerprint_of(command.files),
    )
    with agent.store.transaction:
        job = agent.store.add_job(job, command, environment)
    agent.feed(events.Submitted((job,)))
    return [job.id]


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


def _default_name(kind: Kind, arguments: tuple[str, ...]) -> str:
    """The script, or the program with its subcommand, as in `make train`."""
    subcommand = itertools.takewhile(re.compile(r"[A-Za-z][\w-]{0,19}").fullmatch, () if kind.script else arguments[:2])
    return " ".join((kind.label, *subcommand))


def _tidy(path: str) -> str:
    return path and os.path.normpath(path)
