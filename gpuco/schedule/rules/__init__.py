"""Decides a job's place in line, whether it can start, and where. Every rule is in one of the lists below.

Nothing else has rules of its own. Each caller of `evaluate` gives it another snapshot:

- `Cycle` gives the real one, and then that with each start added. `why` prints the rejection that the cycle recorded.
- A reservation ends the running jobs one by one, and pre-emption takes away or pauses the victims.
- `plan` runs whole cycles, after each expected end.
- An executor's worker (`schedule/yielding.py`) ends that executor's workers, and `extensions.py` the job whose time
  limit is edited.
- A cluster's bid gives the real one, for a job that is not in line.
"""

from __future__ import annotations

from gpuco.model.job import Job
from gpuco.schedule.rules import (
    advance_reservations,
    allowances,
    backfill,
    cooldown,
    filters,
    host_limits,
    limits,
    monthly_budget,
    order,
    power_budget,
    scores,
    services,
    sharing,
    victims,
)
from gpuco.schedule.rules.types import (
    CardFilter,
    CardScorer,
    JobFilter,
    JobScorer,
    Objection,
    OrderRule,
    Placement,
    PlacementContext,
    PreemptionFilter,
    Rejection,
    VictimFilter,
)
from gpuco.schedule.snapshot import CardView, Ranking, Snapshot
from gpuco.schedule.state.line import Place
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.node import Node

# The first that tells two jobs apart is the reason for their order. A job's `Place` is its priority, its move to the
# front, and then its size less its wait. The size is worked out from the last rule up, so the earlier ones prevail.
# Only a job that was promised cards, or is overdue, goes out of turn (`Cycle`).
ORDER = [
    OrderRule("priority", order.by_priority),
    OrderRule("moved to the front", order.by_front),
    OrderRule("monthly budget", monthly_budget.why_ahead, monthly_budget.size_s),
    OrderRule("false estimates", order.by_false_estimates, order.false_estimate_size_s),
    OrderRule("fair share", order.by_fair_share),
    OrderRule("oldest", order.by_age),
    OrderRule("gang's part", order.by_gang, order.gang_part_size_s),
    OrderRule("critical path", order.by_critical_path, order.step_size_s),
    OrderRule("service", order.by_service, order.service_size_s),
    OrderRule("run time or queue length", order.by_policy, order.policy_size_s),
]
# The first objection keeps the job waiting. No cards are reserved for a job that is over a limit.
JOB_FILTERS = [
    JobFilter("node open", filters.node_open, is_limit=True),
    JobFilter("user limits", limits.user_limits, is_limit=True),
    JobFilter("user's RAM and CPUs", host_limits.within_user_host, is_limit=True),
    JobFilter("group limit", limits.group_limit, is_limit=True),
    JobFilter("monthly budget", monthly_budget.has_hours_left, is_limit=True),
    JobFilter("lab's allowance", allowances.within_allowance, is_limit=True),
    JobFilter("services", services.are_back, is_limit=True),
    JobFilter("one at a time", filters.one_at_a_time),
    JobFilter("CPU slots", filters.cpu_slots),
    JobFilter("host resources", filters.host_resources),
    JobFilter("host reserved", backfill.host_reserved),
]
# The first objection keeps it off that card.
CARD_FILTERS = [
    CardFilter("asked for", filters.asked_for),
    CardFilter("large enough", filters.large_enough),
    CardFilter("available", filters.available),
    CardFilter("advance reservation", advance_reservations.ends_in_time),
    CardFilter("user's cards", limits.within_user_cards),
    CardFilter("lab's allowance", allowances.within_allowed_cards),
    CardFilter("borrowed", services.off_borrowed_cards),
    CardFilter("sharing", sharing.may_join),
    CardFilter("sharing before a reservation", advance_reservations.shared_ends_in_time),
    CardFilter("free memory", filters.free_memory),
    CardFilter("unified memory", filters.unified_memory),
    CardFilter("reserved", backfill.card_reserved),
    CardFilter("power budget", power_budget.within_budget),
    CardFilter("cooldown", cooldown.has_cooled),
]
# Each narrows the choice of cards that the one before it left.
CARD_SCORERS = [
    CardScorer("alone or shared", sharing.alone_or_shared),
    CardScorer("own reservation", advance_reservations.own_cards_first),
    CardScorer("fastest", scores.fastest),
    CardScorer("packed", scores.packed),
    CardScorer("closest cards", scores.closest_cards),
    CardScorer("away from memory jobs", scores.away_from_memory_jobs),
    CardScorer("thermal headroom", scores.thermal_headroom),
]
# Each makes the job count as longer on those cards. The name is the reason given when another job wins by it.
JOB_SCORERS = [
    JobScorer("try_unknown", scores.second_of_new_kind),
    JobScorer("avoids_contention", scores.contention_cost),
    JobScorer("cool_after_hot", scores.hot_job_on_warm_card),
    JobScorer("hot_after_cool", scores.cool_job_on_cooled_card),
]
# A running job can be paused or told to save if it passes all of these. `suspension.lenders` can be suspended.
VICTIM_FILTERS = [
    VictimFilter("allowed by its user", victims.is_allowed),
    VictimFilter("no service", victims.is_no_service),
    VictimFilter("at work", victims.is_at_work, "not_at_work"),
    VictimFilter("started in turn", victims.started_in_turn, "started_overdue"),
    VictimFilter("can pause or save", victims.can_make_way, "cannot_give_way"),
    VictimFilter("alone on its cards", victims.is_alone, "shares_so_stays"),
]
# The first objection keeps it from being pre-empted for one job. `preemption.consider` then weighs the cost.
PREEMPTION_FILTERS = [
    PreemptionFilter("advance reservation", victims.keeps_out_of_reservations),
    PreemptionFilter("suspension", victims.may_borrow),
    PreemptionFilter("priority", victims.is_as_urgent),
    PreemptionFilter("comparable", victims.is_comparable),
    PreemptionFilter("much shorter", victims.is_much_shorter),
    PreemptionFilter("no mere claim", victims.is_shorter_by_measure),
    PreemptionFilter("ageing", victims.ranks_ahead),
]


def size_s(ranking: Ranking, needs: JobEstimate) -> float:
    """Return the card time that a job ranks as."""
    so_far_s = order.DEFAULT_SIZE_S
    for rule in reversed(ORDER):
        if rule.size_s:
            so_far_s = rule.size_s(ranking, needs, so_far_s)
    return so_far_s


def size_in_line_s(node: Node, job: Job) -> float:
    """Return the size of each job in this one's sub-queue."""
    return size_s(Ranking(node, node.backlog.count_of), node.backlog.line.needs_of(job))


def place_in_line(snapshot: Snapshot, job: Job) -> Place:
    """Return the job's place among its user's jobs, or among all jobs if there is no fair share."""
    line = snapshot.line
    return line.place_of(job) if job.id in line else line.place(job, size_s(snapshot.ranking, line.needs_of(job)))


def evaluate(snapshot: Snapshot, job: Job) -> Placement | Rejection:
    """Return where the job would start in this state of the node, or why it cannot."""
    candidate = Candidate(job, snapshot.line.needs_of(job))
    for rule in JOB_FILTERS:
        if objection := rule.check(snapshot, candidate):
            return Rejection.of_job(objection, rule.is_limit)
    usable, objections = filter_cards(snapshot, candidate)
    if len(usable) < job.request.gpus:
        return Rejection.of_cards(objections, len(usable), job.request.gpus)
    context = PlacementContext(snapshot, candidate, usable)
    for scorer in CARD_SCORERS:
        if reason := scorer.narrow(context):
            context.why.append(reason)
        if len(context.groups) == 1:
            break
    cards = context.groups[0]
    factors = {rule.name: rule.factor(snapshot, candidate, cards) for rule in JOB_SCORERS if cards}
    return Placement(candidate, cards, context.reasons(), factors)


def check_limits(snapshot: Snapshot, job: Job) -> Rejection | None:
    """Check only the limits, for a queue that has no cards of its own."""
    candidate = Candidate(job, snapshot.line.needs_of(job))
    objections = (rule.check(snapshot, candidate) for rule in JOB_FILTERS if rule.is_limit)
    return next((Rejection.of_job(objection, is_limit=True) for objection in objections if objection), None)


def filter_cards(snapshot: Snapshot, candidate: Candidate) -> tuple[list[CardView], dict[str, Objection]]:
    """Return the cards that pass every filter, and the objection to each of the others by UUID."""
    usable, objections = [], {}
    if not candidate.job.request.gpus:
        return [], {}
    for uuid, view in snapshot.cards.items():
        for rule in CARD_FILTERS:
            if objection := rule.check(snapshot, candidate, view):
                objections[uuid] = objection
                break
        else:
            usable.append(view)
    return usable, objections
