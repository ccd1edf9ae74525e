"""Prepares the nodes for a change to jobs that they have."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from gpuco.cluster.coordinator.handover import Handovers
from gpuco.cluster.gangs.runs import GangRuns
from gpuco.cluster.handlers.requests import Caller, check_edit
from gpuco.model.job import Request
from gpuco.model.lab import BATCH_SEAL, CONTEXT_SEAL
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import JobId, JobView
from gpuco.queue.handlers import edit
from gpuco.queue.handlers.changes import Changes

Reply = TypeVar("Reply")


def after_taking_back(
    handler: Callable[..., Reply], handovers: Handovers, gang_runs: GangRuns
) -> Callable[..., Awaitable[Reply]]:
    """Wrap a handler, so that it first takes back the jobs that stand by on nodes. To their user, they still wait.

    An edit of a running job goes to its node first.
    """

    @functools.wraps(handler)
    async def change(caller: Caller, **arguments: Any) -> Reply:
        if arguments.get("is_retry"):  # that leaves waiting jobs alone
            return handler(caller, **arguments)
        coordinator, named = caller.queue, _chosen(caller, arguments)
        if handler is edit.edit:
            await check_edit(caller, named, arguments)
        with coordinator.placement_paused():
            await handovers.await_reports(sorted(named))
            for job in coordinator.standing_by():
                if job.id in named:
                    await handovers.take_back(job.id)
            for run in gang_runs.gathering:
                if run.job_id in named:
                    run.give_up(because("gang_taken_back"))
            if handler is edit.edit:
                warnings = await _edit_running_jobs(caller, arguments)
                return cast(Reply, edit.with_warnings(cast(Changes, handler(caller, **arguments)), warnings))
            return handler(caller, **arguments)

    return change


def _chosen(caller: Caller, arguments: dict[str, Any]) -> set[int]:
    """Return the jobs that the request is about. It must not disturb one that its caller may not change."""
    if arguments.get("all_mine"):
        user = arguments.get("user") or caller.user
        named = [job_id for job_id, job in caller.queue.bound.items() if job.kind.user == user]
    else:
        named = caller.job_ids(arguments.get("jobs", ()))
    caller.require_owner(named, "change it")
    return set(named)


async def _edit_running_jobs(caller: Caller, arguments: dict[str, Any]) -> dict[JobId, str | None]:
    """Return the nodes' warnings."""
    warnings: dict[JobId, str | None] = {}
    trial: dict[str, Any] = arguments | {"dry_run": True}
    running = {each["id"] for each in edit.edit(caller, **trial)}
    for job_id, view in list(caller.queue.on_nodes()):
        if job_id in running and view["state"] in ("running", "paused"):
            for change in await _edit_on_node(caller, job_id, view, arguments) or ():  # None from an older node
                warnings[caller.queue.store.label(job_id)] = change.get("warning")
    return warnings


async def _edit_on_node(caller: Caller, job_id: int, view: JobView, arguments: dict[str, Any]) -> Changes:
    member = caller.queue.member(view["node"] or "")
    if not member.is_in_lab:
        plain = {name: to_plain(value) for name, value in arguments.items()} | {"jobs": [str(view["id"])]}
        plain["resources"] = to_plain(arguments.get("resources", Request()).for_node)
        return await member.ask(requests.EDIT, **plain)
    if reseal := arguments["seals"].get(str(job_id)):
        stored = caller.queue.store.jobs.environment(job_id)
        seals = {"context": stored[CONTEXT_SEAL], "batch": stored[BATCH_SEAL], "seal": reseal.after}
        return await member.ask(requests.PASS_EDIT_ON, job=view["id"], **seals)
    return []
