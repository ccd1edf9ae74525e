"""Changes what jobs ask for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from gpuco.client.option_table import stored_in
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import NAME_LENGTH
from gpuco.common.masking import Secrets
from gpuco.model.job import WAITING_STATES, Job, Request
from gpuco.model.lab import Reseal
from gpuco.model.plain import Between, Count, Seconds
from gpuco.protocol.reasons import Reason, because
from gpuco.protocol.replies.jobs import JobId
from gpuco.queue.handlers.admin_settings import FLAGS, check_group_setting, with_admin_settings
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.changes import Changes, Selection
from gpuco.queue.handlers.checks import checked
from gpuco.queue.handlers.code import Renewal, renew
from gpuco.queue.handlers.user_rules import check_project, with_defaults
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import DecisionRecord

_OPTIONS = [option for option in stored_in("Request") if "edit" in option.places]
EDITABLE = {"fraction", *(option.field for option in _OPTIONS)}
EDITABLE_WHILE_RUNNING = {option.field for option in _OPTIONS if option.editable_while_running}


def edit(
    caller: Caller,
    jobs: tuple[str, ...],
    resources: Request = Request(),  # noqa: B008
    fields: tuple[str, ...] = (),  # of `resources`, to be taken over
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] | None = None,
    name: str | None = None,
    delay_s: Seconds | None = None,
    front: bool = False,
    reason: str | None = None,
    renewals: tuple[Renewal, ...] | None = None,
    max_gpu_hours: Annotated[float, Between(0)] | None = None,  # of their groups; 0 for no budget
    seals: dict[str, Reseal] | None = None,  # by job, for a lab's head
    dry_run: bool = False,  # only check it, and return the running jobs that it would change
) -> Changes:
    """Change all of the jobs or none. One that failed or was cancelled can be edited too, for a retry."""
    queue, store, chosen = caller.queue, caller.queue.store, Selection(caller, jobs, None)
    if not caller.is_admin:
        caller.require_submit_right()
    budgeted = _groups_of(caller, chosen) if max_gpu_hours is not None else {}
    moves = (gpus, all_gpus, on, delay_s, front) != (None, False, None, None, False)
    needs_a_new_start = set(fields) - EDITABLE_WHILE_RUNNING or moves or renewals is not None
    running = [] if needs_a_new_start else chosen.that_were("running")
    editable = store.jobs.for_the_core(chosen.that_were(*WAITING_STATES, "failed", "cancelled") + running)
    changes: dict[str, Any] = {field: getattr(resources, field) for field in fields if field in EDITABLE}
    _check(caller, editable, changes, name)
    if front and editable:
        changes = {"priority": _front_priority(caller, editable)} | changes | {"fronted_at": queue.clock.now()}
    edited = _edited_jobs(caller, editable, changes, (gpus, all_gpus, on), name and Secrets().mask_named("", name))
    given = {"gpus": all_gpus or gpus, "on": on, "name": name, "delay_s": delay_s, "max_gpu_hours": max_gpu_hours}
    typed = {*(EDITABLE & set(fields)), *(key for key, value in given.items() if value is not None)}
    named = {*changes, *typed}
    edited = {job.id: with_admin_settings(caller, job, edited[job.id], named) for job in editable}
    limited = {job.group for job in editable if job.group and "max_running" in changes}
    check_group_setting(caller, limited, "max_running")
    check_group_setting(caller, set(budgeted.values()), "max_gpu_hours")
    warnings = {store.label(i): queue.check_running_edit(edited[i], "time_limit_s" in changes) for i in running}
    job_ids = list(edited)
    if dry_run:
        return [{"id": job_id, "was": "running", "state": "running"} for job_id in running]
    with queue.changing() as now:
        for job in edited.values():
            store.jobs.update(job)
        _keep_seals(caller, job_ids, seals)
        for group_id in limited:
            store.jobs.set_max_running(group_id, changes["max_running"])
        if delay_s is not None:
            _put_off(caller, job_ids, now, delay_s)
        for own_ids, signature in chosen.signed(job_ids, "edited", reason):
            for note in _notes(typed, front, bool(renewals), signature):
                store.decisions.add(now, own_ids, DecisionRecord.of("note", note))
        _renew_and_release(caller, renewals or (), job_ids, now)
        _apply_budgets(caller, set(budgeted.values()), max_gpu_hours, editable, now)
    for job_id in running:
        queue.apply_running_edit(edited[job_id])
    labels = set(map(store.label, (*job_ids, *budgeted)))
    return with_warnings([change | {"edited": change["id"] in labels} for change in chosen.changes()], warnings)


def with_warnings(changes: Changes, by_job: Mapping[JobId, str | None]) -> Changes:
    return [each | {"warning": warning} if (warning := by_job.get(each["id"])) else each for each in changes]


def _notes(typed: set[str], front: bool, renews: bool, signature: dict[str, str]) -> Iterator[Reason]:
    if typed or not (front or renews):
        yield because("edited", options=", ".join(sorted({FLAGS[name] for name in typed})), **signature)
    if front or renews:
        yield because("moved_to_front" if front else "code_renewed", **signature)


def _check(caller: Caller, jobs: list[Job], changes: dict[str, Any], name: str | None) -> None:
    if len(name or "") > NAME_LENGTH:
        raise InputError(f"A name has at most {NAME_LENGTH} characters. Shorten it.")
    if changes.get("max_running") and not all(job.group for job in jobs):
        raise InputError("--max-running limits a group. Name one, as in `gpuco edit g3 --max-running 2`.")
    if any(changes.get("priority", 0) > max(0, job.request.priority) for job in jobs):
        caller.require_admin("raise a priority above 0")


def _keep_seals(caller: Caller, job_ids: list[int], seals: dict[str, Reseal] | None) -> None:
    """Store the seals that have the edit. One that was made before another edit would undo that on the job's node."""
    jobs = caller.queue.store.jobs
    for record in jobs.get_all(job_ids) if seals is not None else ():
        reseal = (seals or {}).get(str(record.job.id))
        if not (reseal and (record.command.seal or "").endswith(reseal.before)):
            raise GpucoError(f"Job {caller.queue.store.label(record.job.id)} has just changed. Repeat the command.")
        jobs.set_command(record.job.id, replace(record.command, seal=reseal.after))


def _put_off(caller: Caller, job_ids: list[int], now: float, delay_s: float) -> None:
    jobs = caller.queue.store.jobs
    jobs.set_not_before(job_ids, now + delay_s)
    for batch_id in set(jobs.column_of("batch_id", job_ids).values()):
        caller.queue.lifecycle.review_batch(batch_id, now)


def _apply_budgets(caller: Caller, group_ids: set[int], hours: float | None, edited: list[Job], now: float) -> None:
    """Set these groups' budgets. The edited jobs' groups are looked at too, since only a job with cards is held."""
    for group_id in sorted(group_ids):
        caller.queue.lifecycle.set_budget(group_id, hours or None, now)
    for group_id in sorted({job.group for job in edited if job.group} - group_ids):
        caller.queue.lifecycle.review_budget(group_id, now)


def _groups_of(caller: Caller, chosen: Selection) -> dict[int, int]:
    groups: dict[int, int] = caller.queue.store.jobs.column_of("group_id", chosen.before)
    if not all(groups.values()):
        raise InputError("--max-gpu-hours limits a group. Name one, as in `gpuco edit g3 --max-gpu-hours 20`.")
    return groups


def _renew_and_release(caller: Caller, renewals: Sequence[Renewal], job_ids: list[int], now: float) -> None:
    renewed = renew(caller, renewals, set(job_ids))
    if renewed and (held := caller.queue.store.jobs.ids_where(f"id IN {LISTED} AND +mark = 'code'", listed(renewed))):
        caller.queue.lifecycle.move(held, "queued", because("released"), now)


def _edited_jobs(
    caller: Caller,
    jobs: list[Job],
    changes: dict[str, Any],
    cards: tuple[int | None, bool, tuple[int, ...] | None],
    name: str | None,
) -> dict[int, Job]:
    queue, requests, edited = caller.queue, dict[tuple[str, Request], Request](), {}
    if "time_limit_s" in changes:
        changes["time_set_by"] = "admin" if queue.node.has_users and caller.is_admin else "user"
    if not (caller.is_admin and changes.get("project") in queue.node.config.projects) and queue.applies_user_rules:
        check_project(caller, changes.get("project"))
    for job in jobs:
        if (key := (job.kind.user, job.request)) not in requests:
            asked = queue.with_cards(replace(job.request, **changes), *cards)
            if changes.keys() & {"ram_mib", "project"}:  # either may have been unset
                asked = with_defaults(caller, asked, job.kind.user)
            # A limit from before a rule is cut when the job starts, and does not block another change.
            exempt = asked if "time_limit_s" in changes else replace(asked, time_set_by="admin")
            ruled = checked(caller, exempt, queue.store.jobs.environment(job.id), job.kind.user)
            requests[key] = ruled if "time_limit_s" in changes else asked
        edited[job.id] = _edited(job, requests[key], name)
    return edited


def _edited(job: Job, request: Request, name: str | None) -> Job:
    job = replace(job, name=name, public_name=None) if name else job
    # A new estimate replaces what an earlier attempt's progress had shown.
    return replace(
        job, request=request, whole_run_s=job.whole_run_s if request.estimate_s == job.request.estimate_s else None
    )


def _front_priority(caller: Caller, jobs: list[Job]) -> int:
    node = caller.queue.node
    if node.has_users and not node.config.users.fair_share:
        caller.require_admin("move a job to the front, where there is no fair share")
    own = (job for job in node.backlog.jobs.values() if job.kind.user == jobs[0].kind.user)
    top = max(job.request.priority for job in (*own, *jobs))
    return top if caller.is_admin else min(top, max(0, min(job.request.priority for job in jobs)))
