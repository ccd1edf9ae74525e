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
from gpuco.queue.handlers.status import StatusQuery, status_parts


async def status(caller: Caller, query: StatusQuery, nodes_too: bool = False) -> AsyncIterator[list[StatusPart]]:
    coordinator, since_at = caller.queue, 0.0
    async for parts in status_parts(caller, query, functools.partial(_add_errors, caller)):
        since_at = parts[0]["period"]["since_at"] if "period" in parts[0] else since_at
        yield parts
    asked = coordinator.reachable if nodes_too else []
    for parts in await asyncio.gather(*(_of_node(member, since_at) for member in asked)):
        yield parts
    lost = [name for name, member in coordinator.members.items() if member.problem]
    yield [{"problems": [_problem(name, "node_lost", "out of reach; its jobs may well be running") for name in lost]}]


async def _add_errors(caller: Caller, runs: list[PackedRun]) -> None:
    for member in caller.queue.reachable:
        if there := {run["remote_id"]: run for run in runs if run.get("node") == member.name and run["remote_id"]}:
            with contextlib.suppress(GpucoError):
                for each in await member.ask(requests.ERRORS, jobs=list(there)):
                    there[int(each["id"])]["error"] = each["error"]


async def _of_node(member: Member, since_at: float) -> list[StatusPart]:
    query = {"since_at": max(0.0, since_at - member.clock_lead_s), "from_clusters_too": False}
    try:
        parts = member.on_our_clock(await member.ask(requests.STATUS, query=query))
    except GpucoError as error:  # if it has gone out of reach, that is told with the others
        return [] if member.problem else [{"problems": [_problem(member.name, "node_problem", str(error))]}]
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
