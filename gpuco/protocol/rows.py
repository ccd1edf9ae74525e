"""Shortens a job's view to a row of the queue, or to a run. The agent and its clients both do that."""

from __future__ import annotations

import json

from gpuco.protocol.troubles import RULE_WARNINGS, TROUBLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from gpuco.protocol.replies.cards import CardIndex
    from gpuco.protocol.replies.jobs import CodedText, Explanation, JobView
    from gpuco.protocol.replies.live import Row
    from gpuco.protocol.replies.runs import PackedRun, RunView

WHILE_SUSPENDED = ("suspended", "suspended_for", "suspended_too_long", "suspended_until_resume", "restoring")
LONGEST_NAME = 200
TROUBLE_NAMES = {"stalled": "stalled", "not_finite": "NaN", "starved": "starved"}


def unpacked(run: PackedRun) -> RunView:
    return {**run, "metrics": json.loads(run["metrics"])}


def cut_down(job: JobView, batch_id: int, is_waiting: bool) -> PackedRun:
    run: PackedRun = {
        "id": job["id"],
        "batch": batch_id,
        "name": job["name"],
        "group": job["group"],
        "state": job["state"],
        "reason": None if is_waiting else job["reason"],
        "reason_code": None if is_waiting else job["reason_code"],
        "ended_at": job["ended_at"],
        "command": job["command"],
        "parameters": job["parameters"],
        "directory": job["directory"],
        "metrics": json.dumps(job["metrics"]),
        "warnings": job["warnings"],
        "stop_early": job["request"]["stop_early"],
        "code": code_label(job["snapshot"], job["git_commit"] or job["submitted_commit"]) if job["command"] else None,
        "changed_files": job["changed_files"],
        "gpu_hours": job["gpu_hours"],
        "wasted_gpu_hours": job["wasted_gpu_hours"],
    }
    if slowed_pct := job["slowed_by_sharing_pct"]:
        run["slowed_by_sharing_pct"] = slowed_pct
    if by_heat := job.get("slowed_by_heat"):
        run["slowed_by_heat"] = by_heat
    if job.get("remote_id"):
        run["node"], run["remote_id"] = job["node"], job["remote_id"]
    if job["ended_at"] is None and not is_waiting:
        progress = job["progress"]
        run["progress"] = min(1.0, progress["done"] / progress["total"]) if progress and progress["total"] else None
        run["expected_end_at"] = job["expected_end_at"]
    return run


def code_label(version: str | None, commit: str | None) -> str:
    return version or (f"live {commit[:8]}" if commit else "live")


def name_with_parameters(job: JobView) -> str:
    return " ".join((job["name"], *(f"{name}={value}" for name, value in job["parameters"].items())))


def differing_parameters(jobs: Iterable[JobView]) -> list[str]:
    """Return the names of the parameters that tell these jobs apart."""
    parameters = [job["parameters"] for job in jobs]
    names = dict.fromkeys(name for its in parameters for name in its)
    return [name for name in names if len({its.get(name) for its in parameters}) > 1]


def short_names(jobs: Sequence[JobView]) -> list[str]:
    """Name each job by what tells it from the other listed jobs of its group, which comes first."""
    by_group: dict[str | None, list[JobView]] = {}
    for job in jobs:
        by_group.setdefault(job["group"], []).append(job)
    differing = {group: differing_parameters(its) for group, its in by_group.items() if group}
    same_name = {group for group, its in by_group.items() if len({job["name"] for job in its}) == 1}

    def short_name(job: JobView) -> str:
        if not (names := [name for name in differing.get(job["group"] or "", ()) if name in job["parameters"]]):
            return name_with_parameters(job)
        values = " ".join(f"{name}={job['parameters'][name]}" for name in names)
        return f"{values} {job['name']}" if job["group"] in same_name else f"{job['name']} {values}"

    return list(map(short_name, jobs))


def troubles_of(job: JobView) -> list[CodedText]:
    """Return the job's warnings of waste, the gravest first. Of another user's job, only its reason can show one."""
    warnings: list[CodedText] = job["warnings"] or [{"code": job["reason_code"], "text": job["reason"]}]
    return [each for code in TROUBLES for each in warnings if each["code"] == code]


def needs_attention(job: JobView) -> bool:
    """Whether it has ended, or runs with a warning that it wastes its cards or is about to be ended."""
    if job["state"] not in ("running", "paused"):
        return job["ended_at"] is not None
    return bool(troubles_of(job)) or any(each["code"] in RULE_WARNINGS for each in job["warnings"])


def shown_state(job: JobView | RunView | Row | Explanation) -> str:
    """Return the job's state for a person to read, with `suspended` apart from `paused`."""
    return "suspended" if job["state"] == "paused" and job["reason_code"] in WHILE_SUSPENDED else job["state"]


def has_succeeded(job: JobView) -> bool:
    """A run that --stop-early stopped is no failure."""
    return job["state"] == "done" or job["reason_code"] == "stopped_early"


def job_row(job: JobView, gpus: Sequence[CardIndex], name: str | None = None) -> Row:
    progress = job["progress"]
    return {
        "key": str(job["id"]),
        "id": job["id"],
        "group": job["group"],
        "user": job["user"],
        "name": (name or name_with_parameters(job))[:LONGEST_NAME],
        "state": job["state"],
        "class": job["class"],
        "reason": job["reason"],
        "reason_code": job["reason_code"],
        "troubles": troubles_of(job),
        "metrics": job["metrics"],
        "origin": job["origin"] is not None,
        "gpus": gpus,
        "progress": min(1.0, progress["done"] / progress["total"]) if progress and progress["total"] else None,
        "run_s": job["run_s"],
        "wait_s": job["wait_s"],
        "start_at": job["expected_start_at"],
        "start_low_at": job["expected_start_low_at"],
        "start_high_at": job["expected_start_high_at"],
        "end_at": job["expected_end_at"],
    }
