"""Says why a running job that may be suspended or pre-empted keeps its card while another job waits."""

from __future__ import annotations

from gpuco.common.limits import RESTORE_MARGIN_MIB
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.cycle import Cycle
from gpuco.schedule.rules import VICTIM_FILTERS, evaluate, monthly_budget, preemption, suspension, victims
from gpuco.schedule.rules.filters import host_left
from gpuco.schedule.rules.types import Rejection
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot


def with_why_jobs_stay(cycle: Cycle, job: Job, view: CardView, taken: Reason) -> Reason:
    """Add to the card's reason why each job on it that could give way does not do so for this one."""
    snapshot = cycle.snapshot
    able = {each.job.id for each in preemption.preemptible(snapshot)}
    for running in (each for each in snapshot.tenants(view) if not each.state.is_suspended):
        request = running.job.request
        if running.job.id in able:
            is_lender = victims.method_for(snapshot, running, job) == "suspend"
            why = _why_not_for(cycle, job, view, running)
        elif request.suspendable:
            is_lender, why = True, _why_no_lender(snapshot, view, running)
        elif request.preemptible and not request.is_service:
            is_lender, why = False, _why_no_victim(snapshot, running)
        else:
            continue
        taken = because("not_lent" if is_lender else "not_preempted", taken=taken, job=running.job.id, why=why)
    return taken


def _why_no_victim(snapshot: Snapshot, running: RunningJob) -> Reason:
    failed = (rule.code for rule in VICTIM_FILTERS if rule.code and not rule.check(snapshot, running))
    code = next(failed) if snapshot.node.policy.order.preempt else "policy_never_suspends"
    return because(code, jobs=_beside(snapshot, running))


def _why_no_lender(snapshot: Snapshot, view: CardView, running: RunningJob) -> Reason:
    """Return the first cause that holds. Those that last come first."""
    node, job, state, card = snapshot.node, running.job, running.state, view.card
    if node.suspension_problem:
        return because("node_cannot_suspend", problem=node.suspension_problem)
    own = [each for each in (card.sample and card.sample.processes) or () if each.job_id == job.id]
    free_mib, others = card.sample.free_mib if card.sample else None, _beside(snapshot, running)
    causes = {
        "policy_never_suspends": not node.policy.order.preempt,
        "card_cannot_suspend": not card.info.can_suspend or card.has_mps_server,
        "container_stays": job.request.in_container,
        "kind_failed_to_suspend": job.kind.short_id in node.knowledge.unsuspendable,
        "shares_so_stays": others,
        "started_overdue": running.was_overdue,
        "several_processes": len(own) > 1,
        "suspended_lately": snapshot.now < state.order.protected_until,
        "not_at_work": not state.is_launched or state.is_ending or state.paused_for is not None,
        "not_seen_alone": not own or not view.is_traced,
        "no_room_to_return": free_mib is not None and free_mib < RESTORE_MARGIN_MIB,
        "cannot_be_suspended": running.mib_to_suspend is None,
        "no_ram_to_suspend": (running.mib_to_suspend or 0) > host_left(snapshot)[1],
    }
    code = next((code for code, holds in causes.items() if holds), "lender_is_due")
    left_s = state.order.protected_until - snapshot.now
    return because(code, jobs=others, left_s=left_s, margin_mib=RESTORE_MARGIN_MIB, need_mib=running.mib_to_suspend)


def _why_not_for(cycle: Cycle, job: Job, view: CardView, running: RunningJob) -> Reason:
    """Return why a job that could give way does not do so for this one, in the order in which the cycle asks."""
    snapshot, needs = cycle.snapshot, cycle.snapshot.line.needs_of(job)
    if monthly_budget.spent_account(snapshot.node, job):
        return because("no_hours_to_preempt")
    if job.has_made_way:
        return because("gave_way_itself")
    if objection := preemption.objection_to_preempting(snapshot, running, job, needs):
        return objection.reason
    leaving = [running]
    if job.request.gpus > 1:
        if not running.job.request.checkpoint_signal:
            return suspension.ONE_CARD_ONLY
        saving = (each for each in preemption.preemptible(snapshot) if each.job.request.checkpoint_signal)
        leaving = [each for each in saving if not preemption.objection_to_preempting(snapshot, each, job, needs)]
    result = evaluate(preemption.after_preempting(snapshot, leaving, job), job)
    if not isinstance(result, Rejection):
        return suspension.NOT_WORTH_IT if cycle.may_preempt else because("one_suspension_at_a_time")
    on_card = (result.by_card or {}).get(view.uuid)
    too_few = because("no_card", gpus=job.request.gpus, usable=result.usable)
    return because("would_not_help", why=result.reason or (on_card.reason if on_card else too_few))


def _beside(snapshot: Snapshot, running: RunningJob) -> list[int]:
    """Return the ids of the other jobs that hold memory on its cards."""
    tenants = (
        each for uuid in running.gpus if uuid in snapshot.cards for each in snapshot.tenants(snapshot.cards[uuid])
    )
    is_lender = running.job.request.suspendable  # it can be suspended beside jobs that are so already
    return sorted(
        {each.job.id for each in tenants if not (is_lender and each.state.move == "suspended")} - {running.job.id}
    )
