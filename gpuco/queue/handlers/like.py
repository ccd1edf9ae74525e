"""Turns a stored job back into what its user would type to submit it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuco.client.command import plain_words, split_script
from gpuco.client.option import FLAG
from gpuco.client.option_table import stored_in
from gpuco.client.sweep import Template
from gpuco.common.errors import InputError, NotAllowedError
from gpuco.learn.command_kind import identify
from gpuco.model.job import Kind, Request
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.like import JobToCopy
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.records import JobRecord
from gpuco.queue.store.secrets import secrets_of


def job_to_copy(caller: Caller, reference: str) -> JobToCopy:
    record, store = caller.record(reference), caller.queue.store
    job, command, label = record.job, record.command, store.label(record.job.id)
    if job.kind.user != caller.user:  # not even an administrator gets another's environment
        raise NotAllowedError(f"Job {label} is {job.kind.user}'s. --like takes only one of your own.")
    environment = store.jobs.environment(job.id)
    _refuse_what_cannot_run_alone(record, environment, label)
    request = _as_asked(caller, record)
    options = {
        option.name: True if option.value is FLAG else value
        for option in stored_in("Request")
        if (value := getattr(request, option.field)) != getattr(Request(), option.field)
    }
    options |= {"gpus": request.fraction or request.gpus, "on": list(request.on) or None}
    options |= {"nodes": request.nodes} if request.nodelist else {}  # or it would take all of that list
    options |= _command_options(caller, record) | {"name": _given_name(record, environment)}
    argv = list(command.typed.argv or command.argv)
    return {
        "label": label,
        "directory": command.directory,
        "environment": environment,
        "batch_script": command.argv[slurm.script_position] if (slurm := command.slurm) and slurm.has_file else None,
        "script_text": slurm.script_text if slurm and not slurm.has_file else None,
        "stored_script": None,  # `slurm` has it
        "has_sent_code": bool(command.code and command.code.is_sent),
        "jobs": [{"id": job.id, "argv": argv, "parameters": command.parameters, "script": _own_script(record)}],
        "options": {name: value for name, value in options.items() if value is not None and value is not False},
        "name": job.name,
        "output": command.output,
        "own_variables": list(command.typed.own_variables),
        "unused_parameters": list(command.typed.unused_parameters),
        "process": {name: getattr(command, name) for name in ("umask", "limits", "cpus", "niceness")},
        "stdin": {key: value for key, value in vars(command.stdin).items() if value} if command.stdin else None,
        "slurm": to_plain(command.slurm),
        "requeue_at_reboot": request.requeue_at_reboot,
        "notices": caller.notices,
    }


def _refuse_what_cannot_run_alone(record: JobRecord, environment: dict[str, str], label: int | str) -> None:
    if record.job.origin:
        there = environment.get("GPUCO_CLUSTER_JOB_ID", "its id there")
        raise InputError(f"Job {label} came from the cluster. Give --like {there}.")
    if record.job.request.is_worker:
        raise InputError(f"Job {label} is an executor's worker, which has no work of its own. Run its program again.")


def _as_asked(caller: Caller, record: JobRecord) -> Request:
    """Return the request without what a rule, an administrator or a command other than `submit` has put in it."""
    request, label = record.job.request, caller.queue.store.label(record.job.id)
    if request.time_set_by == "admin" and request.time_limit_s:
        caller.tell(f"an administrator set the time limit of job {label}, so that limit does not carry over.")
    if request.has_terminal:
        caller.tell(f"job {label} ran in a terminal. This one is queued, and has none.")
        request = replace(request, may_requeue=True, exclusive=request.exclusive and request.declares_memory)
    elif request.purpose != "work":  # `gpuco profile` chose its options
        return Request()
    return replace(
        request,
        time_limit_s=request.time_limit_s if request.time_set_by == "user" else None,
        priority=request.priority if caller.is_admin else min(request.priority, 0),
        preemptible=request.preemptible and not request.checkpoint_signal,  # which implies it
    )


def _command_options(caller: Caller, record: JobRecord) -> dict[str, Any]:
    command, group_id = record.command, record.job.group
    group = caller.queue.store.groups.get(group_id) if group_id else None
    notify = command.notify or (group and group.notify)
    return {option.name: getattr(command, option.field) for option in stored_in("Command")} | {
        "output": command.typed.output or command.output,
        "notify": None if notify == caller.queue.node.config.notify.jobs else notify,
        "snapshot": bool(command.code),
        "live_code": not (command.code or record.job.request.has_terminal),
    }


def _given_name(record: JobRecord, environment: dict[str, str]) -> str | None:
    """Return its --name. A default one is made anew, since other users may not see one that comes from arguments."""
    job, command = record.job, record.command
    secrets = secrets_of(command, environment)
    if template := command.typed.name:
        filled = Template(command.parameters).fill(template, command.parameters)
        return template if secrets.mask_named("", filled) == job.name else job.name  # `edit` has changed it
    kind = Kind(job.kind.user, command.directory, command.program, command.script)
    usual = identify(kind, split_script(plain_words(list(command.argv)))[1], None, secrets).name
    return None if job.public_name or job.name == usual else job.name


def _own_script(record: JobRecord) -> str | None:
    return record.command.script if record.command.script in record.command.files else None
