"""What the end of an attempt means for the job, and what it teaches about its kind."""

from __future__ import annotations

from gpuco.model.job import JobState, Outcome, Request
from gpuco.model.profile import Run
from gpuco.model.reason import Reason, because
from gpuco.schedule.node import Attempt, Node


def judge(outcome: Outcome, request: Request, stopping: bool) -> tuple[JobState, Reason]:
    """A job that had ended by itself before a cancel reached it keeps its own result."""
    match outcome.cause:
        case "exited" if outcome.exit_code == 0:
            return "done", because("finished")
        case "exited" if outcome.signal:
            return "failed", because("signalled", signal=outcome.signal)
        case "exited":
            return "failed", because("exit_code", code=outcome.exit_code)
        case "time_limit" if request.purpose == "trial":
            return "done", because("trial_over", limit_s=request.time_limit_s or 0.0)
        case "time_limit":
            return "failed", because("time_limit", limit_s=request.time_limit_s or 0.0)
        case cause if stopping or cause == "cancelled":
            return "cancelled", because("cancelled")
        case "never_launched":
            return "queued", because("never_launched")
        case "cannot_start":
            return "failed", because("cannot_start", detail=outcome.detail)
        case cause:
            return "failed", because(cause)


def lesson(node: Node, attempt: Attempt, outcome: Outcome, completed: bool) -> Run | None:
    """A run cut short, or seen only in part, says nothing of the peak memory: jobs take more late."""
    job, meter = attempt.job, attempt.meter
    usage = meter.usage(ended=completed)
    if job.request.purpose == "experiment" or (not completed and usage.verdict.job_class == "unknown"):
        return None
    card = next(iter(node.cards_of(attempt)), None)
    return Run(
        job_class=usage.verdict.job_class,
        confidence=usage.verdict.confidence,
        source=usage.verdict.source,
        power_w=None if usage.power_w is None else round(usage.power_w, 1),
        power_limit_w=card.sample.power_limit_w if card and card.sample else None,
        peak_mib=usage.peak_mib if completed and not meter.interrupted else None,
        run_s=round(max(0.0, outcome.ended_at - attempt.started_at), 2) if completed else None,
        gpus=job.request.gpus,
        gpu_name=card.info.name if card else "",
        ended_at=round(outcome.ended_at, 2),
        fingerprint=job.fingerprint,
        arguments=job.arguments,
    )
