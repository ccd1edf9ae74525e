"""Answers `status` for a cluster: its own jobs, and on request those that were submitted on its nodes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.handlers.blocked import blocked_among
from gpuco.cluster.handlers.requests import Caller
from gpuco.common.errors import GpucoError
from gpuco.protocol import requests
from gpuco.protocol.replies.runs import BlockedJobs, NodeProblem, PackedRun, StatusPart
from gpuco.protocol.status_labels import label_status
from gpuco.queue.handlers.status import StatusQuery, blocked_jobs, note_look, period_of, status_parts
from gpuco.schedule.placer import cluster_snapshot

MOST_SUBQUEUES = 50  # that are checked for blockers, each by a bid from every node


async def status(caller: Caller, query: StatusQuery, nodes_too: bool = False) -> AsyncIterator[list[StatusPart]]:
    coordinator = caller.queue
    asked = coordinator.reachable if nodes_too else []
    period, told = period_of(caller, query, [member.name for member in asked]), set[str]()
    async for parts in status_parts(caller, query, period, functools.partial(_add_errors, caller)):
        yield parts
    for parts in await asyncio.gather(*(_of_node(caller, member, period["since_at"], told) for member in asked)):
        yield parts
    yield [{"blocked": await _blocked(caller)}]
    note_look(caller, query, period, coordinator.members.keys() - told)
    lost = [name for name, member in coordinator.members.items() if member.problem]
    yield [{"problems": [_problem(name, "node_lost", "out of reach; its jobs may well be running") for name in lost]}]


async def _add_errors(caller: Caller, runs: list[PackedRun]) -> None:
    for member in caller.queue.reachable:
        if there := {run["remote_id"]: run for run in runs if run.get("node") == member.name and run["remote_id"]}:
            with contextlib.suppress(GpucoError):
                for each in await member.ask(requests.ERRORS, jobs=list(there)):
                    there[int(each["id"])]["error"] = each["error"]


async def _blocked(caller: Caller) -> list[BlockedJobs]:
    coordinator = caller.queue
    line = cluster_snapshot(coordinator.core, coordinator.bound.values()).line
    subqueues = [*((job,) for job in coordinator.standing_by()), *(entry.jobs for entry in line.entries.values())]
    own = [each for each in subqueues if each[0].request.gpus and each[0].kind.user == caller.user]
    by_first = {jobs[0].id: jobs for jobs in own[:MOST_SUBQUEUES]}
    reasons = await blocked_among(coordinator, list(by_first))
    return blocked_jobs(caller, ((by_first[job_id], reason) for job_id, reason in reasons.items()))


async def _of_node(caller: Caller, member: Member, since_at: float, told: set[str]) -> list[StatusPart]:
    """Return what the node tells. If it answers, its name is added to `told`."""
    query = {"since_at": max(0.0, since_at - member.clock_lead_s), "from_clusters_too": False}
    try:
        parts = member.on_our_clock(await member.ask_for(caller.as_viewer, requests.STATUS, query=query))
    except GpucoError as error:  # if it has gone out of reach, that is told with the others
        return [] if member.problem else [{"problems": [_problem(member.name, "node_problem", str(error))]}]
    told.add(member.name)
    for part in parts:
        part.pop("period", None)
        label_status(part, member.name)
    return parts


def _problem(node: str, code: str, text: str) -> NodeProblem:
    return {"code": code, "text": text, "node": node, "gpus": []}
