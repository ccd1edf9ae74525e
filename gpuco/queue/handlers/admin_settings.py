"""Keeps what an administrator has set on a user's job from being changed by that user."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from gpuco.client.option_table import OPTIONS
from gpuco.model.job import Job, Request
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.records import GroupRecord, NewJob

# By the names in `Job.set_by_admin`
FLAGS = {option.field: option.flag for option in OPTIONS.values() if option.record and "edit" in option.places}
FLAGS |= {"gpus": "--gpus", "fraction": "--gpus", "on": "--on", "name": "--name"}
_IS_SET_IN_GROUP = "group_id = ? AND EXISTS (SELECT 1 FROM json_each(job, '$.set_by_admin') WHERE value = ?)"


def with_admin_settings(caller: Caller, before: Job, after: Job, named: Collection[str]) -> Job:
    """Return the edited job, with a note of what an administrator has set. Refuse its owner's change of that."""
    if not caller.is_admin:
        what = f"job {caller.queue.store.label(before.id)}"
        for name in _changed(before, after, named):
            _refuse(caller, name, what)
        if "time_limit_s" in before.set_by_admin and _runs_more_often(before.request, after.request):
            flags = f"{FLAGS['retries']} or {FLAGS['requeue_at_limit']}"  # it would go on past that limit
            caller.require_admin(f"let {what} run again with {flags}, since one has set its --time")
    elif caller.queue.node.has_users and caller.user != before.kind.user:
        return replace(after, set_by_admin=tuple(sorted({*before.set_by_admin, *(FLAGS.keys() & named)})))
    return after


def check_group_setting(caller: Caller, group_ids: Iterable[int], name: str) -> None:
    """Refuse a change that reaches whole groups, if an administrator has set that on any of their jobs."""
    store = caller.queue.store
    for group_id in () if caller.is_admin else group_ids:
        if store.jobs.any_where(_IS_SET_IN_GROUP, group_id, name):
            _refuse(caller, name, f"the group {store.groups.label_of(group_id)}")


def check_submitted_limits(
    caller: Caller, group: GroupRecord | None, max_running: int | None, max_gpu_hours: float | None
) -> None:
    """Do the same for a submission to a group, which can give that new limits."""
    if group and max_running not in (None, caller.queue.store.groups.max_running(group.id)):
        check_group_setting(caller, [group.id], "max_running")
    if group and max_gpu_hours not in (None, group.submitted_gpu_hours):
        check_group_setting(caller, [group.id], "max_gpu_hours")


def under_group_limit(caller: Caller, group: GroupRecord, new: list[NewJob]) -> list[NewJob]:
    """Give the new jobs of a pipeline's step the --max-running that an administrator has set on its earlier ones."""
    store = caller.queue.store
    if not store.jobs.any_where(_IS_SET_IN_GROUP, group.id, "max_running"):
        return new
    most = store.groups.max_running(group.id)

    def limited(job: Job) -> Job:
        return replace(job, request=replace(job.request, max_running=most), set_by_admin=("max_running",))

    return [each._replace(job=limited(each.job)) for each in new]


def _changed(before: Job, after: Job, named: Collection[str]) -> Iterable[str]:
    old, new = (vars(job.request) | {"name": job.name} for job in (before, after))
    for name in before.set_by_admin:
        if old[name] != new[name] if name in old else name in named:
            yield name


def _runs_more_often(before: Request, after: Request) -> bool:
    return after.retries > before.retries or after.requeue_at_limit > before.requeue_at_limit


def _refuse(caller: Caller, name: str, what: str) -> None:
    caller.require_admin(f"change the {FLAGS[name]} of {what}, since one has set it")
