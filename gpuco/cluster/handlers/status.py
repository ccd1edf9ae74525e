"""Answers `status` for a cluster: its own jobs, and on request those that were submitted on its nodes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.handlers.requests import Caller
from gpuco.common.errors import GpucoError
from gpuco.protocol import requests
from gpuco.protocol.replies.runs import NodeProblem, PackedRun, StatusPart
from gpuco.queue.handlers.status import StatusQuery, note_look, period_of, status_parts


async def status(caller: Caller, query: StatusQuery, nodes_too: bool = False) -> AsyncIterator[list[StatusPart]]:
    coordinator = caller.queue
    asked = coordinator.reachable if nodes_too else []
    period, told = period_of(caller, query, [member.name for member in asked]), set[str]()
    async for parts in status_parts(caller, query, period, functools.partial(_add_errors, caller)):
        yield parts
    for parts in await asyncio.gather(*(_of_node(member, period["since_at"], told) for member in asked)):
        yield parts
    note_look(caller, query, period, coordinator.members.keys() - told)
    lost = [name for name, member in coordinator.members.items() if member.problem]
    yield [{"problems": [_problem(name, "node_lost", "out of reach; its jobs may well be running") for name in lost]}]


async def _add_errors(caller: Caller, runs: list[PackedRun]) -> None:
    for member in caller.queue.reachable:
        if there := {run["remote_id"]: run for run in runs if run.get("node") == member.name and run["remote_id"]}:
            with contextlib.suppress(GpucoError):
                for each in await member.ask(requests.ERRORS, jobs=list(there)):
                    there[int(each["id"])]["error"] = each["error"]


async def _of_node(member: Member, since_at: float, told: set[str]) -> list[StatusPart]:
    """Return what the node tells. If it answers, its name is added to `told`."""
    query = {"since_at": max(0.0, since_at - member.clock_lead_s), "from_clusters_too": False}
    try:
        parts = member.on_our_clock(await member.ask(requests.STATUS, query=query))
    except GpucoError as error:  # if it has gone out of reach, that is told with the others
        return [] if member.problem else [{"problems": [_problem(member.name, "node_problem", str(error))]}]
    told.add(member.name)
    for part in parts:
        part.pop("period", None)
        _name_the_node(part, member.name)
    return parts


def _name_the_node(part: StatusPart, node: str) -> None:
    for run in part.get("runs", ()):
        run["id"], run["group"] = f"{node}:{run['id']}", run["group"] and f"{node}:{run['group']}"
    for sweep in part.get("sweeps", ()):
        sweep["group"] = f"{node}:{sweep['group']}"
    for held in part.get("held", ()):
        held["ids"], held["group"] = [f"{node}:{i}" for i in held["ids"]], held["group"] and f"{node}:{held['group']}"
    for queued in part.get("queued", ()):
        queued["id"] = f"{node}:{queued['id']}"
    for problem in part.get("problems", ()):
        problem["node"] = node


def _problem(node: str, code: str, text: str) -> NodeProblem:
    return {"code": code, "text": text, "node": node, "gpus": []}
