"""Completes the head's replies from the seals, with what it has only masked: exact commands, environments, logs."""

from __future__ import annotations

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.head_link import ask_head
from gpuco.agent.lab.stored_work import StoredWork, one_job, stored_work
from gpuco.agent.seals.users import user_of
from gpuco.client.option_table import stored_in
from gpuco.client.output_file import filled
from gpuco.model.job import JobState
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView, StoredBatch
from gpuco.protocol.replies.like import JobToCopy
from gpuco.protocol.replies.runs import StatusPart

HEADS_OPTIONS = {*(option.name for option in stored_in("Request")), "gpus", "on", "snapshot", "live_code"}


async def show(caller: NodeCaller, job: str) -> JobView:
    view = await ask_head(caller, requests.SHOW, job=job)
    if view["command"] and not view["removed"]:  # people run what it shows, so that must not be the head's word
        exact = (await one_job(caller, str(view["id"]))).work.job.command
        view["command"], view["parameters"] = list(exact.argv), exact.parameters
    view["error"], view["stacks"] = _opened(caller, view["error"]), _opened(caller, view["stacks"])
    view["last_lines"] = view["last_lines"] and [_opened(caller, line) or "" for line in view["last_lines"]]
    return view


def open_errors(caller: NodeCaller, parts: list[StatusPart]) -> None:
    for run in (run for part in parts for run in part.get("runs", ()) if run.get("error")):
        run["error"] = _opened(caller, run["error"])


async def jobs_code(
    caller: NodeCaller,
    is_retry: bool,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    states: tuple[JobState, ...] = ("failed", "cancelled"),
) -> list[StoredBatch]:
    batches = await ask_head(caller, requests.JOBS_CODE, is_retry=is_retry, jobs=jobs, all_mine=all_mine, states=states)
    labels = [f"c{job['id']}" for batch in batches for job in batch["jobs"]]
    stored = await stored_work(caller, labels, own_only=True) if labels else {}
    for batch in batches:
        batch["jobs"] = [job for job in batch["jobs"] if job["id"] in stored]
        for job in batch["jobs"]:
            exact = stored[job["id"]].work.job.command
            job["argv"], job["parameters"] = list(exact.argv), exact.parameters
        if batch["jobs"]:
            _complete(batch, stored[batch["jobs"][0]["id"]])
    return [batch for batch in batches if batch["jobs"]]


async def job_to_copy(caller: NodeCaller, reference: str) -> JobToCopy:
    """The user goes on to submit this, so all in it that decides what runs comes from the seals."""
    copy = await ask_head(caller, requests.JOB_TO_COPY, reference=reference)
    stored = await one_job(caller, str(copy["label"]), own_only=True)
    work, options = stored.work, stored.work.options_with(stored.code)
    context, exact = work.context.context, work.job.command
    _complete(copy, stored)
    argv, script = list(context.command_template or exact.argv), exact.script if exact.script in exact.files else None
    copy["jobs"] = [{"id": copy["jobs"][0]["id"], "argv": argv, "parameters": exact.parameters, "script": script}]
    edited_name = work.job.edits and work.job.edits.name
    own = {option.name: getattr(options, option.field) for option in stored_in("Command")}
    own["name"] = edited_name or context.name_template or exact.name
    of_head = {name: value for name, value in copy["options"].items() if name in HEADS_OPTIONS}
    copy["options"] = of_head | {name: value for name, value in own.items() if value}
    copy["output"] = options.output and filled(options.output, {"name": copy["name"]} | exact.parameters)
    copy["own_variables"], copy["unused_parameters"] = list(context.own_variables), list(options.unused_parameters)
    copy["process"] = {name: getattr(context, name) for name in ("umask", "limits", "cpus", "niceness")}
    copy["stdin"], copy["slurm"] = to_plain(context.stdin), to_plain(options.slurm)
    return copy


def _opened(caller: NodeCaller, text: str | None) -> str | None:
    """Use it only for what is merely shown. Opened in an id, say, a log would reach the head with the next request."""
    user = user_of(caller.peer)
    return text and lab_of(caller).seals.with_excerpts(text, lambda owner: caller.is_admin or owner == user)


def _complete(batch: StoredBatch, stored: StoredWork) -> None:
    work, slurm = stored.work, stored.work.options_with(stored.code).slurm
    batch["directory"], batch["environment"] = work.context.context.directory, work.context.context.environment
    batch["batch_script"] = work.job.command.argv[slurm.script_position] if slurm and slurm.has_file else None
    batch["script_text"] = slurm.script_text if slurm and not slurm.has_file else None
    batch["stored_script"] = slurm.script_text if slurm else None
