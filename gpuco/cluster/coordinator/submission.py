"""Builds the request by which a cluster's job, or a part of one, is submitted on a node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuco.client import command
from gpuco.client.option_table import stored_in
from gpuco.cluster.coordinator.code import copy_to
from gpuco.cluster.coordinator.members import CLOCK_SLACK_REAL_S, Member, OutOfReachError
from gpuco.cluster.coordinator.results import runs_before
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.common.limits import CLUSTER_IDS_FROM, NAME_LENGTH
from gpuco.model.carryover import Carryover
from gpuco.model.job import Request
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.queue.store.records import JobRecord


async def submit_on(coordinator: Coordinator, member: Member, request: dict[str, Any]) -> int:
    """Send the node the job's code, and then the job. Return its id there.

    Any error but `OutOfReachError` means that the node has no such job.
    """
    try:
        if code := request["options"].get("code"):
            await copy_to(coordinator, member, code["packs"])
    except OutOfReachError:
        raise
    except GpucoError:  # it may have taken the job before, and its reply was lost
        if (remote_id := await member.ask(requests.JOB_OF_ORIGIN, token=request["token"])) is None:
            raise
        return remote_id
    return int((await member.ask(requests.SUBMIT, **request))["ids"][0])


def submission(
    coordinator: Coordinator,
    record: JobRecord,
    member: Member,
    token: str,
    request: Request | None = None,
    output_suffix: str = "",
) -> dict[str, Any]:
    """Return what the user would have sent on that node, without this machine's CPUs and GPUCO_HOME."""
    job, its, request = record.job, record.command, request or record.job.request.for_node
    environment = coordinator.store.jobs.environment(job.id)
    environment = {name: value for name, value in environment.items() if name != "GPUCO_HOME"}
    environment |= {"GPUCO_NODE": member.name, "GPUCO_CLUSTER_JOB_ID": f"c{job.id}"}
    environment |= {"GPUCO_HOME": member.gpuco_home} if member.gpuco_home else {}
    variant: dict[str, Any] = {
        "argv": its.argv,
        "arguments": command.split_script(command.plain_words(list(its.argv)))[1],
        "name": f"c{job.id}: {job.name}"[:NAME_LENGTH] if job.request.is_gang else job.name,
    }
    variant |= {"program": its.program, "script": its.script, "files": its.files, "parameters": its.parameters}
    variant["real_output"] = its.real_output and its.real_output.replace("{id}", f"c{job.id}") + output_suffix
    context: dict[str, Any] = {"directory": its.directory, "umask": its.umask, "limits": its.limits, "cpus": []}
    context |= {"niceness": its.niceness, "environment": environment, "stdin": to_plain(its.stdin)}
    context["checkout"] = to_plain(coordinator.store.repositories.of(job.kind.user).checkout_of(its.directory))
    options = _options(record, output_suffix) | {"origin": token, "runs_elsewhere": runs_before(coordinator, record)}
    if not job.request.is_gang:  # whose retries and slices only the head counts
        options["carryover"] = to_plain(Carryover.of(job))
    if its.code:
        options["code"], context["git_commit"] = to_plain(its.code), its.git_commit
        slack_s, lead_s = CLOCK_SLACK_REAL_S * coordinator.clock.speed, member.clock_lead_s
        spans = coordinator.earlier_runs.of(record.batch_id)
        options["earlier_runs"] = [[start - lead_s - slack_s, end - lead_s + slack_s] for start, end in spans]
    return {
        "jobs": [variant],
        "context": context,
        "gpus": request.gpus,
        "on": [card["index"] for card in member.cards if card["uuid"] in request.on],
        "resources": to_plain(request),
        "options": options,
        "token": token,
    }


def _options(record: JobRecord, output_suffix: str) -> dict[str, Any]:
    def own(path: str | None) -> str | None:
        return path + output_suffix if path and not path.startswith("/dev/") else path

    job, its = record.job, record.command
    unused = [name for name in its.parameters if f"${name}" in job.arguments]
    options = {option.field: getattr(its, option.field) for option in stored_in("Command") if not option.stays_on_head}
    options["unused_parameters"] = unused
    if its.output:
        options["output"] = own(its.output.replace("{id}", f"c{job.id}"))
    if slurm := its.slurm:
        ids = CLUSTER_IDS_FROM + job.id, CLUSTER_IDS_FROM + record.batch_id
        slurm = replace(slurm, cluster_ids=ids, output=own(slurm.output), error=own(slurm.error))
        options["slurm"] = to_plain(slurm)
    return options
