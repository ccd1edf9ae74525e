"""The requests that a cluster answers in its own way. The rest are a node's, on the cluster's queue."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Annotated, Any

import gpuco
from gpuco.cluster.coordinator.members import TIMEOUT_S, Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.placement.bidding import BidRequest, all_bids
from gpuco.common.errors import GpucoError, InputError
from gpuco.model.job import Request
from gpuco.model.plain import Between, Count
from gpuco.queue.handlers import jobs as job_requests
from gpuco.queue.handlers import pipeline as pipeline_requests
from gpuco.queue.handlers import submit as submit_requests
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.handlers.pipeline import StepRequest
from gpuco.queue.handlers.submit import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.store.records import NewJob

Caller = CallerAt[Coordinator]

MOST_CHECKED = 50  # distinct programs and scripts of one submission; the rest are checked when their turn comes
FORWARDED_TO_NODES = (
    "ping",
    "show",
    "why",
    "queue",
    "wait",
    "read_log",
    "telemetry",
    "profiles",
    "cancel",
    "hold",
    "release",
    "retry",
    "edit",
    "history",
)


def ping(caller: Caller) -> dict[str, Any]:
    coordinator = caller.queue
    lost = [name for name, member in coordinator.members.items() if member.problem]
    about = {
        "version": gpuco.__version__,
        "pid": os.getpid(),
        "backend": "cluster",
        "policy": coordinator.node.policy.name,
    }
    about |= {"speed": coordinator.clock.speed, "now": coordinator.clock.now(), "user": caller.user, "drained": False}
    return about | {
        "node": f"cluster of {len(coordinator.members)}",
        "problem": f"Out of reach: {', '.join(lost)}" if lost else None,
    }


def nodes(caller: Caller) -> list[dict[str, Any]]:
    coordinator = caller.queue
    return [
        {
            "name": name,
            "id": member.member_id,
            "state": "unreachable" if member.problem else "up",
            "problem": member.problem,
            "gpus": len(member.cards),
            "idle_gpus": None if member.problem else sum(card["state"] == "idle" for card in member.cards),
            "models": sorted({card["name"] for card in member.cards}),
            "jobs": [
                coordinator.store.label(job_id) for job_id, view in coordinator.seen.items() if view["node"] == name
            ],
        }
        for name, member in sorted(coordinator.members.items())
    ]


def gpus(caller: Caller) -> list[dict[str, Any]]:
    coordinator = caller.queue
    return [
        _card_view(coordinator, member, card)
        for _, member in sorted(coordinator.members.items())
        for card in member.cards
    ]


async def submit(
    caller: Caller,
    jobs: tuple[JobCommand, ...],
    surroundings: SubmitContext,
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] = (),
    wishes: Request = Request(),  # noqa: B008
    terms: SubmitOptions = SubmitOptions(),  # noqa: B008
    token: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    if not (token and caller.queue.store.receipts.reply_to(caller.user, token)):
        samples = _distinct(jobs)
        new = submit_requests.prepare(caller, samples, surroundings, (gpus, all_gpus, on), wishes, terms)
        await _check_some_node_can(caller.queue, new, surroundings)
    reply = submit_requests.submit(caller, jobs, surroundings, gpus, all_gpus, on, wishes, terms, token, dry_run)
    return reply | {"ids": list(map(caller.queue.store.label, reply["ids"]))}


async def pipeline(
    caller: Caller,
    steps: tuple[StepRequest, ...],
    surroundings: SubmitContext,
    bandwidth_mib_s: Annotated[float, Between(0.001)],
    resume: bool = False,
    token: str | None = None,
) -> dict[str, Any]:
    alike = {(step.jobs[0].argv[:1], step.jobs[0].script, step.gpus, step.wishes): step for step in steps if step.jobs}
    new = [
        each
        for step in list(alike.values())[:MOST_CHECKED]
        for each in pipeline_requests.prepare_step(caller, step, surroundings)[:1]
    ]
    await _check_some_node_can(caller.queue, new, surroundings)
    reply = await pipeline_requests.pipeline(caller, steps, surroundings, bandwidth_mib_s, resume, token)
    return reply | {"ids": list(map(caller.queue.store.label, reply["ids"]))}


async def show(caller: Caller, job: str) -> dict[str, Any]:
    view = caller.views.of(caller.record(job))
    if view["state"] == "failed" and view["remote_id"]:
        with contextlib.suppress(GpucoError):
            view["last_lines"] = (await _node_of(caller, view).ask("show", job=str(view["remote_id"])))["last_lines"]
    return view


async def why(caller: Caller, job: str) -> dict[str, Any]:
    record = caller.record(job)
    view, obstacles = caller.views.of(record), caller.queue.obstacles.get(record.job.id, {})
    answer = job_requests.story_of(caller, view, record.job.id)
    answer |= {"jobs_ahead": None, "gpus": []}
    answer["nodes"] = [{"name": name, "text": text} for name, text in obstacles.items() if record.state == "queued"]
    with contextlib.suppress(GpucoError):
        if view["remote_id"]:
            member = _node_of(caller, view)
            there = member.on_our_clock(await member.ask("why", job=str(view["remote_id"])))
            own = answer["decisions"]
            position = max(at for at, decision in enumerate(own) if decision["topic"] == "start") + 1
            own[position:position] = [
                each | {"job": view["id"]} for each in there["decisions"] if each["topic"] != "end"
            ]
            answer["gpus"] = there["gpus"]
    return answer


async def read_log(
    caller: Caller, job: str, attempt: Count, offset: Annotated[int, Between(0)] = 0, most: Count = 0
) -> Any:
    for each in caller.views.of(caller.record(job))["attempts"][attempt - 1 : attempt]:
        which = {"job": str(each["remote_id"]), "attempt": each["remote_number"], "offset": offset, "most": most}
        return await caller.queue.member(each["node"]).ask("read_log", **which)
    raise InputError(f"Job {job} has had no attempt {attempt}.")


async def telemetry(caller: Caller, job: str) -> Any:
    view = caller.views.of(caller.record(job))
    if not view["remote_id"]:
        raise GpucoError(f"Job {view['id']} has not run, so there is nothing to report. Try `gpuco show`.")
    return await _node_of(caller, view).ask("telemetry", job=str(view["remote_id"]))


async def on_node(caller: Caller, node: str, name: str, arguments: str) -> Any:
    """A request about jobs that were submitted on that node. Their ids come back with its name in front."""
    if name not in FORWARDED_TO_NODES:
        raise InputError(f"Run that command on {node} itself.")
    reply = await caller.queue.member(node).ask(name, None if name == "wait" else TIMEOUT_S, **json.loads(arguments))

    def labelled(item: Any) -> Any:
        is_job = name != "profiles" and isinstance(item, dict) and "id" in item
        return item | {"id": f"{node}:{item['id']}", "node": node} if is_job else item

    return list(map(labelled, reply)) if isinstance(reply, list) else labelled(reply)


def _card_view(coordinator: Coordinator, member: Member, card: dict[str, Any]) -> dict[str, Any]:
    """With the node's ids of jobs turned into the cluster's."""

    def relabel(mention: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda number: coordinator.label_of(member.name, int(number[0])), mention[0])

    view = card | {"node": member.name, "jobs": [coordinator.label_of(member.name, job_id) for job_id in card["jobs"]]}
    if member.problem:
        return view | {"state": "lost", "reason": "its node is out of reach"}
    return view | {"reason": re.sub(r"\bjobs? \d+(?:, \d+\b)*", relabel, card["reason"])}


def _node_of(caller: Caller, view: dict[str, Any]) -> Member:
    member = caller.queue.member(view["node"])
    if member.problem:
        raise GpucoError(f"{member.name} is out of reach: {member.problem}.")
    return member


def _distinct(jobs: tuple[JobCommand, ...]) -> tuple[JobCommand, ...]:
    return tuple({(job.argv[:1], job.script): job for job in jobs}.values())[:MOST_CHECKED]


async def _check_some_node_can(coordinator: Coordinator, new: list[NewJob], surroundings: SubmitContext) -> None:
    bid_requests = [BidRequest.of(each.job, each.command, surroundings.environment) for each in new]
    for each, bids in zip(new, await all_bids(coordinator.members.values(), bid_requests), strict=True):
        if all(bid.refusal for bid in bids.values()):
            told = (
                f"{name}: {str(bid.refusal).rstrip('.')}"
                for name, bid in bids.items()
                if each.job.request.node in (None, name)
            )
            remedy = " It needs the same paths there as here." * any(bid.lacks_files for bid in bids.values())
            raise InputError(f"No node can run {each.job.name}. {'; '.join(told)}.{remedy}")
