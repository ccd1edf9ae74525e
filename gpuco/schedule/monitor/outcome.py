"""What the end of an attempt means for the job, and what it teaches."""

from __future__ import annotations

from dataclasses import replace

from gpuco.learn.pace import contention_between
from gpuco.learn.tree import asked_by
from gpuco.model.job import Job, JobState, Outcome
from gpuco.model.profile import Run, Verdict
from gpuco.model.reason import Reason, because
from gpuco.schedule.state.node import Attempt, Node, demand_of

EARLY_S = 600.0  # little is lost by starting such a job again
LEAST_COMPANY_S = 10.0
LEAST_SHARED = 0.5  # of a run, before its length says anything about the pair


def judge(attempt: Attempt, outcome: Outcome, worked_s: float) -> tuple[JobState, Reason, Job | None]:
    """With the state `queued` comes the job as it waits again."""
    job, (state, reason) = attempt.job, _result(attempt, outcome)
    # Without its supervisor it may well have succeeded.
    may_retry = state == "failed" and outcome.cause != "unsupervised" and not attempt.stopping
    if may_retry and job.retries_used < job.request.retries:
        job = replace(job, retries_used=job.retries_used + 1)
        reason = because("retrying", why=reason.text, number=job.retries_used, retries=job.request.retries)
    elif state != "queued":
        return state, reason, None
    if outcome.out_of_memory:
        job = replace(job, request=replace(job.request, exclusive=True, fraction=None))
    elif outcome.cause == "preempted":
        job = replace(job, done_before_s=job.done_before_s + worked_s)
    return "queued", reason, job


def _result(attempt: Attempt, outcome: Outcome) -> tuple[JobState, Reason]:
    """A job that had ended by itself before a cancel reached it keeps its own result."""
    request = attempt.job.request
    match outcome.cause:
        case "exited":
            return _result_of_exit(attempt, outcome)
        case "time_limit" if request.purpose == "trial":
            return "done", because("trial_over", limit_s=request.time_limit_s or 0.0)
        case "time_limit":
            return "failed", because("time_limit", limit_s=request.time_limit_s or 0.0)
        case "terminal_gone":
            return "cancelled", because("terminal_gone")
        case cause if attempt.stopping or cause == "cancelled":
            return "cancelled", because("cancelled")
        case "preempted" if outcome.signal:
            return "queued", because("preempted_by_force", signal=outcome.signal)
        case "never_launched" | "files_changed" | "preempted" as cause:
            return "queued", because(cause)
        case cause:
            return "failed", because(cause, detail=outcome.detail)


def _result_of_exit(attempt: Attempt, outcome: Outcome) -> tuple[JobState, Reason]:
    if outcome.exit_code == 0:
        return "done", because("finished")
    if outcome.out_of_memory:
        caused_by_gpuco = attempt.meter.pace.was_shared and outcome.ended_at - attempt.started_at <= EARLY_S
        if caused_by_gpuco and attempt.job.request.may_requeue and not attempt.stopping:
            return "queued", because("retry_alone")
        return "failed", because("out_of_memory", code=outcome.exit_code)
    code = "oom_killed" if outcome.oom_killed else "signalled" if outcome.signal else "exit_code"
    return "failed", because(code, signal=outcome.signal, code=outcome.exit_code)


def lesson(node: Node, attempt: Attempt, outcome: Outcome, completed: bool) -> Run | None:
    """A run cut short, or seen only in part, says nothing of the peak memory: jobs take more late."""
    job, meter = attempt.job, attempt.meter
    usage = meter.usage(ended=completed)
    if job.request.purpose == "experiment" or not (
        completed or outcome.out_of_memory or usage.verdict.source != "none"
    ):
        return None
    card, whole = next(iter(node.cards_of(attempt)), None), completed and not job.done_before_s
    verdict = (
        Verdict() if node.is_doubtful(attempt, usage.verdict) and node.knowledge.runs_of(job.kind) else usage.verdict
    )
    classed = verdict.job_class != "unknown"
    return Run(
        job_class=verdict.job_class,
        confidence=verdict.confidence,
        source=verdict.source,
        power_w=_rounded(usage.power_w) if classed or not meter.disturbed else None,
        power_limit_w=card.sample.power_limit_w if card and card.sample else None,
        peak_mib=usage.peak_mib if whole and not meter.interrupted else None,
        run_s=_rounded(max(0.0, outcome.ended_at - attempt.started_at - meter.pace.lost_s - outcome.suspended_s))
        if whole
        else None,
        utilization=_rounded((meter.utilization.value or 0.0) / 100) if classed else None,
        memory_utilization=_rounded(meter.memory_utilization.value and meter.memory_utilization.value / 100)
        if classed
        else None,
        setup_s=_rounded(meter.setup_s and max(0.0, meter.setup_s)),
        pressure=round(meter.pace.pressure.value or 0.0, 3),
        most_pressure=_rounded(meter.pace.most_pressure),
        cpus=_rounded(outcome.cpus),
        ram_mib=outcome.ram_mib if completed else None,
        out_of_memory=outcome.out_of_memory,
        asked=asked_by(job.request),
        gpus=job.request.gpus,
        gpu_name=card.info.name if card else "",
        ended_at=round(outcome.ended_at, 2),
        fingerprint=job.fingerprint,
        arguments=job.arguments,
    )


def learn_slowdowns(node: Node, attempt: Attempt, outcome: Outcome, run: Run | None) -> None:
    """Call it before the run is recorded, while the job is still on its card."""
    slowdowns, job, pace = node.knowledge.slowdowns, attempt.job, attempt.meter.pace
    if outcome.out_of_memory:
        for other in (
            tenant for card in node.cards_of(attempt) for tenant in node.tenants(card) if tenant is not attempt
        ):
            slowdowns.forbid(job.kind.short_id, other.job.kind.short_id)
    demand, expected = demand_of(job, node.behaviour(attempt)), node.expect(job).duration
    for company in attempt.company.values():
        speed = company.speed.value
        is_timed = run and run.run_s and expected.source == "history" and expected.spread < 0.25
        if speed is None and is_timed and company.seconds >= LEAST_SHARED * (outcome.ended_at - attempt.started_at):
            predicted = slowdowns.speed_at_work(demand, [company.other])
            speed = predicted - (node.worked_s(attempt) - expected.seconds) / company.seconds
        if speed is not None and company.seconds >= LEAST_COMPANY_S:
            slowdowns.learn_pair(demand, company.other, speed)
    evidence = pace.trend.contention()
    if evidence is None and run and run.run_s and not pace.shared_s:
        twins = [
            r
            for r in node.knowledge.runs_of(job.kind)
            if r.run_s and (r.arguments, r.gpu_name) == (run.arguments, run.gpu_name)
        ]
        evidence = (
            contention_between((run.run_s, run.pressure), (twins[-1].run_s or 0.0, twins[-1].pressure))
            if twins
            else None
        )
    if evidence:
        slowdowns.learn_contention(*evidence)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
