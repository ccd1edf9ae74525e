"""Submits a cluster's job, or a part of one, on a node."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

from gpuco.client import command
from gpuco.client.snapshot import transfer
from gpuco.cluster.coordinator.code import at_head, copy_to
from gpuco.cluster.coordinator.members import CLOCK_SLACK_REAL_S, Member, OutOfReachError
from gpuco.cluster.coordinator.results import runs_before
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import NAME_LENGTH
from gpuco.model.carryover import Carryover
from gpuco.model.job import Request
from gpuco.model.lab import BATCH_SEAL, CONTEXT_SEAL, PLACES_SEAL, HandoverFacts, JobSeals
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.queue.handlers import handed_over
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.store.records import JobRecord

SEALED_TIMEOUT_S = 60.0  # real time; the node looks at the job's files, and opens its code
AVOIDED_S = 30.0  # real time


async def submit_on(
    coordinator: Coordinator,
    record: JobRecord,
    member: Member,
    token: str,
    request: Request,
    part: int = 0,
    hold: bool = False,
) -> int:
    """Send the node the job with its code, and return its id there.

    Any error but `OutOfReachError` means that the node has no such job.
    """
    facts = replace(_facts(coordinator, record, member, token), part=part, hold=hold)
    member.handed_to[record.job.id] = record.job.kind.user
    try:
        if coordinator.is_lab:
            return await _hand_over_sealed(coordinator, record, member, facts, request)
        arguments = _submission(coordinator, record, member, facts, request)
        if record.command.code:
            await copy_to(coordinator, member, record.command.code.packs)
    except OutOfReachError:
        raise
    except GpucoError as error:  # it may have taken the job before, and its reply was lost
        if (remote_id := await member.ask(requests.JOB_OF_ORIGIN, token=token)) is None:
            if coordinator.is_lab and not isinstance(error, InputError):  # it is queued again, and would come at once
                member.avoided_until[record.job.kind.user] = asyncio.get_running_loop().time() + AVOIDED_S
            raise
        return remote_id
    return int((await member.ask(requests.SUBMIT, **arguments))["ids"][0])


def _facts(coordinator: Coordinator, record: JobRecord, member: Member, token: str) -> HandoverFacts:
    slack_s, lead_s = CLOCK_SLACK_REAL_S * coordinator.clock.speed, member.clock_lead_s
    spans = coordinator.earlier_runs.of(record.batch_id) if record.command.code else ()
    return HandoverFacts(
        token,
        record.job.id,
        record.batch_id,
        # Only the head counts the retries and slices of a job across nodes.
        carryover=Carryover() if record.job.request.is_gang else Carryover.of(record.job),
        runs_elsewhere=runs_before(coordinator, record),
        earlier_runs=tuple((start - lead_s - slack_s, end - lead_s + slack_s) for start, end in spans),
        waited_s=coordinator.accounts.waited_s(record.job.id, coordinator.clock.now()),
        shares_users_card=coordinator.accounts.as_offered([record.job])[0].shares_users_card,
    )


async def _hand_over_sealed(
    coordinator: Coordinator, record: JobRecord, member: Member, facts: HandoverFacts, request: Request
) -> int:
    its, stored = record.command, coordinator.store.jobs.environment(record.job.id)
    seals = JobSeals(stored[CONTEXT_SEAL], stored[BATCH_SEAL], its.seal or "", its.code_seal or "", stored[PLACES_SEAL])
    arguments = to_plain({"seals": seals, "facts": facts, "resources": request, "files": its.files})
    uid = its.owner.uid if its.owner else 0
    for _ in range(transfer.TRIES):
        if (reply := await member.ask(requests.HAND_OVER, SEALED_TIMEOUT_S, **arguments))["id"] is not None:
            return reply["id"]
        for spans in transfer.messages(reply["sizes"], reply["offsets"]):
            pieces = await at_head(coordinator, uid, "read", spans)
            await member.ask(requests.WRITE_SEALED_PACKS, uid=uid, spans=spans, pieces=pieces)
    raise GpucoError("it does not keep the code that it is sent")


def _submission(
    coordinator: Coordinator, record: JobRecord, member: Member, facts: HandoverFacts, request: Request
) -> dict[str, Any]:
    """Return what the user would have sent on that node."""
    job, its = record.job, record.command
    arguments = tuple(command.split_script(command.plain_words(list(its.argv)))[1])
    name = f"c{job.id}: {job.name}"[:NAME_LENGTH] if job.request.is_gang else job.name
    one = JobCommand(its.argv, arguments, its.program, its.script, its.files, {}, name, its.parameters, its.real_output)
    context = SubmitContext(
        its.directory,
        its.umask,
        its.limits,
        its.cpus,
        its.niceness,
        coordinator.store.jobs.environment(job.id),
        git_commit=its.git_commit if its.code else None,
        checkout=coordinator.store.repositories.of(job.kind.user).checkout_of(its.directory),
        stdin=its.stdin,
    )
    options = SubmitOptions(
        **handed_over.passed_on(its),
        unused_parameters=tuple(name for name in its.parameters if f"${name}" in job.arguments),
        code=its.code,
        slurm=its.slurm,
    )
    return {
        "jobs": [to_plain(handed_over.command_on_node(one, facts, job.request))],
        "context": to_plain(handed_over.context_on_node(context, facts, member.name, member.gpuco_home)),
        "gpus": request.gpus,
        "on": [card["index"] for card in member.cards if card["uuid"] in request.on],
        "resources": to_plain(request),
        "options": to_plain(handed_over.options_on_node(options, facts, job.request)),
        "token": facts.token,
    }
