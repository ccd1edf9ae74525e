"""Seals a user's edits and retries of the lab's jobs."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.head_link import ask_head
from gpuco.agent.lab.sent_code import CodeSender
from gpuco.agent.lab.stored_work import stored_work
from gpuco.agent.seals.masked import Masker
from gpuco.agent.seals.sealed_work import Cards, Edits, Work
from gpuco.agent.seals.users import user_of
from gpuco.client.submission import from_wire
from gpuco.common.masking import Secrets
from gpuco.integrations.slurm.script import script_text
from gpuco.model.job import JobState, Request
from gpuco.model.lab import Reseal
from gpuco.model.plain import Between, Count, Seconds, to_plain
from gpuco.protocol import requests
from gpuco.queue.handlers.changes import Changes
from gpuco.queue.handlers.code import Renewal
from gpuco.queue.handlers.edit import EDITABLE

COMPARED_CHARACTERS = 32


async def edit(
    caller: NodeCaller,
    jobs: tuple[str, ...],
    resources: Request = Request(),  # noqa: B008
    fields: tuple[str, ...] = (),
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] | None = None,
    name: str | None = None,
    delay_s: Seconds | None = None,
    front: bool = False,
    reason: str | None = None,
    renewals: tuple[Renewal, ...] | None = None,
    max_gpu_hours: Annotated[float, Between(0)] | None = None,
) -> Changes:
    changes = {field: getattr(resources, field) for field in fields if field in EDITABLE}
    name, seals = name and Secrets().mask_named("", name), {}
    for job_id, (work, before, _) in (await stored_work(caller, jobs)).items():
        edited = replace(work.job, edits=_with_edit(caller, work, changes, (gpus, all_gpus, on), name))
        seals[str(job_id)] = Reseal(before[-COMPARED_CHARACTERS:], lab_of(caller).seals.seal(edited))
    arguments = {"jobs": jobs, "resources": resources, "fields": fields, "gpus": gpus, "all_gpus": all_gpus, "on": on}
    arguments |= {"name": name, "delay_s": delay_s, "front": front, "reason": reason, "max_gpu_hours": max_gpu_hours}
    arguments |= {"seals": seals, "renewals": renewals and await _sealed(caller, renewals)}
    return await ask_head(caller, requests.EDIT, **to_plain(arguments))


async def retry(
    caller: NodeCaller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    states: tuple[JobState, ...] = ("failed", "cancelled"),
    reason: str | None = None,
    renewals: tuple[Renewal, ...] | None = None,
) -> Changes:
    sealed = to_plain(renewals and await _sealed(caller, renewals))
    return await ask_head(
        caller, requests.RETRY, jobs=jobs, all_mine=all_mine, states=states, reason=reason, renewals=sealed
    )


def _with_edit(
    caller: NodeCaller,
    work: Work,
    changes: dict[str, Any],
    cards: tuple[int | None, bool, tuple[int, ...] | None],
    name: str | None,
) -> Edits:
    """The head judges the edit. What a node would take on trust from a seal is judged here too."""
    before, (gpus, all_gpus, on) = work.job.edits, cards
    if changes.get("priority", 0) > max(0, work.resources.priority):
        caller.require_admin("raise a priority above 0")
    resources = replace(work.resources, **changes)
    if "time_limit_s" in changes:
        resources = replace(resources, time_set_by="admin" if caller.is_admin else "user")
    asked = work.cards
    if all_gpus or on:
        asked = Cards(gpus, all_gpus, on or ())
    elif gpus is not None:
        asked = Cards(gpus, on=asked.on if on is None else ())
    elif on is not None:  # it is unset, and the job keeps its number of cards
        asked = Cards(len(set(asked.on)) if asked.gpus is None and asked.on else asked.gpus, asked.all_gpus)
    count = before.count + 1 if before else 1
    return Edits(
        count, asked, resources, user_of(caller.peer), tuple(changes), name or (before.name if before else None)
    )


async def _sealed(caller: NodeCaller, renewals: tuple[Renewal, ...]) -> tuple[Renewal, ...]:
    sender, sealed = CodeSender(caller), []
    for renewal in (each for each in renewals if each.jobs):
        path, text = renewal.jobs[0].script, renewal.batch_script
        script = None if text is None else (path, script_text(from_wire(text), path))
        code, seal = await sender.send(renewal.directory, renewal.code, renewal.git_commit, script)
        # Their environments are not at hand to tell what is secret, and the head needs only what was found in them.
        masker = Masker(lab_of(caller).seals, user_of(caller.peer), {})
        found = (
            replace(each, argv=(), arguments=(), program="", script="", parameters={})
            for each in map(masker.command, renewal.jobs)
        )
        sealed.append(replace(renewal, jobs=tuple(found), code=code, code_seal=seal, batch_script=None))
    return tuple(sealed)
