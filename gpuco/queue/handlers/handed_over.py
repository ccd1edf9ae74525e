"""Turns a cluster's job into the submission that one of its nodes gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuco.client.option_table import stored_in
from gpuco.common.limits import CLUSTER_IDS_FROM
from gpuco.model.job import Request
from gpuco.model.lab import HandoverFacts
from gpuco.model.options import CommandOptions
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions


def request_of_part(whole: Request, part: int) -> Request:
    return whole.for_node if part < whole.nodes else whole.for_server


def context_on_node(context: SubmitContext, facts: HandoverFacts, node: str, gpuco_home: str | None) -> SubmitContext:
    """Leave out the CPUs and the GPUCO_HOME of the machine where it was typed.

    - `GPUCO_CLUSTER_JOB_ID`: Its id in the cluster, such as `c12`. `GPUCO_JOB_ID` and `GPUCO_ATTEMPT` count in the
      node's own queue.
    - `GPUCO_NODE`: The name of its node.
    """
    environment = {name: value for name, value in context.environment.items() if name != "GPUCO_HOME"}
    environment |= {"GPUCO_NODE": node, "GPUCO_CLUSTER_JOB_ID": f"c{facts.job_id}"}
    environment |= {"GPUCO_HOME": gpuco_home} if gpuco_home else {}
    return replace(context, environment=environment, cpus=())


def command_on_node(command: JobCommand, facts: HandoverFacts, whole: Request) -> JobCommand:
    return replace(command, real_output=_own_file(_with_id(command.real_output, facts), facts, whole))


def passed_on(options: CommandOptions) -> dict[str, Any]:
    """Return those of the options that are stored with a command, and that its node needs."""
    return {each.field: getattr(options, each.field) for each in stored_in("Command") if not each.stays_on_head}


def options_on_node(options: SubmitOptions, facts: HandoverFacts, whole: Request) -> SubmitOptions:
    """Leave out what only the head deals with, such as dependencies and --notify."""
    slurm = options.slurm and replace(
        options.slurm,
        cluster_ids=(CLUSTER_IDS_FROM + facts.job_id, CLUSTER_IDS_FROM + facts.batch_id),
        output=_own_file(options.slurm.output, facts, whole),
        error=_own_file(options.slurm.error, facts, whole),
    )
    stored = passed_on(options)
    stored["output"] = _own_file(_with_id(options.output, facts), facts, whole)
    return SubmitOptions(
        **stored,
        unused_parameters=options.unused_parameters,
        code=options.code,
        slurm=slurm,
        hold=facts.hold,
        origin=facts.token,
        carryover=facts.carryover,
        runs_elsewhere=facts.runs_elsewhere,
        earlier_runs=tuple((span[0], span[-1]) for span in facts.earlier_runs if span and options.code),
    )


def _with_id(path: str | None, facts: HandoverFacts) -> str | None:
    return path and path.replace("{id}", f"c{facts.job_id}")


def _own_file(path: str | None, facts: HandoverFacts, whole: Request) -> str | None:
    """Give each part but the first a file of its own."""
    if not (path and facts.part) or path.startswith("/dev/"):
        return path
    return f"{path}.node{facts.part}" if facts.part < whole.nodes else f"{path}.server{facts.part - whole.nodes}"
