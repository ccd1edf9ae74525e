"""Holds a request to its user's rules: the most that a job may ask for, the default --mem, and projects."""

from __future__ import annotations

from dataclasses import replace

from gpuco.common.errors import InputError
from gpuco.common.units import counted, memory_text
from gpuco.model.job import Request
from gpuco.queue.handlers.caller import Caller
from gpuco.schedule.rules.host_limits import HOST_LIMITS


def check_size(caller: Caller, request: Request, user: str) -> None:
    """Refuse a job that is by itself more than its user may have."""
    rules, who = caller.queue.node.rules_of(user), "You" if user == caller.user else user
    parts = f" All its {request.nodes} nodes count." if request.nodes > 1 else ""
    if rules.max_gpus is not None and request.gpus * request.nodes > rules.max_gpus:
        most_gpus = counted(rules.max_gpus, "GPU")
        raise InputError(
            f"{who} may have at most {most_gpus} at a time ({rules.keys['max_gpus']}).{parts} Ask for fewer."
        )
    for limit in HOST_LIMITS:
        if (most := limit.most(rules)) and (asked := (getattr(request, limit.field) or 0) * request.nodes) > most:
            raise InputError(
                f"The job asks for {limit.text(asked)}.{parts} {who} may have at most {limit.text(most)} at a time "
                f"({rules.keys[limit.key]}). Lower its {limit.flag}, or ask an administrator."
            )


def with_defaults(caller: Caller, request: Request, user: str) -> Request:
    """Fill in the --mem and the --project that the request lacks. Refuse it if it must have a project, and has none."""
    node = caller.queue.node
    if not caller.queue.applies_user_rules or caller.from_lab:
        return request
    rules = node.rules_of(user)
    if rules.default_ram_mib and not request.ram_mib:
        ram_mib = min(filter(None, (rules.default_ram_mib, rules.max_ram_mib, node.config.jobs.ram_mib)))
        caller.tell(
            f"it gets {memory_text(ram_mib)} of RAM ({rules.keys['default_ram_mib']}). --mem sets another size."
        )
        request = replace(request, ram_mib=ram_mib)
    if not request.project and rules.default_project:
        request = replace(request, project=rules.default_project)
    if not request.project and rules.require_project:
        remedy = _choice_of_projects(caller) if user == caller.user else "Give it one with `gpuco edit ID --project`."
        raise InputError(f"A job needs a --project here ({rules.keys['require_project']}). {remedy}")
    return request


def check_project(caller: Caller, name: str | None) -> None:
    if name is not None and name not in _projects_of(caller):
        exists = name in caller.queue.node.config.projects
        raise InputError(
            f"{'You are not in the' if exists else 'There is no'} project {name[:80]!r}. {_choice_of_projects(caller)}"
        )


def _projects_of(caller: Caller) -> list[str]:
    node = caller.queue.node
    return [
        name
        for name, project in node.config.projects.items()
        if not (project.users or project.group)
        or caller.user in project.users
        or (project.group and caller.peer.is_in(project.group))
        or name == node.rules_of(caller.user).default_project
    ]


def _choice_of_projects(caller: Caller) -> str:
    own = ", ".join(_projects_of(caller))
    return f"Yours are: {own}." if own else "You have none; an administrator can add one to the config."
