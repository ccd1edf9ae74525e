"""Decides a job's next state from why its attempt was being ended, and how it ended. Jobs across nodes use it too."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gpuco.common.units import memory_text
from gpuco.model.job import Job, JobState, Outcome
from gpuco.protocol.reasons import AnyReason, Reason, because

MAX_BLIND_SLICES = 100
EARLY_S = 3600.0  # later, a fresh run could overwrite its checkpoints

# An executor's worker that "makes way" gets no signal: it ends by itself, after its current call.
EndReason = Literal["makes_way", "preempted", "reservation_ended", "idle_ended", "cancelled"]
RANKED: tuple[EndReason, ...] = ("makes_way", "preempted", "reservation_ended", "idle_ended", "cancelled")
BY_A_RULE: tuple[EndReason, ...] = ("reservation_ended", "idle_ended")
FINAL: tuple[EndReason, ...] = (*BY_A_RULE, "cancelled")  # no retry follows them


@dataclass(frozen=True)
class Ending:
    """Why an attempt is being ended, and how. It is stored in the job's row."""

    why: EndReason
    grace_s: float | None = None  # None while it is only asked to save
    facts: dict[str, str] = field(default_factory=dict)  # for its reason: who cancelled it, or which reservation
    idle_s: float = 0.0
    for_job: int | None = None  # the job that is to get its cards
    stop_at: float | None = None  # when a rule's time to save is over
    hard_grace_s: float | None = None  # a user's --grace, which even a save that is still writing does not outlast

    @property
    def reason(self) -> Reason:
        """The reason that a cancel or a rule gives for the job's end."""
        return because(self.why, idle_s=self.idle_s, **self.facts)

    @property
    def asks_to_save(self) -> bool:
        return self.grace_s is None and self.why != "makes_way"

    def joined_by(self, later: Ending) -> Ending:
        """Return the ending with the higher-ranked of two reasons, and the shorter of their grace periods."""
        kept = later if RANKED.index(later.why) > RANKED.index(self.why) else self
        graces_s = (each.grace_s for each in (self, later) if each.grace_s is not None)
        hard_graces_s = (each.hard_grace_s for each in (self, later) if each.hard_grace_s is not None)
        return replace(kept, grace_s=min(graces_s, default=None), hard_grace_s=min(hard_graces_s, default=None))


class Evidence(NamedTuple):
    """What the agent saw of an attempt, beside its outcome."""

    worked_s: float = 0.0  # against its time limit
    was_shared: bool = False
    done: float | None = None  # its progress


class Verdict(NamedTuple):
    state: JobState
    reason: AnyReason
    job: Job  # as it would run next time


def judge(job: Job, ending: Ending | None, outcome: Outcome, evidence: Evidence) -> Verdict:
    """Return what becomes of a job whose attempt on a node has ended."""
    if outcome.cause == "exited":  # before any signal reached it, so it keeps its own result
        verdict = Verdict(*_result_of_exit(job, ending, outcome, evidence), job)
    elif ending and (result := _result_of_ending(job, ending, outcome)):
        verdict = Verdict(*result, job)
    elif outcome.cause == "time_limit" and job.request.requeue_at_limit and job.request.purpose != "trial":
        verdict = after_slice(job, evidence.done)
    else:
        verdict = Verdict(*_result_of_cause(job, ending, outcome), job)
    if job.request.lease_s and verdict.state == "queued":  # only its cluster can start it again, with the other parts
        code = "part_not_launched" if outcome.cause in ("never_launched", "files_changed") else "part_requeued"
        return Verdict("cancelled", because(code, why=verdict.reason.text), job)
    verdict = with_retries(verdict, ending, may_have_succeeded=outcome.cause == "unsupervised")
    if outcome.out_of_memory:
        alone = replace(verdict.job.request, exclusive=True, fraction=None)
        return verdict._replace(job=replace(verdict.job, request=alone))
    return verdict


def with_retries(verdict: Verdict, ending: Ending | None, may_have_succeeded: bool) -> Verdict:
    """Queue a failed job again if it has a retry left. Whatever else would queue it, a cancel is final."""
    state, reason, job = verdict
    if ending and ending.why == "cancelled" and state == "queued":
        return Verdict("cancelled", ending.reason, job)
    is_final = may_have_succeeded or (ending and ending.why in FINAL)
    if state != "failed" or is_final or job.retries_used >= job.request.retries:
        return verdict
    job = replace(job, retries_used=job.retries_used + 1)
    return Verdict(
        "queued", because("retrying", why=reason.text, number=job.retries_used, retries=job.request.retries), job
    )


def after_slice(job: Job, done: float | None) -> Verdict:
    """Queue a job again at its time limit, unless it seems never to get to its end."""
    limit_s = job.request.time_limit_s or 0.0
    if done is not None and job.progress_at_limit is not None and done <= job.progress_at_limit:
        return Verdict("failed", because("no_progress", limit_s=limit_s), job)
    if done is None and job.slices + 1 >= MAX_BLIND_SLICES and not job.request.is_service:
        return Verdict("failed", because("too_many_slices", count=job.slices + 1), job)
    next_job = replace(job, progress_at_limit=done, slices=job.slices + 1)
    return Verdict("queued", because("next_slice", limit_s=limit_s), next_job)


def _result_of_ending(job: Job, ending: Ending, outcome: Outcome) -> tuple[JobState, Reason] | None:
    """Return the result, if a cancel or a rule decides it."""
    if ending.why == "cancelled":
        return "cancelled", ending.reason
    if ending.why == "idle_ended" and outcome.cause in ("cancelled", "preempted", "time_limit", "requeued"):
        return "failed", ending.reason
    if ending.why != "reservation_ended" or outcome.cause not in ("cancelled", "preempted"):
        return None
    if outcome.cause == "preempted":
        return "queued", because("reservation_requeued", signal=job.request.checkpoint_signal, **ending.facts)
    if job.request.requeue_at_limit:
        return "queued", because("reservation_requeued", signal="SIGTERM", **ending.facts)
    return "failed", ending.reason


def _result_of_cause(job: Job, ending: Ending | None, outcome: Outcome) -> tuple[JobState, Reason]:
    request = job.request
    match outcome.cause:
        case "time_limit" if request.purpose == "trial":
            return "done", because("trial_over", limit_s=request.time_limit_s or 0.0)
        case "time_limit":
            note = "set by this node's rules; see --time" if request.time_set_by == "rule" else None
            return "failed", because("time_limit", limit_s=request.time_limit_s or 0.0, note=note)
        case "never_started" if not request.lease_s:
            return "queued", because("never_launched")
        case "cancelled" if ending and ending.why == "preempted":  # it could not save, and was stopped
            return "queued", because("preempted_by_force", signal="SIGTERM")
        case "terminal_gone" | "never_started" | "cancelled" as cause:
            return "cancelled", because(cause)
        case "preempted" if outcome.signal:
            return "queued", because("preempted_by_force", signal=outcome.signal)
        case "reboot" if request.requeue_at_reboot:
            return "queued", because("requeued_at_reboot")
        case "never_launched" | "files_changed" | "preempted" | "requeued" as cause:
            return "queued", because(cause)
        case cause:
            return "failed", because(cause, detail=outcome.detail)


def _result_of_exit(job: Job, ending: Ending | None, outcome: Outcome, evidence: Evidence) -> tuple[JobState, Reason]:
    if outcome.exit_code == 0:
        return "done", because("finished")
    if outcome.oom_scope == "job":
        mib = job.request.ram_mib
        return "failed", because("over_mem", limit=f"its --mem of {memory_text(mib)}" if mib else "jobs may have")
    if outcome.out_of_memory and evidence.was_shared:
        if evidence.worked_s <= EARLY_S and job.request.may_requeue and not (ending and ending.why in FINAL):
            return "queued", because("retry_alone")
        return "failed", because("out_of_memory_shared", code=outcome.exit_code)
    if outcome.out_of_memory:
        return "failed", because("out_of_memory", code=outcome.exit_code)
    if outcome.out_of_ram and not outcome.oom_killed:
        return "failed", because("out_of_ram", code=outcome.exit_code)
    code = "oom_killed" if outcome.oom_killed else "signalled" if outcome.signal else "exit_code"
    return "failed", because(
        code, signal=outcome.signal, code=outcome.exit_code, doubt="" if outcome.oom_scope else "most likely "
    )
