"""Says where GPU hours were wasted, and what to do about it."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.common.units import duration_text, ranges_text
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.status import Waste
from gpuco.protocol.rows import troubles_of

SMALLEST_H = 1 / 3600
WHERE = {"stalled": "stalled", "not_finite": "training on NaN", "failed": "in jobs that failed"}
REMEDIES = {
    "stalled": ("stalled", "Next time, `--stop-if stalled` ends such a job, and `--retries` starts it again."),
    "not_finite": ("went NaN", "Check the learning rate, precision and data. `--stop-if not_finite` ends such a job."),
}


def hours_text(hours: float) -> str:
    return duration_text(hours * 3600) if hours < 1 else f"{hours:,.1f} h"


def waste_text(waste: Waste, gpu_hours: float) -> str | None:
    hours = {"stalled": waste["stalled"], "not_finite": waste["not_finite"], "failed": waste["failed"]}
    if not (codes := [code for code in WHERE if hours[code] >= SMALLEST_H]):
        return None
    parts = ", ".join(f"{hours_text(hours[code])} {WHERE[code]}" for code in codes)
    where = f"of which {parts}" if codes[1:] else f"all of it {WHERE[codes[0]]}"
    share = waste["total"] / gpu_hours
    return (
        f"GPU time wasted: {hours_text(waste['total'])} ({f'{share:.0%}' if share >= 0.01 else 'under 1%'}), {where}."
    )


def advice_on(jobs: Sequence[JobView]) -> list[str]:
    advice = []
    for code, (what, remedy) in REMEDIES.items():
        its = [job for job in jobs if job["wasted_gpu_hours"].get(code) or _has_warning(job, code)]
        running = [job for job in its if job["ended_at"] is None and _has_warning(job, code)]
        sentences = [
            f"`gpuco cancel` frees what {_jobs(running).lower()} still {'hold' if running[1:] else 'holds'}."
        ] * bool(running)
        sentences += [remedy] * any(code not in (job["request"]["stop_if"] or ()) for job in its)
        advice += [" ".join([f"{_jobs(its)} {what}.", *sentences])] if its else []
    if starved := [job for job in jobs if _has_warning(job, "starved")]:
        cards = "their cards" if starved[1:] else "its card"
        advice.append(f"{_jobs(starved)} mostly left {cards} waiting. The warning says for what.")
    return advice


def advice_by_card(jobs: Sequence[JobView]) -> dict[int, list[str]]:
    """Name the waste on each card. That of a job whose attempts had different cards cannot be placed."""
    on_card: dict[int, list[JobView]] = {}
    for job in jobs:
        if sum(job["wasted_gpu_hours"].values()) and len({tuple(each["gpus"]) for each in job["attempts"]}) == 1:
            for index in job["attempts"][0]["gpus"]:
                on_card.setdefault(index, []).append(job)
    advice = {}
    for index, its in on_card.items():
        hours = sum(sum(job["wasted_gpu_hours"].values()) / len(job["attempts"][0]["gpus"]) for job in its)
        causes = " or ".join(WHERE[code] for code in WHERE if any(job["wasted_gpu_hours"].get(code) for job in its))
        advice[index] = [f"{_jobs(its)} wasted {hours_text(hours)} of this card, {causes}. No cooling wins that back."]
    return advice


def _has_warning(job: JobView, code: str) -> bool:
    return any(each["code"] == code for each in troubles_of(job))


def _jobs(jobs: Sequence[JobView]) -> str:
    return f"{'Jobs' if jobs[1:] else 'Job'} {ranges_text(job['id'] for job in jobs)}"
