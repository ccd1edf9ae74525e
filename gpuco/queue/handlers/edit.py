"""Changes what jobs ask for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuco.common.errors import InputError
from gpuco.common.limits import NAME_LENGTH
from gpuco.model.job import WAITING_STATES, Job, Request
from gpuco.model.plain import Count, Seconds
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.changes import Changes, Selection
from gpuco.queue.handlers.checks import checked
from gpuco.queue.store.records import DecisionRecord

EDITABLE = (
    "fraction",
    "vram_mib",
    "cpus",
    "ram_mib",
    "declared_class",
    "exclusive",
    "priority",
    "time_limit_s",
    "estimate_s",
    "retries",
    "max_running",
)


EDITABLE_WHILE_RUNNING = {"priority", "time_limit_s", "estimate_s"}


def edit(
    caller: Caller,
    jobs: tuple[str, ...],
    wishes: Request = Request(),  # noqa: B008
    fields: tuple[str, ...] = (),  # of `wishes`, to be taken over
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] | None = None,
    name: str | None = None,
    delay_s: Seconds | None = None,
    front: bool = False,
) -> Changes:
    """Change all of the jobs or none. One that failed or was cancelled can be edited too, for a retry."""
    queue, store, chosen = caller.queue, caller.queue.store, Selection(caller, jobs, None)
    needs_a_new_start = set(fields) - EDITABLE_WHILE_RUNNING or (gpus, all_gpus, on, delay_s, front) != (
        None,
        False,
        None,
        None,
        False,
    )
    running = [] if needs_a_new_start else chosen.that_were("running")
    editable = store.jobs.for_the_core(chosen.that_were(*WAITING_STATES, "failed", "cancelled") + running)
    if len(name or "") > NAME_LENGTH:
        raise InputError(f"A name has at most {NAME_LENGTH} characters. Shorten it.")
    changes: dict[str, Any] = {field: getattr(wishes, field) for field in fields if field in EDITABLE}
    if changes.get("max_running") and not all(job.group for job in editable):
        raise InputError("--max-running limits a group. Name one, as in `gpuco edit g3 --max-running 2`.")
    if any(changes.get("priority", 0) > max(0, job.request.priority) for job in editable):
        caller.require_admin("raise a priority above 0")
    if front and editable:
        changes = {"priority": _front_priority(caller, editable)} | changes | {"fronted_at": queue.clock.now()}
    requests = {
        job.request: checked(
            caller,
            queue.with_cards(replace(job.request, **changes), gpus, all_gpus, on),
            store.jobs.environment(job.id),
        )
        for job in {job.request: job for job in editable}.values()
    }
    edited = {job.id: _edited(job, requests[job.request], name) for job in editable}
    for job_id in running:
        queue.check_running_edit(edited[job_id], changes_limit="time_limit_s" in changes)
    job_ids = list(edited)
    with queue.changing() as now:
        for job in edited.values():
            store.jobs.update(job)
        for group_id in {job.group for job in editable if job.group and "max_running" in changes}:
            store.jobs.set_max_running(group_id, changes["max_running"])
        if delay_s is not None:
            store.jobs.set_not_before(job_ids, now + delay_s)
            for batch_id in set(store.jobs.column_of("batch_id", job_ids).values()):
                queue.lifecycle.review_batch(batch_id, now)
        reason = because("moved_to_front" if front else "edited")
        store.decisions.add(now, job_ids, DecisionRecord.of("note", reason))
    for job_id in running:
        queue.apply_running_edit(edited[job_id])
    labels = set(map(store.label, job_ids))
    return [change | {"edited": change["id"] in labels} for change in chosen.changes()]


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
