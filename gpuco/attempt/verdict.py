"""Decides a job's next state from why its attempt was being ended, and how it ended. Jobs across nodes use it too."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from gpuco.common.units import memory_text
from gpuco.model.job import Job, JobState, Outcome, Progress
from gpuco.protocol.reasons import AnyReason, Reason, because

MAX_SLICES = 100  # in a row that show no advance
SLICES_PER_ESTIMATE = 3  # times as many as its --estimate takes, if that is more
FIRST_MINUTE_S = 60.0

# An executor's worker that "makes way" gets no signal: it ends by itself, after its current call.
EndReason = Literal[
    "makes_way",
    "preempted",
    "reservation_ended",
    "stalled_ended",
    "not_finite_ended",
    "idle_ended",
    "stopped_early",
    "cancelled",
]
RANKED: tuple[EndReason, ...] = get_args(EndReason)
FAILING: tuple[EndReason, ...] = ("stalled_ended", "not_finite_ended", "idle_ended")
BY_A_RULE: tuple[EndReason, ...] = ("reservation_ended", *FAILING, "stopped_early")  # an administrator's, or its user's
UNWANTED: tuple[EndReason, ...] = ("stopped_early", "cancelled")
FINAL: tuple[EndReason, ...] = ("reservation_ended", "idle_ended", *UNWANTED)  # no retry follows them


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

    on_card_s: float = 0.0  # of its work
    was_shared: bool = False  # its card, at its end or just before
    progress: Progress | None = None
    bad_loss: Reason | None = None  # the warning of a loss that was not finite at its end


class Verdict(NamedTuple):
    state: JobState
    reason: AnyReason
    job: Job  # as it would run next time


def judge(job: Job, ending: Ending | None, outcome: Outcome, evidence: Evidence) -> Verdict:
    """Return what becomes of a job whose attempt on a node has ended."""
    if outcome.cause == "exited":  # before any signal reached it, so it keeps its own result
        verdict = Verdict(*_result_of_exit(job, ending, outcome, evidence), job)
    elif outcome.reached_end and has_left_cleanly(job, ending, outcome):
        verdict = Verdict("done", because("finished"), job)
    elif ending and (result := _result_of_ending(job, ending, outcome)):
        verdict = Verdict(*result, job)
    elif outcome.cause == "time_limit" and job.request.requeue_at_limit and job.request.purpose != "trial":
        progress = evidence.progress
        verdict = after_slice(job, progress.done, progress.total) if progress else after_slice(job, None)
    else:
        verdict = Verdict(*_result_of_cause(job, ending, outcome), job)
    if job.request.is_service:
        verdict = _of_service(verdict, ending)
    if evidence.bad_loss and (verdict.state == "done" or verdict.reason.code == "stopped_early"):
        verdict = _with_bad_loss(verdict, evidence.bad_loss)
    if job.request.lease_s and verdict.state == "queued":  # only its cluster can start it again, with the other parts
        code = "part_not_launched" if outcome.cause in ("never_launched", "files_changed") else "part_requeued"
        return Verdict("cancelled", because(code, why=verdict.reason.text), job)
    verdict = with_retries(verdict, ending, may_have_succeeded=outcome.cause == "unsupervised")
    if outcome.out_of_memory:
        return verdict._replace(job=replace(verdict.job, request=verdict.job.request.alone))
    return verdict


def has_left_cleanly(job: Job, ending: Ending | None, outcome: Outcome) -> bool:
    """Whether it exited with 0 when it was told to save. Only its count can tell whether it had also finished."""
    if job.request.is_service or job.request.has_terminal or (ending and ending.why in ("cancelled", *FAILING)):
        return False
    was_told_to_save = outcome.cause in ("time_limit", "preempted") or (outcome.cause == "cancelled" and bool(ending))
    return was_told_to_save and outcome.exit_code == 0 and not outcome.was_killed_saving


def with_retries(verdict: Verdict, ending: Ending | None, may_have_succeeded: bool) -> Verdict:
    """Queue a failed job again if it has a retry left. Whatever else would queue it, a cancel is final."""
    state, reason, job = verdict
    if ending and ending.why in UNWANTED and state in ("queued", "held"):
        return Verdict("cancelled", ending.reason, job)
    is_final = may_have_succeeded or (ending and ending.why in FINAL)
    if state != "failed" or is_final or not job.request.retries:
        return verdict
    if reason.code == "out_of_memory_shared":  # gpuco's doing, so this run does not count
        return Verdict("queued", because("retry_alone", note="this uses up no retry"), job)
    if job.retries_used >= job.request.retries:
        return verdict
    job = replace(job, retries_used=job.retries_used + 1)
    return Verdict(
        "queued", because("retrying", why=reason.text, number=job.retries_used, retries=job.request.retries), job
    )


def after_slice(job: Job, done: float | None, total: float | None = None) -> Verdict:
    """Queue a job again at its time limit, unless it has had all its slices.

    Progress is a guess, so it never ends a run. A slice that gets further than any before starts the count again.
    """
    limit_s, marked = job.request.time_limit_s or 0.0, job if done is None else _with_furthest(job, done, total)
    is_first_mark = job.progress_at_limit is None
    has_advanced = marked != job and not is_first_mark
    next_job = replace(marked, slices=0 if has_advanced else job.slices + 1)
    by_estimate = SLICES_PER_ESTIMATE * (job.request.estimate_s or 0.0) / (limit_s or math.inf)
    if next_job.slices >= max(MAX_SLICES, by_estimate) and not job.request.is_service:
        return Verdict("failed", because("too_many_slices", count=next_job.slices), job)
    note = "it seems no further than before: does it load its checkpoint?"
    is_stuck = done is not None and not (has_advanced or is_first_mark)
    return Verdict("queued", because("next_slice", limit_s=limit_s, note=note if is_stuck else None), next_job)


def _with_furthest(job: Job, done: float, total: float | None) -> Job:
    """Return the job with the most that it has done and the least that was left. A resumed bar may begin at 0."""
    lefts = (job.left_at_limit, total - done if total else None)
    least_left = min((left for left in lefts if left is not None), default=None)
    return replace(job, progress_at_limit=max(job.progress_at_limit or 0.0, done), left_at_limit=least_left)


def _result_of_ending(job: Job, ending: Ending, outcome: Outcome) -> tuple[JobState, Reason] | None:
    """Return the result, if a cancel or a rule decides it."""
    if ending.why in UNWANTED:
        return "cancelled", ending.reason
    if ending.why in FAILING and outcome.cause in ("cancelled", "preempted", "time_limit", "requeued"):
        return "failed", ending.reason
    if ending.why != "reservation_ended" or outcome.cause not in ("cancelled", "preempted"):
        return None
    if outcome.cause == "preempted":
        return "queued", because("reservation_requeued", signal=job.request.checkpoint_signal, **ending.facts)
    if job.request.requeue_at_limit:
        return "queued", because("reservation_requeued", signal="SIGTERM", **ending.facts)
    return "failed", ending.reason


def _of_service(verdict: Verdict, ending: Ending | None) -> Verdict:
    """A service that was stopped for another job waits for room that no job wants."""
    has_made_way = verdict.state == "queued" and ending is not None and ending.why == "preempted"
    reason = because("service_made_way") if has_made_way else verdict.reason
    return Verdict(verdict.state, reason, replace(verdict.job, has_made_way=has_made_way))


def _with_bad_loss(success: Verdict, warning: Reason) -> Verdict:
    """A job that ends before --stop-if could end it has failed all the same."""
    if "not_finite" in (success.job.request.stop_if or ()):
        return Verdict("failed", because("not_finite_ended", **warning.facts), success.job)
    noted = because("finished", note="but its loss is not finite")
    return success._replace(reason=noted) if success.reason.code == "finished" else success


def _result_of_cause(job: Job, ending: Ending | None, outcome: Outcome) -> tuple[JobState, Reason]:
    request = job.request
    match outcome.cause:
        case "time_limit" if request.purpose == "trial":
            return "done", because("trial_over", limit_s=request.time_limit_s or 0.0)
        case "time_limit":
            note = "set by this node's rules; see --time" if request.time_set_by == "rule" else None
            return "failed", because("time_limit", limit_s=request.time_limit_s or 0.0, note=note)
        case "code_not_served":
            return _result_of_changed_code(job, outcome.detail)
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


def _result_of_changed_code(job: Job, detail: str) -> tuple[JobState, Reason]:
    detail = detail if detail.startswith("its kept code: ") else f"changed since: {detail}"
    if job.request.has_terminal:
        return "failed", because("cannot_start", detail=f"gpuco cannot give it what was submitted ({detail})")
    if job.origin:  # its cluster holds it
        return "cancelled", because("code_refused", detail=detail)
    return "held", because("code_not_served", detail=detail, job=job.id)


def _result_of_exit(job: Job, ending: Ending | None, outcome: Outcome, evidence: Evidence) -> tuple[JobState, Reason]:
    if outcome.exit_code == 0:
        return "done", because("finished")
    if outcome.oom_scope == "job":
        mib = job.request.ram_mib
        return "failed", because("over_mem", limit=f"its --mem of {memory_text(mib)}" if mib else "jobs may have")
    if outcome.out_of_memory and evidence.was_shared:
        has_progressed = evidence.progress and evidence.progress.done > 0
        has_done_work = outcome.has_shown_work or has_progressed or evidence.on_card_s > FIRST_MINUTE_S
        if not has_done_work and job.request.may_requeue and not (ending and ending.why in FINAL):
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
