"""Applies a submission's --max-gpu-hours, and refuses jobs that could not start under their group's budget.

Once a group's jobs have been charged its `--max-gpu-hours`, its waiting jobs are held and new ones are refused. `wait`
then exits with 1, and `--notify` tells you.

- Every attempt counts, also one that still runs, was removed, or ran before the budget was set.
- Running jobs finish, and so does a job that a cluster has already handed to a node. Jobs with `--gpus 0` are never
  held.
- A higher budget releases the held jobs, except those that you have held yourself.
- A `submit` that repeats the earlier budget does not undo your `edit`.
- The budget goes when `clean` removes the group's last job. A new group of that name counts from zero.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.common.errors import InputError
from gpuco.common.units import HOUR_S
from gpuco.model.job import Job
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.records import GroupRecord


def check(caller: Caller, group: GroupRecord | None, given_hours: float | None, jobs: Sequence[Job]) -> None:
    hours = _new_hours(group, given_hours) or (group and group.max_gpu_hours)
    if not (hours and any(job.request.gpus for job in jobs)):
        return
    left_h = hours - (caller.queue.lifecycle.used_gpu_s(group) / HOUR_S if group else 0.0)
    if group and left_h <= 0:
        raise InputError(f"Nothing was queued: {because('budget_spent', group=group.label, hours=hours).text}.")
    caller.tell(f"{group.label if group else 'the group'} has {left_h:.3g} of its {hours:g} GPU hours left.")


def store(caller: Caller, group: GroupRecord, given_hours: float | None, now: float) -> None:
    if hours := _new_hours(group, given_hours):
        caller.queue.store.groups.note_submitted_budget(group.id, hours)
        caller.queue.lifecycle.set_budget(group.id, hours, now)


def _new_hours(group: GroupRecord | None, given_hours: float | None) -> float | None:
    """A script that gives the same budget with each job must not undo what a person has since set with `edit`."""
    return None if group and given_hours == group.submitted_gpu_hours else given_hours
