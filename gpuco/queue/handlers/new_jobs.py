"""Checks a submission, and builds its jobs without storing them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from gpuco.client import notify_targets
from gpuco.client.command import SCRIPT_ENDINGS
from gpuco.client.option_table import stored_in
from gpuco.client.output_file import filled
from gpuco.client.programs.bare_shell import is_bare_shell
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_SWEEP_JOBS, NAME_LENGTH
from gpuco.common.masking import Secrets
from gpuco.learn.arguments import name_parameters, size_variables
from gpuco.learn.command_kind import identify
from gpuco.model.job import Command, Job, Kind, Request, Typed, fingerprint_of
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.checks import checked
from gpuco.queue.handlers.code import check_code, inherited_runs
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.handlers.findings import refuse_what_cannot_hold, with_findings
from gpuco.queue.handlers.repositories import note_checkout
from gpuco.queue.handlers.user_rules import check_project, check_size, with_defaults
from gpuco.queue.store.documents import dump
from gpuco.queue.store.keys import identity_of, identity_of_origin
from gpuco.queue.store.records import NewJob
from gpuco.queue.store.secrets import masked_command
from gpuco.schedule.rules import advance_reservations, monthly_budget

COMMANDS_CHECKED = 100  # of a sweep, whose commands are nearly always alike
LONGEST_SHARED_TEXT = 4000
MAX_STORED_BYTES = 256 << 20  # of what each job of a sweep gets a copy of


def prepare(
    caller: Caller,
    jobs: tuple[JobCommand, ...],
    context: SubmitContext,
    cards: tuple[int | None, bool, tuple[int, ...]],
    resources: Request,
    options: SubmitOptions,
) -> list[NewJob]:
    """Check and build the jobs, without storing them. `cards` is how many, whether all, and which."""
    check_batch(jobs, resources, options)
    copied_bytes = len(dump(replace(context, environment=size_variables(context.environment))))
    if len(jobs) * (copied_bytes + len(dump(options.slurm))) > MAX_STORED_BYTES:
        raise InputError("The sweep is too large to store. Submit it in parts.")
    caller.require_submit_right()
    if resources.priority > 0 and not caller.from_lab:
        caller.require_admin("give a priority above 0")
    if caller.queue.node.config.jobs.live_code and not (options.snapshot or options.origin):
        options = replace(options, code=None)  # the client could not know, if it started this agent
    if options.code:
        check_code(caller, options.code)
        options = replace(options, earlier_runs=options.earlier_runs or inherited_runs(caller, context, options.code))
    if options.slurm:
        resources = _within_node_cpus(caller, resources)
    resources = _with_account(caller, resources, options)
    resources = resources if caller.from_lab else replace(resources, time_set_by="user")
    request = caller.queue.with_cards(replace(resources, gpus=1, fronted_at=0.0), *cards)
    request = with_defaults(caller, request, caller.user)
    if caller.queue.applies_user_rules and not caller.from_lab:
        check_project(caller, request.project)
        for warning in monthly_budget.notices(caller.queue.node, caller.user, request):
            caller.tell(warning)
    if not options.origin:  # a cluster's job was submitted on another machine, with other cards
        request, notice = caller.queue.within_visible_cards(request, context.environment, all_gpus=cards[1])
        caller.tell(notice)
    refuse_what_cannot_hold(caller, request, (each.findings for each in jobs))
    for each in jobs[:COMMANDS_CHECKED]:
        for notice in caller.queue.check_command(each.argv, with_findings(request, each.findings)):
            caller.tell(notice)
    request = checked(caller, request, context.environment)
    if advance_reservations.never_fits(caller.queue.node, caller.user, request):
        caller.tell("it is too long to fit between the weekly reservations, so it will wait. Give a shorter --time.")
    return list(_new_jobs(caller, jobs, context, request, options))


def _within_node_cpus(caller: Caller, resources: Request) -> Request:
    """Cut a script's CPUs down to the node's."""
    node = caller.queue.node
    if not (cpus := node.config.jobs.cpus) or (resources.cpus or 0) <= cpus:
        return resources
    if cpus > (node.rules_of(caller.user).max_cpus or cpus):  # the refusal must name what was asked for
        check_size(caller, replace(resources, gpus=0), caller.user)
    caller.tell(f"the script asks for {resources.cpus:g} CPUs, and gets the {cpus:g} that this node has.")
    return replace(resources, cpus=cpus)


def _with_account(caller: Caller, resources: Request, options: SubmitOptions) -> Request:
    """Charge an sbatch script's job to the project that its --account names, unless --project is given."""
    account = options.slurm.variables.get("SLURM_JOB_ACCOUNT") if options.slurm else None
    if not account or resources.project:
        return resources
    if not caller.queue.applies_user_rules:
        caller.tell("--account is ignored on a node whose config has no projects.")
    elif caller.queue.node.config.projects:
        return replace(resources, project=account)
    else:
        caller.tell("--account is ignored, since the config has no projects to charge.")
    return resources


def check_batch(jobs: tuple[JobCommand, ...], resources: Request, options: SubmitOptions) -> None:
    if not (jobs and all(variant.argv for variant in jobs)):
        raise InputError("There is no command. Put one after `--`.")
    if len(jobs) > MAX_SWEEP_JOBS:
        raise InputError(f"A sweep holds at most {MAX_SWEEP_JOBS:,} jobs. Submit it in parts.")
    if any(len(variant.name or "") > NAME_LENGTH for variant in jobs):
        raise InputError(f"A name has at most {NAME_LENGTH} characters. Shorten it.")
    for option in stored_in("Command"):
        if len(str(getattr(options, option.field))) > LONGEST_SHARED_TEXT * (2 if options.seal else 1):
            raise InputError(f"{option.flag} is too long. Shorten it, or put it in a script.")
    if problem := options.notify and notify_targets.problem_of(options.notify):
        raise InputError(problem)
    if (resources.max_running or options.max_gpu_hours) and not (options.is_sweep or options.group):
        flag = "--max-running" if resources.max_running else "--max-gpu-hours"
        raise InputError(f"{flag} limits a sweep or a group. Add --group NAME, or drop it.")
    if resources.stop_early and not (options.is_sweep or options.group or options.origin):
        raise InputError("--stop-early compares the runs of a sweep or a group. Add --group NAME, or drop it.")


def _output_path(pattern: str, name: str, parameters: dict[str, str]) -> str:
    """Fill in --output, except for {id}."""
    values = {"name": name} | parameters | {"id": ""}
    if unknown := set(re.findall(r"\{(\w+)\}", pattern)) - values.keys():
        raise InputError(f"--output has {{{min(unknown)}}}. It can have: {', '.join(f'{{{key}}}' for key in values)}.")
    return filled(pattern, values)


def _new_jobs(
    caller: Caller, variants: tuple[JobCommand, ...], context: SubmitContext, request: Request, options: SubmitOptions
) -> Iterator[NewJob]:
    sizes, now = size_variables(context.environment), caller.queue.clock.now()
    wall_at = caller.queue.clock.wall_time()
    owner = caller.peer.owner if caller.queue.node.has_users else None
    stored = {option.field: getattr(options, option.field) for option in stored_in("Command")}
    if options.is_sweep:
        stored["notify"] = None  # its group has it
    given = {f"${name}": context.environment.get(name, "") for name in context.own_variables}
    given |= {"<": context.stdin.digest} if context.stdin else {}
    inherited = Secrets.of_environment(context.environment)
    typed = Typed(
        context.command_template,
        context.name_template,
        options.output,
        context.own_variables,
        options.unused_parameters,
    )

    kind_of = functools.cache(note_checkout(caller, context.directory, context.checkout).kind_of)
    own_requests = {
        findings: caller.queue.with_picked_cards(with_findings(request, findings))
        for findings in dict.fromkeys(each.findings for each in variants)
    }

    for each in variants:
        secrets = inherited.with_those_of(each.argv, each.parameters, context.environment)
        unused = {name: each.parameters.get(name, "") for name in options.unused_parameters}
        kind, usual_name, arguments = identify(
            Kind(caller.user, context.directory, each.program, each.script),
            each.arguments,
            name_parameters(unused) | sizes if unused else sizes,
            secrets,
        )
        name = secrets.mask_named("", each.name)[:NAME_LENGTH] if each.name else usual_name
        if options.output:
            stored["output"] = _output_path(options.output, each.name or usual_name, each.parameters)
        command = Command(
            argv=each.argv,
            directory=context.directory,
            umask=context.umask,
            limits=context.limits,
            cpus=context.cpus,
            niceness=context.niceness,
            program=each.program,
            script=each.script,
            files=each.files,
            parameters=each.parameters,
            owner=owner,
            code=options.code,
            earlier_runs=options.earlier_runs,
            runs_elsewhere=options.runs_elsewhere,
            git_commit=context.git_commit,
            submitted_wall_at=wall_at,
            slurm=options.slurm,
            stdin=context.stdin,
            real_output=each.real_output and filled(each.real_output, {"name": each.name or usual_name}),
            masked=masked_command(each.argv, each.parameters, stored["output"], secrets),
            typed=typed,
            seal=each.seal,
            code_seal=options.code_seal,
            lab_copy=caller.from_lab.copy if caller.from_lab else None,
            **stored,
        )
        job = Job(
            0, name, kind_of(kind), now, own_requests[each.findings], arguments, fingerprint_of(each.files), each.inputs
        )
        if request.has_terminal and is_bare_shell(each.argv):
            job = replace(job, request=replace(job.request, is_shell=True))
        if owner and job.name == usual_name and not each.script.endswith(SCRIPT_ENDINGS):
            job = replace(job, public_name=os.path.basename((command.masked or command).argv[0])[:NAME_LENGTH])
        if lab := caller.from_lab:
            job = replace(job, lab_id=lab.job_id, waited_in_lab_s=lab.waited_s, shares_users_card=lab.shares_users_card)
            job = replace(job, name=lab.name, public_name=None) if lab.name else job
        if options.origin:
            job = options.carryover.applied_to(replace(job, origin=options.origin))
            yield NewJob(job, command, identity_of_origin(caller.sender, options.origin))
        else:
            exact = (each.digest,) if each.digest else each.argv
            yield NewJob(job, command, identity_of(caller.user, context.directory, exact, unused | given))
