"""Answers the requests in which a cluster differs from a node."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any

import gpuco
from gpuco.cluster import renewal_on_node
from gpuco.cluster.coordinator.labels import JobLabels
from gpuco.cluster.coordinator.members import TIMEOUT_S, Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.handlers.blocked import blocked_among
from gpuco.cluster.placement.bidding import BidRequest, all_bids, bids_of
from gpuco.common.errors import GpucoError, InputError
from gpuco.model.job import Request
from gpuco.model.lab import TYPED_ON
from gpuco.model.plain import Between, Count
from gpuco.protocol import requests
from gpuco.protocol.reasons import Reason, because
from gpuco.protocol.replies.cards import CardHistory, CardView
from gpuco.protocol.replies.jobs import Explanation, JobView, LogBlock, PipelineSubmitted, Submitted
from gpuco.protocol.replies.lab import LogPlace
from gpuco.protocol.replies.node import AgentView, NodeView
from gpuco.protocol.wire import read_reply
from gpuco.queue.handlers import pipeline as pipeline_requests
from gpuco.queue.handlers import repeats
from gpuco.queue.handlers import submit as submit_requests
from gpuco.queue.handlers.caller import CallerAt
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.handlers.new_jobs import prepare
from gpuco.queue.handlers.pipeline import StepRequest
from gpuco.queue.store.records import NewJob
from gpuco.queue.views.other_node import FORWARDED, with_node

Caller = CallerAt[Coordinator]

MAX_CHECKED = 50  # distinct programs and scripts of one submission; the rest are checked when their turn comes
SIZE_FIELDS = ("fraction", "vram_mib", "cpus", "ram_mib")


def ping(caller: Caller) -> AgentView:
    coordinator = caller.queue
    lost = [name for name, member in coordinator.members.items() if member.problem]
    return {
        "version": gpuco.__version__,
        "queue_id": coordinator.queue_id,
        "pid": os.getpid(),
        "backend": "cluster",
        "policy": coordinator.node.policy.name,
        "speed": coordinator.clock.speed,
        "now": coordinator.clock.now(),
        "user": caller.user,
        "drained": False,
        "node": f"cluster of {len(coordinator.members)}",
        "problem": f"Out of reach: {', '.join(lost)}" if lost else None,
    }


def nodes(caller: Caller) -> list[NodeView]:
    coordinator, labels = caller.queue, caller.queue.job_labels()
    return [
        {
            "name": name,
            "id": member.member_id,
            "state": "unreachable" if member.problem else "up",
            "problem": member.problem,
            "gpus": len(member.cards),
            "idle_gpus": None if member.problem else sum(card["state"] == "idle" for card in member.cards),
            "drained": not member.problem and bool(member.cards) and all(card["drained"] for card in member.cards),
            "models": sorted({card["name"] for card in member.cards}),
            "jobs": labels.on(name),
        }
        for name, member in sorted(coordinator.members.items())
    ]


def gpus(caller: Caller) -> list[CardView]:
    coordinator, labels = caller.queue, caller.queue.job_labels()
    return [
        _card_view(labels, member, card) for _, member in sorted(coordinator.members.items()) for card in member.cards
    ]


async def submit(
    caller: Caller,
    jobs: tuple[JobCommand, ...],
    context: SubmitContext,
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] = (),
    resources: Request = Request(),  # noqa: B008
    options: SubmitOptions = SubmitOptions(),  # noqa: B008
    token: str | None = None,
    dry_run: bool = False,
    default_notify: str | None = None,
) -> Submitted:
    receipt = repeats.token_of(options.key, context.directory) if options.key else token
    if not caller.queue.store.receipts.reply_to(caller.user, receipt, caller.queue.store.label):
        if resources.is_gang:
            caller.queue.read_settings()
        samples = _distinct(jobs)
        new = prepare(caller, samples, context, (gpus, all_gpus, on), resources, options)
        await _check_some_node_can(caller.queue, new, context.environment)
    cards = gpus, all_gpus, on
    return submit_requests.submit(caller, jobs, context, *cards, resources, options, token, dry_run, default_notify)


async def pipeline(
    caller: Caller,
    steps: tuple[StepRequest, ...],
    context: SubmitContext,
    bandwidth_mib_s: Annotated[float, Between(0.001)],
    resume: bool = False,
    token: str | None = None,
) -> PipelineSubmitted:
    alike = {
        (step.jobs[0].argv[:1], step.jobs[0].script, step.gpus, step.resources): step for step in steps if step.jobs
    }
    new = [
        each
        for step in list(alike.values())[:MAX_CHECKED]
        for each in pipeline_requests.prepare_step(caller, step, context)[:1]
    ]
    await _check_some_node_can(caller.queue, new, context.environment)
    return await pipeline_requests.pipeline(caller, steps, context, bandwidth_mib_s, resume, token)


async def check_edit(caller: Caller, job_ids: Collection[int], arguments: dict[str, Any]) -> None:
    """Refuse an edit after which no node could run a job."""
    coordinator, resources = caller.queue, arguments.get("resources", Request())
    sizes = {name: getattr(resources, name) for name in arguments.get("fields", ()) if name in SIZE_FIELDS}
    cards = arguments.get("gpus"), arguments.get("all_gpus", False), arguments.get("on")
    if sizes or cards != (None, False, None):
        records = coordinator.store.jobs.get_all(sorted(job_ids)[:MAX_CHECKED])
        for record in {record.job.request: record for record in records if record.state != "running"}.values():
            job = replace(record.job, request=coordinator.with_cards(replace(record.job.request, **sizes), *cards))
            environment = coordinator.store.jobs.environment(job.id)
            await _check_some_node_can(coordinator, [NewJob(job, record.command, 0)], environment)


async def show(caller: Caller, job: str) -> JobView:
    record, views = caller.record(job), caller.views
    view = views.of(record)
    view = views.with_exact_command(record, view) if record.command.masked else view
    await caller.queue.add_error(record, view)
    return view


async def why(caller: Caller, job: str) -> Explanation:
    record = caller.record(job)
    views = caller.queue.views(caller.viewer)
    view, obstacles = views.of(record), views.obstacles_of(record.job)
    answer = views.explanation(view, record.job.id)
    answer["nodes"] = [{"name": name, "text": text} for name, text in obstacles.items() if record.state == "queued"]
    with contextlib.suppress(GpucoError):
        if view["remote_id"]:
            member = _node_of(caller, view)
            there = member.on_our_clock(
                await member.ask_for(caller.as_viewer, requests.WHY, job=str(view["remote_id"]))
            )
            own = answer["decisions"]
            position = max(at for at, decision in enumerate(own) if decision["topic"] in ("start", "why_here")) + 1
            own[position:position] = [
                each | {"job": view["id"]} for each in there["decisions"] if each["topic"] != "end"
            ]
            answer["gpus"] = there["gpus"]
    if view["state"] == "queued" and record.gate is None and record.job.request.gpus:
        blocked = (await blocked_among(caller.queue, [record.job.id])).get(record.job.id)
        answer["blocked"] = blocked.text if blocked else None
    return answer


async def read_log(
    caller: Caller,
    job: str,
    attempt: Count,
    offset: Annotated[int, Between(0)] = 0,
    most: Count = 0,
    part: Count | None = None,
) -> LogBlock:
    place = log_place(caller, job, attempt, part)
    which = {"job": place["job"], "attempt": place["attempt"], "offset": offset, "most": most}
    return await caller.queue.member(place["node"]).ask(requests.READ_LOG, **which)


def log_place(caller: Caller, job: str, attempt: Count, part: Count | None = None) -> LogPlace:
    caller.require_owner([(record := caller.record(job)).job.id], "read its log")
    for each in caller.views.of(record)["attempts"][attempt - 1 : attempt]:
        place: LogPlace = {"node": each["node"], "job": str(each["remote_id"]), "attempt": each["remote_number"]}
        for its in each.get("parts", [])[part : part + 1] if part is not None else ():
            place = {"node": its["node"], "job": str(its["remote_id"]), "attempt": 1}
        if place["node"] not in caller.queue.members:
            raise GpucoError(
                f"The log of job {caller.queue.store.label(record.job.id)} is on {place['node']}, which has left. "
                f"Read it there, with `gpuco logs {place['job']}`."
            )
        return place
    raise InputError(f"Job {job} has had no attempt {attempt}.")


async def telemetry(caller: Caller, job: str) -> list[CardHistory]:
    view = caller.views.of(caller.record(job))
    if not view["remote_id"]:
        raise GpucoError(f"Job {view['id']} has not run, so there is nothing to report. Try `gpuco show`.")
    return await _node_of(caller, view).ask_for(caller.as_viewer, requests.TELEMETRY, job=str(view["remote_id"]))


async def on_node(caller: Caller, node: str, name: str, arguments: str) -> Any:
    """Forward a request about jobs that were submitted on that node. Their ids come back with its name in front."""
    if name not in FORWARDED:
        raise InputError(f"Run that command on {node} itself.")
    timeout_s = None if name == requests.WAIT else TIMEOUT_S
    member, plain = caller.queue.member(node), json.loads(arguments)
    if plain.pop("current_code", False):
        timeout_s = renewal_on_node.TIMEOUT_S + TIMEOUT_S / 2
        line = await member.on_host("call_with_current_code", member.gpuco_home, name, plain, timeout_s=timeout_s)
        reply: Any = read_reply(line)["result"]
    else:
        reply = await member.ask(requests.Request(name), timeout_s, **plain)
    return with_node(reply, node, name)


def _card_view(labels: JobLabels, member: Member, card: CardView) -> CardView:
    """Return the node's view of a card, with the cluster's ids for jobs."""
    label = functools.partial(labels.of, member.name)
    view = card | {"node": member.name, "jobs": list(map(label, card["jobs"]))}
    if member.problem:
        reason, view["state"] = because("node_lost"), "lost"
    else:
        reason = Reason(card["reason_code"], card["reason_facts"]).with_ids(label)
    return view | {"reason": reason.text, "reason_code": reason.code, "reason_facts": reason.facts}


def _node_of(caller: Caller, view: JobView) -> Member:
    member = caller.queue.member(view["node"] or "")
    if member.problem:
        raise GpucoError(f"{member.name} is out of reach: {member.problem}.")
    return member


def _distinct(jobs: tuple[JobCommand, ...]) -> tuple[JobCommand, ...]:
    return tuple({(job.argv[:1], job.script): job for job in jobs}.values())[:MAX_CHECKED]


async def _stays_where_typed(coordinator: Coordinator, asked: list[BidRequest], environment: dict[str, str]) -> bool:
    """Whether a lab's jobs can all run on the node where they were typed, so that no other need be asked yet."""
    member = coordinator.members.get(environment.get(TYPED_ON, "")) if coordinator.is_lab else None
    if not member or any(each.job.request.is_gang for each in asked):
        return False
    return not any(bid.refusal for bid in await bids_of(member, asked))


async def _check_some_node_can(coordinator: Coordinator, new: list[NewJob], environment: dict[str, str]) -> None:
    bid_requests = [BidRequest.of(coordinator.home, each.job, each.command, environment) for each in new]
    if await _stays_where_typed(coordinator, bid_requests, environment):
        return
    for each, bids in zip(new, await all_bids(coordinator.members.values(), bid_requests), strict=True):
        able, wanted = sum(not bid.refusal for bid in bids.values()), each.job.request.nodes
        unreachable = sum(bool(bid.refusal) and bid.is_full for bid in bids.values())  # they may be back
        if not able or able + unreachable < wanted:
            by_refusal: dict[str, list[str]] = {}
            for name, bid in bids.items():
                if bid.refusal and each.job.request.node in (None, name):
                    by_refusal.setdefault(bid.refusal.rstrip("."), []).append(name)
            refusals = (f"{', '.join(names)}: {refusal}" for refusal, names in by_refusal.items())
            remedy = " It needs the same paths there as here." if any(bid.lacks_files for bid in bids.values()) else ""
            problem = f"{each.job.name} needs {wanted} nodes, and only {able} of the cluster's can run it"
            problem = problem if able else f"No node can run {each.job.name}"
            raise InputError(f"{problem}. {'; '.join(refusals) or 'Ask for fewer, or join more'}.{remedy}")
