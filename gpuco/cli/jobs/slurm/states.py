"""Slurm's names for the state of a job, for why it waits and for how it ended."""

from __future__ import annotations

import re
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import JobView

# In Slurm's order. Scripts also ask for those that no job of gpuco's has.
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SPECIAL_EXIT": "SE",
    "STOPPED": "ST",
    "REQUEUE_HOLD": "RH",
    "SIGNALING": "SI",
}
OPEN = {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"}
FAILURES = {
    **dict.fromkeys(("time_limit", "too_many_slices"), "TIMEOUT"),
    **dict.fromkeys(("over_mem", "oom_killed", "host_memory"), "OUT_OF_MEMORY"),
    **dict.fromkeys(("reboot", "unsupervised", "gone_from"), "NODE_FAIL"),
}
REASONS = {
    **dict.fromkeys(("needs", "needs_held_sweep", "needs_spent_group", "needs_held_job"), "Dependency"),
    **dict.fromkeys(("its_turn", "next_in_turn", "reserved", "host_reserved"), "Priority"),
    **dict.fromkeys(("set_aside", "set_aside_soon"), "Reservation"),
    "not_yet": "BeginTime",
    "stranded": "DependencyNeverSatisfied",
    "group_full": "JobArrayTaskLimit",
    "held_by_admin": "JobHeldAdmin",
    "node_drained": "ReqNodeNotAvail",
    "user_jobs_full": "AssocMaxJobsLimit",
    "user_gpus_full": "AssocGrpGRES",
    "lab_limit_full": "AssociationResourceLimit",
    "user_barred": "AssociationJobLimit",
    "out_of_hours": "AssocGrpGRESMinutes",
    "time_limit": "TimeLimit",
    "exit_code": "NonZeroExitCode",
}


def state_of(job: JobView) -> str:
    """Return Slurm's name for the job's state.

    - `PENDING`: it is queued or held.
    - `RUNNING`: it runs, or gpuco has paused or suspended it. submitit would take `SUSPENDED` for an end.
    - `COMPLETING`: it is being cancelled. `sacct` already says `CANCELLED`.
    - `COMPLETED`: it is done.
    - `CANCELLED`: it was cancelled or stopped early, or has a dependency that can never be met.
    - `FAILED`: it has failed, for a reason that has no state of its own.
    """
    match job["state"]:
        case "queued" | "held":
            return "PENDING"
        case "running" | "paused":
            return "COMPLETING" if job["reason_code"] == "stopping" else "RUNNING"
        case "done":
            return "COMPLETED"
        case "cancelled":
            return "CANCELLED"
    return FAILURES.get(job["reason_code"], "FAILED")


def reason_of(job: JobView) -> str:
    """Return Slurm's reason for the job's state.

    A reason is Slurm's nearest word, and `gpuco why` has the whole of it. Maintenance is `ReqNodeNotAvail`, a user's
    limit on RAM or CPUs is `AssocGrpMemLimit` or `AssocGrpCpuLimit`, and a barred user is `AssociationJobLimit`.
    """
    code, text = job["reason_code"], job["reason"]
    # A job's view has only the text of a reason's facts, and of the reason of the card that keeps it waiting.
    if code == "over_user_limit" and "--gpus" in text:
        return REASONS["user_gpus_full"]
    if code in ("user_host_full", "user_host_short", "over_user_limit"):
        return "AssocGrpMemLimit" if " of RAM" in text else "AssocGrpCpuLimit"
    if code == "card_blocked" and (reserved := re.match(r"GPU \S+: reserved for (?!job |this job)(\w+)", text)):
        return "ReqNodeNotAvail" if reserved[1] == "maintenance" else "Reservation"
    return REASONS.get(job["reason_code"]) or {"held": "JobHeldUser", "queued": "Resources"}.get(job["state"], "None")


def exit_of(job: JobView) -> tuple[int, int]:
    """Return the exit code and the signal's number. A job that has failed never has two zeros."""
    if job["signal"]:
        return 0, int(getattr(signal, job["signal"], signal.SIGKILL))
    return job["exit_code"] or int(job["state"] == "failed"), 0


def parse(names: list[str]) -> set[str]:
    """Return the states that full names, codes or `all` mean."""
    known = {spelling: {state} for state, code in CODES.items() for spelling in (state, code)} | {"ALL": set(CODES)}
    for name in (name for name in names if name.upper() not in known):
        raise ValueError(f"Invalid job state specified: {name[:100]}. Give one such as PENDING, RUNNING or FAILED")
    return {state for name in names for state in known[name.upper()]}
