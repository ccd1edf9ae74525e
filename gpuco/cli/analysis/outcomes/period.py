"""What ran in a period. Every list is bounded, so that thousands of jobs make no longer a report than a hundred."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from gpuco.cli.analysis.outcomes import reading, sweeps, waste
from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.units import counted, ranges_text, tally_text
from gpuco.display import figures, ranking
from gpuco.display.outcome import in_words, outcome_of, outcome_text
from gpuco.protocol import requests
from gpuco.protocol.job_hours import in_period
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.status import Failure
from gpuco.protocol.rows import name_with_parameters, troubles_of
from gpuco.recordings.report.outcomes import Outcomes, Section
from gpuco.recordings.report.outcomes_json import JobWarning

MOST_RUNNING, MOST_ERRORS_READ = 1000, 500
MOST_ROWS, MOST_JOBS_PLOTTED, METRICS_OF_A_JOB = 15, 6, 2
LONGEST_NAME, LONGEST_CAUSE = 60, 300


def outcomes_of_period(home: Home, last_s: float, now: float, user: str) -> Outcomes | None:
    """Return None if no job ran. An attempt that runs, or that ended in the period, counts as a whole."""
    running = [job for job in call(home, requests.QUEUE, most=MOST_RUNNING) if job["state"] in ("running", "paused")]
    found = (in_period(job, now - last_s) for job in (*running, *call(home, requests.HISTORY, last_s=last_s)))
    by_id = {job["id"]: job for job in found if job["attempts"]}
    if not (jobs := list(by_id.values())):
        return None
    _add_errors(home, [job for job in jobs if job["state"] == "failed"][-MOST_ERRORS_READ:])
    status = reading.status_of(jobs)
    counts = Counter(status["ended"]) + Counter(running=len(status["running"]))
    groups = sweeps.sweeps_among(jobs)
    swept = {job["id"] for members in groups for job in members}
    sweep_sections, sweeps_json = sweeps.sections_of(home, groups, user)
    warnings, warnings_json = _warnings(home, jobs)
    sections = [
        warnings,
        _failures(status["failures"]),
        *sweep_sections,
        _other_jobs(home, [job for job in jobs if job["id"] not in swept], "Other jobs" if groups else "Jobs"),
    ]
    advice, hours = waste.advice_on(jobs), status["gpu_hours"]
    return Outcomes(
        f"{counted(len(jobs), 'job')} ran, for {waste.hours_text(hours)} of GPU time: {tally_text(counts)}.",
        waste.waste_text(status["wasted_gpu_hours"], hours),
        advice,
        [each for each in sections if each.rows or each.text],
        {
            "jobs": dict(counts),
            "gpu_hours": hours,
            "wasted_gpu_hours": status["wasted_gpu_hours"],
            "warnings": warnings_json,
            "failures": status["failures"],
            "sweeps": sweeps_json,
            "advice": advice,
        },
        waste.advice_by_card(jobs),
    )


def _add_errors(home: Home, failed: Sequence[JobView]) -> None:
    by_id = {job["id"]: job for job in failed}
    with contextlib.suppress(GpucoError):
        for each in call(home, requests.ERRORS, jobs=list(by_id)) if by_id else ():
            by_id[each["id"]]["error"] = each["error"]


def _warnings(home: Home, jobs: Sequence[JobView]) -> tuple[Section, list[JobWarning]]:
    """List the jobs that still run first, and then those that wasted most."""
    troubled = [job for job in jobs if job["wasted_gpu_hours"] or troubles_of(job)]
    troubled.sort(key=lambda job: (job["ended_at"] is not None, -sum(job["wasted_gpu_hours"].values())))
    shown = [(job, reading.troubles_with_evidence(home, job)) for job in troubled[:MOST_ROWS]]
    rows = [
        (
            str(job["id"]),
            _name(job),
            in_words(outcome_of(job)),
            waste.hours_text(hours) if (hours := sum(job["wasted_gpu_hours"].values())) else None,
            "; ".join(each["text"].rstrip(".") for each in troubles) or job["reason"],
        )
        for job, troubles in shown
    ]
    more = [job["id"] for job in troubled[MOST_ROWS:]]
    section = Section(
        "Warnings",
        headers=("job", "name", "state", "wasted", "evidence"),
        rows=rows,
        long_columns=("name", "evidence"),
        left_out=f"{len(more):,} more: {ranges_text(more)}." if more else None,
    )
    every = (*shown, *((job, troubles_of(job)) for job in troubled[MOST_ROWS:]))
    return section, [{"id": job["id"], **each} for job, troubles in every for each in troubles]


def _failures(failures: Sequence[Failure]) -> Section:
    more = sum(each["count"] for each in failures[MOST_ROWS:])
    return Section(
        "Failures",
        headers=("count", "jobs", "name", "cause"),
        rows=[
            (
                f"{each['count']:,}",
                ranges_text(each["ids"], 3),
                each["name"][:LONGEST_NAME],
                each["cause"][:LONGEST_CAUSE],
            )
            for each in failures[:MOST_ROWS]
        ],
        long_columns=("cause",),
        left_out=f"{more:,} more failed for other causes. `gpuco history --state failed` lists them." if more else None,
    )


def _other_jobs(home: Home, jobs: Sequence[JobView], title: str) -> Section:
    longest = sorted(jobs, key=lambda job: (-job["gpu_hours"], -(job["total_run_s"] or 0.0)))[:MOST_ROWS]
    metrics = {job["id"]: ranking.main_metrics([job], most=METRICS_OF_A_JOB) for job in longest}
    plots = []
    for job in [job for job in longest if job["metrics"]][:MOST_JOBS_PLOTTED]:
        names = metrics[job["id"]]
        name = next((name for name in names if job["metrics"][name] is None), names[0])  # NaN is the news
        (curves,) = reading.curves_of(home, [job["id"]], [name])
        plots += reading.plots_of(f"{name} of job {job['id']}, {job['name']}", name, [curves.get(name, [])])
    has_users = len({job["user"] for job in jobs}) > 1
    rows = [
        (
            str(job["id"]),
            _name(job),
            *[job["user"]] * has_users,
            outcome_text(job),
            figures.duration(job["total_run_s"]),
            figures.quantity(job["utilization_pct"], "%"),
            figures.metrics({name: job["metrics"][name] for name in metrics[job["id"]]}) or None,
        )
        for job in sorted(longest, key=lambda job: job["submitted_at"])
    ]
    left_out = f"These are the {len(longest)} longest of {len(jobs):,}. `gpuco history` lists the others."
    return Section(
        title,
        headers=("job", "name", *["user"] * has_users, "state", "ran", "card busy", "metrics"),
        rows=rows,
        long_columns=("name", "metrics"),
        plots=plots,
        left_out=left_out if len(jobs) > len(longest) else None,
    )


def _name(job: JobView) -> str:
    return name if len(name := name_with_parameters(job)) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
