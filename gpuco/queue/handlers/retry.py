"""Queues ended jobs again, with what their failures had held up."""

from __future__ import annotations

from dataclasses import replace

from gpuco.common.errors import InputError, NotAllowedError
from gpuco.model.job import ENDED_STATES, WAITING_STATES, Job, JobState, Request
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import StoredBatch
from gpuco.queue.dependencies import stranded_by
from gpuco.queue.handlers.caller import Caller, unmarked
from gpuco.queue.handlers.changes import Changes, Selection
from gpuco.queue.handlers.checks import check_queue_limit
from gpuco.queue.handlers.code import Renewal, renew, renewed_ids
from gpuco.queue.handlers.outputs import check_retried_outputs
from gpuco.queue.handlers.user_rules import check_project, check_size, with_defaults
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import in_states
from gpuco.queue.store.records import HELD_BY_GPUCO


def retry(
    caller: Caller,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    states: tuple[JobState, ...] = ("failed", "cancelled"),
    reason: str | None = None,
    renewals: tuple[Renewal, ...] | None = None,  # None keeps their code
) -> Changes:
    """Queue ended jobs again. Also release a sweep that was held for their failures, and count those anew."""
    queue, store = caller.queue, caller.queue.store
    states = tuple(state for state in states if state in ENDED_STATES)
    chosen = Selection(caller, jobs, states if all_mine else None)
    chosen.respect_admin_holds("retry")
    again = store.jobs.for_the_core(chosen.that_were(*states))
    if len(chosen.before) == 1 and any(job.request.has_terminal for job in again):
        raise InputError(
            f"Job {caller.queue.store.label(again[0].id)} ran in a terminal. Start it again with `gpuco run`."
        )
    stopped_early = set(chosen.where("+state = 'cancelled' AND +reason_code = 'stopped_early'"))
    # They are no failures, so a group's retry leaves them alone.
    words = set(unmarked(jobs))
    are_all = not all_mine and stopped_early == set(chosen.before)
    wanted_to_the_end = {job_id for job_id in stopped_early if are_all or str(store.label(job_id)) in words}
    left_alone = set() if "done" in states else stopped_early - wanted_to_the_end
    again = [job for job in again if not job.request.has_terminal and job.id not in left_alone]
    if renewals is not None:  # one that has ended since the client asked would run its old code
        late = set(_with_own_snapshots(caller, [job.id for job in again])) - renewed_ids(renewals)
        again = [job for job in again if job.id not in late]
    job_ids = [job.id for job in again]
    check_queue_limit(caller, len(job_ids))
    is_bound = queue.node.has_users and not caller.is_admin
    for project in {job.request.project for job in again if is_bound and "project" not in job.set_by_admin}:
        check_project(caller, project)
    ruled = {key: _under_present_rules(caller, *key) for key in dict.fromkeys((j.request, j.kind.user) for j in again)}
    repositories = {user: store.repositories.of(user) for user in {job.kind.user for job in again}}
    with queue.changing() as now:
        for job in again:
            kind = repositories[job.kind.user].kind_of(job.kind)  # it may have joined another since the job ended
            renewed = replace(job, kind=kind, request=ruled[job.request, job.kind.user])
            if (afresh := _afresh(renewed, is_bound, job.id in wanted_to_the_end)) != job:
                store.jobs.update(afresh)
        coming_back = _brought_back_by(store, job_ids + chosen.where("+mark = 'code'"))
        if held := store.jobs.ids_where(f"id IN {LISTED} AND +mark = 'code'", listed(coming_back)):
            queue.lifecycle.move(held, "queued", because("released"), now)
            chosen.before |= dict.fromkeys(held, "held")
        for own_ids, signature in chosen.signed(job_ids, "retried", reason):
            # Retrying one user's jobs may have brought back the next one's.
            ended = store.jobs.ids_where(f"id IN {LISTED} AND +{in_states(ENDED_STATES)}", listed(own_ids))
            queue.lifecycle.move(ended, "queued", because("retried", **signature), now)
        for batch_id in sorted(set(store.jobs.column_of("batch_id", job_ids).values())):
            queue.lifecycle.review_batch(batch_id, now)
        check_retried_outputs(caller, now)
        for group_id in {job.group for job in again if job.group}:
            chosen.before |= dict.fromkeys(queue.lifecycle.release_held_after_failures(group_id, now), "held")
        waiting = store.jobs.ids_where(f"id IN {LISTED} AND +{in_states(WAITING_STATES)}", listed(coming_back))
        has_changed = renew(caller, renewals or (), set(waiting))
    with_new_code = {store.label(job_id) for job_id in has_changed if has_changed[job_id]}
    dependency_failed = set(map(store.label, chosen.where("+mark = 'stranded'")))
    labels = set(map(store.label, left_alone))
    return [
        change
        | {"dependency_failed": change["id"] in dependency_failed}
        | ({"stopped_early": True} if change["id"] in labels else {})
        | ({"code_changed": True} if change["id"] in with_new_code else {})
        for change in chosen.changes()
    ]


def _under_present_rules(caller: Caller, request: Request, user: str) -> Request:
    check_size(caller, request, user)
    return with_defaults(caller, request, user)


def _afresh(job: Job, is_bound: bool, runs_to_its_end: bool) -> Job:
    request = job.request
    if is_bound and request.time_set_by == "admin":  # the extension was for that run
        request = replace(request, time_set_by="user")
    is_set_by_admin = is_bound and "stop_early" in job.set_by_admin
    if runs_to_its_end and not is_set_by_admin:  # or it would be stopped again
        request = replace(request, stop_early=None)
    job = replace(job, request=request, retries_used=0, slices=0, idle_before_s=0.0)
    return replace(job, progress_at_limit=None, left_at_limit=None, bad_loss=None)


def jobs_code(
    caller: Caller,
    is_retry: bool,
    jobs: tuple[str, ...] = (),
    all_mine: bool = False,
    states: tuple[JobState, ...] = ("failed", "cancelled"),
) -> list[StoredBatch]:
    """Return the caller's jobs to which a `retry` or an `edit` of these would give the current code."""
    store, chosen = caller.queue.store, Selection(caller, jobs, states if all_mine and states else None)
    if is_retry:
        retried = chosen.that_were(*states) + chosen.where("+mark = 'code'")
        job_ids = _with_own_snapshots(caller, _brought_back_by(store, retried))
    else:
        job_ids = chosen.that_were(*WAITING_STATES, *states)
        if store.jobs.any_where(f"id IN {LISTED} AND +user != ?", listed(job_ids), caller.user):
            raise NotAllowedError("Only a job's owner can give it other code.")
    batches: dict[int, StoredBatch] = {}
    for record in store.jobs.get_all(job_ids):
        job_id, command, slurm = record.job.id, record.command, record.command.slurm
        if record.batch_id not in batches:
            batches[record.batch_id] = {
                "label": store.label(job_id),
                "directory": command.directory,
                "environment": store.jobs.environment(job_id),
                "batch_script": command.argv[slurm.script_position] if slurm and slurm.has_file else None,
                "script_text": slurm.script_text if slurm and not slurm.has_file else None,
                "stored_script": slurm.script_text if slurm else None,
                "has_sent_code": False,
                "jobs": [],
            }
        batches[record.batch_id]["has_sent_code"] |= bool(command.code and command.code.is_sent)
        script = command.script if command.script in command.files else None
        batches[record.batch_id]["jobs"].append(
            {"id": job_id, "argv": list(command.argv), "parameters": command.parameters, "script": script}
        )
    return list(batches.values())


def _brought_back_by(store: Store, job_ids: list[int]) -> list[int]:
    """Return these jobs, the held rest of their sweeps, and what could not run because of them."""
    group_ids = set(filter(None, store.jobs.column_of("group_id", job_ids).values()))
    # No retry releases what a budget holds, so that keeps the code that it was submitted with.
    held = store.jobs.ids_where(f"{HELD_BY_GPUCO} AND +mark != 'budget' AND group_id IN {LISTED}", listed(group_ids))
    return sorted({*job_ids, *held, *stranded_by(store, job_ids)})


def _with_own_snapshots(caller: Caller, job_ids: list[int]) -> list[int]:
    has_own = "+user = ? AND (json_type(command, '$.code') IS NOT NULL)"
    return caller.queue.store.jobs.ids_where(f"id IN {LISTED} AND {has_own}", listed(job_ids), caller.user)
