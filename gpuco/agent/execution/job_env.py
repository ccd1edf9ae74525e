"""Builds what a job gets beside its own environment: its cards, MPS limits, and the CPUs next to its cards."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpuco.learn.kinds import Estimate
from gpuco.model.job import Job
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

NUMA_NODES = Path("/sys/devices/system/node")


def job_environment(
    node: Node, job: Job, submitted: dict[str, str], attempt: int, given: Sequence[Card], mps: bool
) -> dict[str, str]:
    uuids = ",".join(card.info.uuid for card in given)
    # CUDA numbers only the cards that it can open, so one missing card shifts every index after it. So does MPS.
    by_uuid = (
        mps or node.config.gpus.visible_as == "uuid" or any(c.lost or c.info.mig_parent for c in node.cards.values())
    )
    added = {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": uuids if by_uuid else ",".join(str(card.info.index) for card in given),
        "GPUCO_GPU_UUIDS": uuids,
        "GPUCO_JOB_ID": str(job.id),
        "GPUCO_ATTEMPT": str(attempt),
    }
    if not job.request.attached:
        added["PYTHONUNBUFFERED"] = submitted.get("PYTHONUNBUFFERED", "1")
    fraction = job.request.fraction
    if mps and fraction:
        added["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(max(1, round(100 * fraction)))
    if mps and (limit_mib := job.request.vram_mib or (fraction or 0) * (given[0].info.capacity_mib or 0)):
        added["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = f"0={int(limit_mib)}M"
    return submitted | added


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
