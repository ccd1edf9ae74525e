"""Reads from the agent what the outcomes of a job and of a period both need."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from gpuco.client.connection import call
from gpuco.client.logs import reference_to
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.display import curve_layout
from gpuco.display.status_summary import summarise
from gpuco.model.curve import Point
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import CodedText, JobView
from gpuco.protocol.replies.runs import PackedRun, RunView
from gpuco.protocol.replies.status import Status
from gpuco.protocol.rows import cut_down, troubles_of, unpacked
from gpuco.recordings.report.outcomes import Plot


def _packed(job: JobView) -> PackedRun:
    """A job's view does not tell its batch, but the jobs of one were submitted at the same moment."""
    return {**cut_down(job, round(job["submitted_at"] * 1e6), is_waiting=False), "error": job["error"]}


def as_run(job: JobView) -> RunView:
    return unpacked(_packed(job))


def status_of(jobs: Sequence[JobView]) -> Status:
    """Count the jobs' outcomes, failures and waste as `gpuco status` does, so that the two agree."""
    runs: list[PackedRun] = [{**_packed(job), "metrics": "{}"} for job in jobs]
    return summarise([{"period": {"now": 0.0, "since_at": 0.0, "start": "asked"}, "runs": runs}])


def curves_of(home: Home, references: Sequence[object], names: Sequence[str]) -> list[dict[str, list[Point]]]:
    """Return each job's curves, or none at all if one of the jobs has just been removed."""
    with contextlib.suppress(GpucoError):
        if references and names:
            replies = call(home, requests.CURVES, jobs=list(map(str, references)), names=list(names))
            return [each["curves"] for each in replies]
    return [{} for _ in references]


def plots_of(
    title: str, metric: str, curves: Sequence[Sequence[Point]], runs: Sequence[RunView] = (), leaders: int = 1
) -> list[Plot]:
    """Return one plot, or none if there is no line to draw."""
    if not any(curve[1:] for curve in curves):
        return []
    lines, by_step = curve_layout.lines_of(curves)
    return [Plot(title, lines, by_step, *curve_layout.scale_for(metric, lines, runs), leaders)]


def troubles_with_evidence(home: Home, job: JobView) -> list[CodedText]:
    """Return the job's warnings of waste, and also those that were withdrawn after they had cost it time."""
    troubles = troubles_of(job)
    if missing := job["wasted_gpu_hours"].keys() - {each["code"] for each in troubles}:
        with contextlib.suppress(GpucoError):
            decisions = call(home, requests.WHY, job=reference_to(job))["decisions"]
            past = {each["code"]: each["text"] for each in decisions if each["code"] in missing}
            troubles += ({"code": code, "text": f"earlier, {text}"} for code, text in past.items())
    return troubles
