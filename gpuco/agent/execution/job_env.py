"""Builds what a job gets beside its own environment: its cards, in a container too, and the CPUs next to its cards."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuco.client.command import plain_words
from gpuco.client.programs.containers import ContainerRun
from gpuco.client.programs.variables import VISIBLE
from gpuco.devices import containers, environment
from gpuco.learn.kinds import Estimate
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

NUMA_NODES = Path("/sys/devices/system/node")


def job_environment(
    node: Node, job: Job, argv: Sequence[str], submitted: dict[str, str], attempt: int, given: Sequence[Card], mps: bool
) -> dict[str, str]:
    """Return the submitter's variables, with the job's cards and its id.

    - `GPUCO_JOB_ID`: Its id in this node's queue.
    - `GPUCO_ATTEMPT`: The number of this attempt, from 1.
    """
    programs = plain_words(list(argv))
    takes_uuids = not any(word.endswith("deepspeed") for word in programs)
    by_uuid = mps or (node.config.gpus.visible_as == "uuid" and takes_uuids) or _indices_shift(node, given)
    own = environment.with_cards(submitted, job.request, programs, [card.info for card in given], by_uuid, mps)
    return own | {"GPUCO_JOB_ID": str(job.id), "GPUCO_ATTEMPT": str(attempt)}


def scope_variables(scope: dict[str, Any], own: dict[str, str], given: Sequence[Card], mps: bool) -> dict[str, str]:
    """Return the variables that change once the job is in its scope. If that fails, it still sees all cards."""
    if scope["devices"] is None or not all(card.info.device_file for card in given):
        return {}
    if mps or any(card.info.mig_parent or card.has_mps_server for card in given):  # it sees others' through these
        return dict.fromkeys(environment.names_of_visible(own), own[environment.OWN_UUIDS])
    return environment.numbered_from_zero(own, len(given))


def container_launch(
    job: Job, argv: Sequence[str], own: dict[str, str], given: Sequence[Card]
) -> tuple[dict[str, Any], Reason | None]:
    """Return what a supervisor needs to run a container on these cards, and the note that says what was changed."""
    if not (run := ContainerRun.parse(argv)):
        return {}, None
    added = containers.card_options(run, [card.info.uuid for card in given], own[VISIBLE])
    launch = {
        "argv": [*run.head, *containers.kept_options(run, job.request.has_terminal), *added, *run.rest],
        "container": {
            "engine": run.engine,
            "engine_program": run.engine_program,
            "options_at": len(run.head),
            "cidfile": run.value_of("--cidfile"),
        },
    }
    return launch, because("container_narrowed", options=shlex.join(added) or "it gets no GPU")


def _indices_shift(node: Node, given: Sequence[Card]) -> bool:
    """Whether CUDA may number these cards otherwise. It skips a card that it cannot open, and MPS numbers anew."""
    last = max((card.info.index for card in given), default=-1)
    return any(
        card.info.mig_parent or card.has_mps_server or (card.lost and card.info.index < last)
        for card in node.cards.values()
    )


def job_cpus(
    node: Node,
    job: Job,
    estimate: Estimate,
    submitted: tuple[int, ...],
    given: Sequence[Card],
    numa_nodes: Path = NUMA_NODES,
) -> tuple[int, ...]:
    """Return the CPUs for a job. A memory-intensive one gets those of its card's NUMA node, if they are enough."""
    places = {card.info.numa_node for card in given}
    cpus = job.request.cpus or estimate.cpus
    if not node.config.jobs.bind_numa or estimate.verdict.job_class != "memory" or len(places) != 1 or not cpus:
        return submitted
    try:
        spans = [span.split("-") for span in (numa_nodes / f"node{places.pop()}/cpulist").read_text().split(",")]
        near = tuple(cpu for cpu in submitted if any(int(span[0]) <= cpu <= int(span[-1]) for span in spans))
    except (OSError, ValueError):
        return submitted
    neighbours = sum(card.info.numa_node == given[0].info.numa_node for card in node.cards.values())
    return near if cpus <= len(near) * len(given) / neighbours else submitted
