"""What one job did."""

from __future__ import annotations

from gpuco.cli.analysis.outcomes import reading, waste
from gpuco.client.logs import reference_to
from gpuco.common.paths import Home
from gpuco.display import figures, ranking
from gpuco.display.job import NAME_THE_STATE, job_facts
from gpuco.display.outcome import outcome_text
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.rows import name_with_parameters
from gpuco.protocol.troubles import TROUBLES
from gpuco.recordings.report.outcomes import Outcomes, Section
from gpuco.recordings.report.outcomes_json import JobOutcomes

MOST_PLOTS = 9
CAUSES = ("likely cause", "error")  # among the facts of `show`


def outcomes_of_job(home: Home, job: JobView) -> Outcomes:
    hours = reading.status_of([job])["wasted_gpu_hours"]
    warnings = reading.troubles_with_evidence(home, job) + [w for w in job["warnings"] if w["code"] not in TROUBLES]
    causes = [f"{name.capitalize()}: {text}" for name, text in job_facts(job) if name in CAUSES and text]
    sections = [
        Section("Why it failed", causes, log_lines=job["last_lines"] or ()),
        Section("Warnings", [f"{each['text'][:1].upper()}{each['text'][1:].rstrip('.')}." for each in warnings]),
        Section("Its Python stacks, when it stalled", log_lines=(job["stacks"] or "").splitlines()),
        _metrics(home, job),
        Section("How it used its card", [f"{job['card_use']}."] if job["card_use"] else ()),
    ]
    advice = waste.advice_on([job])
    facts: JobOutcomes = {
        "id": job["id"],
        "state": job["state"],
        "reason": job["reason"],
        "reason_code": job["reason_code"],
        "error": job["error"],
        "metrics": job["metrics"],
        "warnings": warnings,
        "stacks": job["stacks"],
        "gpu_hours": job["gpu_hours"],
        "wasted_gpu_hours": hours,
        "advice": advice,
    }
    return Outcomes(
        _headline(job),
        waste.waste_text(hours, job["gpu_hours"]),
        advice,
        [each for each in sections if each.text or each.rows or each.log_lines],
        facts,
        waste.advice_by_card([job]),
    )


def _headline(job: JobView) -> str:
    outcome = outcome_text(job)
    if job["state"] in ("failed", "cancelled"):
        outcome = job["reason"] if job["reason_code"] in NAME_THE_STATE else f"{job['state']}: {job['reason']}"
    took = (
        f" It {'ran' if job['ended_at'] else 'has run'} for {figures.duration(job['total_run_s'])}."
        if job["total_run_s"]
        else ""
    )
    return f"Job {job['id']} ({name_with_parameters(job)}): {outcome.rstrip('.')}.{took}"


def _metrics(home: Home, job: JobView) -> Section:
    names = ranking.main_metrics([job], most=len(job["metrics"]))
    (curves,) = reading.curves_of(home, [reference_to(job)], names)
    nan_first = sorted(names, key=lambda name: job["metrics"][name] is not None)
    plots = [plot for name in nan_first for plot in reading.plots_of(name, name, [curves.get(name, [])])]
    return Section(
        "Metrics",
        headers=("metric", "last", "first", "lowest", "highest"),
        rows=[
            (name, figures.metric(job["metrics"][name]), *figures.of_curve(curves.get(name, []))[:3]) for name in names
        ],
        plots=plots[:MOST_PLOTS],
        left_out=f"`gpuco results --history {job['id']}` has the other curves." if plots[MOST_PLOTS:] else None,
    )
