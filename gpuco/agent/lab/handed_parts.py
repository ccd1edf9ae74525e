"""Directs a part of a lab's job across nodes. Each node seals its own address, so the head cannot lead parts astray."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.agent.handlers import member, parts
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.seals.cipher import BadSealError
from gpuco.model.job import LabCopy, Request
from gpuco.model.plain import Count, Seconds
from gpuco.protocol.replies.node import PartReport
from gpuco.queue.interfaces import interface_with
from gpuco.queue.part_variables import part_variables
from gpuco.queue.store.records import PartRecord
from gpuco.schedule.gang import Order


@dataclass(frozen=True)
class Endpoint:
    key: str  # of its job
    part: int
    where: PartRecord


def direct_part(
    head: NodeCaller,
    token: str,
    order: Order,
    endpoints: tuple[str, ...] = (),
    grace_s: Seconds | None = None,
    have_all_stalled: bool = False,
    finished_parts: tuple[Count, ...] = (),
) -> PartReport | None:
    lab, store = lab_of(head), head.queue.store
    job_id = member.job_of_origin(head, token)
    record = store.jobs.get(job_id) if job_id else None
    copy, variables = record and record.command.lab_copy, {}
    if record and copy and order == "start":
        whole = Request(nodes=copy.nodes, servers=copy.servers, gpus=copy.gpus)
        everywhere = _opened(head, endpoints, copy, token)
        variables = part_variables(whole, everywhere, copy.part, store.jobs.environment(record.job.id))
    report = parts.direct_part(head, token, order, variables, grace_s, have_all_stalled, finished_parts)
    if report and copy and report["port"]:
        where = PartRecord(lab.node.name, token, lab.node.address, interface_with(lab.node.address), report["port"])
        report["endpoint"] = lab.seals.seal(Endpoint(copy.key, copy.part, where))
    return report


def _opened(head: NodeCaller, seals: tuple[str, ...], copy: LabCopy, token: str) -> list[PartRecord]:
    endpoints = [lab_of(head).seals.open(Endpoint, seal) for seal in seals]
    expected = [(copy.key, part) for part in range(copy.nodes + copy.servers)]
    if [(each.key, each.part) for each in endpoints] != expected or endpoints[copy.part].where.token != token:
        raise BadSealError
    return [each.where for each in endpoints]
