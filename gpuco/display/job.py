"""Lists the facts about one job that `show` prints."""

from __future__ import annotations

import shlex

from gpuco.common.units import counted
from gpuco.display import figures
from gpuco.protocol.rows import shown_state
from gpuco.protocol.troubles import TROUBLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.protocol.replies.jobs import JobView, PartView, RequestView
    from gpuco.protocol.replies.profiles import Pair, ProfileView

Facts = list[tuple[str, object]]

# Reasons whose words begin with the job's state.
NAME_THE_STATE = (
    "held",
    "recovered",
    "recovered_hold",
    "tripped",
    "out_of_budget",
    "code_not_served",
    "paused_for",
    "paused_by_heat",
    "suspended_for",
    "suspended",
    "suspended_too_long",
    "suspended_until_resume",
    "resuming",
    "cancelled",
    "replaced",
    "superseded",
    "retried",
    "unstranded",
    "moved_from",
    "stopped_early",
)
# Those of a running job that is being ended.
BEING_ENDED = (
    "stopping",
    "checkpointing",
    "idle_ended",
    "reservation_ended",
    "stalled_ended",
    "not_finite_ended",
    "stopped_early",
)
LIKELY_CAUSES = {
    "gpu_memory": "out of GPU memory. Try a smaller batch, --exclusive, or --vram to get a larger card",
    "oom_killer": "out of RAM: the kernel's OOM killer ended it. Use less, or declare it with --mem",
    "ram": "out of RAM, and not of GPU memory. Use less, or declare it with --mem",
    "signal": "the signal {signal}, which gpuco did not send",
    "time_limit": "its time limit. `gpuco edit {id} --time DURATION` and `gpuco retry {id}` give it longer",
}


def job_facts(job: JobView) -> Facts:
    """Return names and values. A value that is not known is None."""
    progress = job["progress"]
    return [
        ("state", _state(job)),
        ("ports" if job["ports"][1:] else "port", figures.listed(job["ports"])),
        ("ready", _readiness(job)),
        ("likely cause", LIKELY_CAUSES.get(job["likely_cause"] or "", "").format_map(job) or None),
        ("error", job["error"]),
        ("exit code", job["exit_code"]),
        ("command", shlex.join(job["command"]) or None),
        ("group", job["group"]),
        ("parameters", " ".join(f"{name}={value}" for name, value in job["parameters"].items()) or None),
        ("after", figures.listed(_after(job))),
        ("directory", job["directory"]),
        *_code(job),
        *(("warning", warning["text"]) for warning in job["warnings"]),
        ("asked for", _request(job)),
        *([(f"{part['role']} {part['rank']}", _part(part)) for part in job.get("parts", ())] or _place(job)),
        (
            "submitted",
            f"{figures.moment(job['submitted_at'])} by {job['user']}"
            + (f" on {job['node']}" if isinstance(job["id"], int) else ""),
        ),
        ("not before", figures.moment(job["not_before"])),
        ("started", figures.moment(job["started_at"])),
        ("ended", figures.moment(job["ended_at"])),
        ("run time", _run_time(job)),
        ("progress", progress and f"{progress['done']:g} of {round(progress['total'] or 0) or 'an unknown number'}"),
        ("metrics", figures.metrics(job["metrics"]) or None),
        ("work left", job["work_left"] and f"{figures.estimate(job['work_left'])}, at full speed"),
        ("expected start", _expected_start(job)),
        ("expected end", figures.moment(job["expected_end_at"])),
        ("attempts", len(job["attempts"]) if len(job["attempts"]) > 1 else None),
        *usage_facts(job),
        ("log", job["log"]),
        ("output", job["output"]),
    ]


def _state(job: JobView) -> str:
    if job["reason_code"] in TROUBLES and job["warnings"]:  # its warning follows
        return job["state"]
    return job["reason"] if job["reason_code"] in NAME_THE_STATE else f"{shown_state(job)}: {job['reason']}"


def _run_time(job: JobView) -> str | None:
    total = figures.duration(job["total_run_s"])
    if job["run_s"] is None or len(job["attempts"]) < 2:
        return total
    return f"{total}, of which {figures.duration(job['run_s'])} in its last attempt"


def _readiness(job: JobView) -> str | None:
    if job["is_ready"] is None or job["state"] not in ("running", "paused"):
        return None
    return "yes" if job["is_ready"] else f"no: {job['why_not_ready']}" if job["why_not_ready"] else "no"


def _after(job: JobView) -> list[str]:
    events = (("fails", job["after_failure"]), ("starts", job["after_start"]), ("is ready", job["after_ready"]))
    worded = {name: f"{name} {event}" for event, names in events for name in names}
    return [worded.get(name, name) for name in job["after"]]


def _code(job: JobView) -> Facts:
    code, uncommitted, commit = job["code"], ", ".join(job["uncommitted_files"]) or None, job["git_commit"]
    changed = ", ".join(job["changed_files"]) or None
    if code is None:
        return [
            ("code", "live: the files as they are when it runs" if job["command"] and not job["removed"] else None),
            ("git commit", commit),
            ("submitted at", job["submitted_commit"] if job["submitted_commit"] != commit else None),
            ("uncommitted", uncommitted),
            ("changes saved in", job["diff"]),
            ("changed", changed),
        ]
    commit = commit or job["submitted_commit"]
    is_unknown = commit and not uncommitted and (job["diff"] or not job["git_commit"])
    when = f"as it was {'sent with --host ' * code['is_sent']}at {figures.moment(code['taken_at'])}"
    return [
        ("code", f"{code['version']}, {when}" if code["packs"] else None),
        ("not all kept" if code["packs"] else "code not kept", code["problem"]),
        ("git commit", commit),
        ("uncommitted", f"see `gpuco show {job['id']} --diff`" if is_unknown else uncommitted),
        ("changes saved in", uncommitted and job["diff"]),
        ("read in another version", changed),
    ]


def usage_facts(job: JobView) -> Facts:
    wasted_h = sum(job["wasted_gpu_hours"].values())
    confidence = f", confidence {job['class_confidence']:.2f}" if job["class"] != "unknown" else ""
    return [
        ("shared its card", figures.duration(job["shared_s"])),
        ("slowed by sharing", _slowdown(job)),
        ("suspended", figures.duration(job["suspended_s"])),
        ("lost to the ceiling", figures.duration(job["lost_to_ceiling_s"])),
        ("class", f"{job['class']}{confidence}: {job['class_evidence']}"),
        ("peak memory", figures.memory(job["peak_memory_mib"])),
        *efficiency_facts(job),
        ("wasted", f"{figures.duration(wasted_h * 3600)} of GPU time" if wasted_h else None),
        ("power", figures.quantity(job["power_w"], " W at work, unthrottled")),
        ("energy", figures.quantity(job["energy_wh"], " Wh", 1)),
        ("power limit", figures.power_saving(job)),
        ("throttled", figures.duration(job["throttled_s"])),
        ("lost to heat", job.get("slowed_by_heat")),
    ]


def _slowdown(job: JobView) -> str | None:
    if not (slowed_pct := job["slowed_by_sharing_pct"]):
        return None
    return f"it lost about {figures.duration(job['lost_to_sharing_s'])}, or {slowed_pct:.0f}% of its time"


def efficiency_facts(job: Mapping[str, Any]) -> Facts:
    """Take a job's JSON, or the result of `profile`, which has the same keys."""
    return [
        ("utilisation", figures.quantity(job["utilization_pct"], "%")),
        ("CPUs", figures.quantity(job["cpus_used"], " busy, on average", 1)),
        ("peak RAM", figures.memory(job["peak_ram_mib"])),
        ("its card", job["card_use"] and f"{job['card_use']}."),
    ]


def pair_speeds(kind: ProfileView) -> list[tuple[Pair, str]]:
    """Return each pair that the kind has run in, with its summed speed in words."""
    return [
        (pair, f"{pair['summed_speed']:.2f}{mark}" if pair["summed_speed"] else "ran out of memory")
        for pairs, mark in ((kind["pairs"], ""), (kind["mps_pairs"], " under MPS"))
        for pair in pairs
    ]


def usual_time(profile: ProfileView) -> str | None:
    if not (profile["run_s"] and profile["run_range_s"]):
        return None
    return "{} ({} to {})".format(*map(figures.roughly, (profile["run_s"], *profile["run_range_s"])))


def _place(job: JobView) -> Facts:
    return [("node", job["node"] if isinstance(job["id"], str) else None), ("GPUs", figures.listed(job["gpus"]))]


def _part(part: PartView) -> str:
    facts = (
        f"{part['node']}:{part['remote_id']}" if part["remote_id"] else part["node"],
        part["gpus"] and f"{'GPUs' if part['gpus'][1:] else 'GPU'} {figures.listed(part['gpus'])}",
        part["state"],
        part["exit_code"] and f"exit code {part['exit_code']}",
    )
    return ", ".join(str(fact) for fact in facts if fact)


def _expected_start(job: JobView) -> str | None:
    times = job["expected_start_at"], job["expected_start_low_at"], job["expected_start_high_at"]
    expected, low, high = (figures.moment(at, "%Y-%m-%d %H:%M") for at in times)
    return f"{expected} (likely {low} to {high})" if low != high else expected


def _request(job: JobView) -> str:
    request = job["request"]
    parts = (
        _cards(request) + (f" on each of {nodes} nodes" if (nodes := request["nodes"]) > 1 else ""),
        (servers := request["servers"]) and counted(servers, "parameter server"),
        request["nodelist"] and f"nodes from {', '.join(request['nodelist'] or ())}",
        request["exclude"] and f"not on {', '.join(request['exclude'] or ())}",
        request["vram_mib"] and figures.memory(request["vram_mib"]),
        request["cpus"] and f"{request['cpus']:g} CPUs",
        request["ram_mib"] and f"{figures.memory(request['ram_mib'])} of RAM",
        request["preemptible"] and "preemptible",
        request["checkpoint_signal"] and f"saves at {request['checkpoint_signal']}",
        request["suspendable"] and "suspendable",
        request["service"] and "a service",
        request["requeue_at_limit"] and "queued again at its limit",
        (project := request["project"]) and f"for the project {project}",
        request["stop_if"] and f"to fail if {' or '.join(request['stop_if'])}",
        request["stop_early"] and f"to stop early by {request['stop_early']}",
        request["exclusive"] and "exclusive",
        request["time_limit_s"] and f"at most {figures.duration(request['time_limit_s'])}",
        request["retries"] and f"up to {request['retries']} more {'try' if request['retries'] == 1 else 'tries'}",
        request["max_running"] and f"{request['max_running']} of its group at a time",
        request["attached"] and "a terminal",
        job["priority"] and f"priority {job['priority']}",
    )
    return ", ".join(str(part) for part in parts if part)


def _cards(request: RequestView) -> str:
    named = f"{'GPUs' if len(request['on']) > 1 else 'GPU'} {figures.listed(request['on'])}"
    if len(request["on"]) == request["gpus"] > 0:
        return f"{request['fraction']:g} of {named}" if request["fraction"] else named
    amount = f"{request['fraction']:g} of a GPU" if request["fraction"] else counted(request["gpus"], "GPU")
    return f"{amount} among {named}" if request["on"] else amount
