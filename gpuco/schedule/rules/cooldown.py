"""Decides whether a free card should idle before it takes a job."""

from __future__ import annotations

from gpuco.learn import thermal
from gpuco.learn.heat import COOL_C
from gpuco.learn.kinds import Estimate
from gpuco.model.gpu import NEAR_C
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, Snapshot
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.needs import Candidate

CODES = ("cooling", "levelling", "resting")  # each has the fact `left_s`
STEP_S = 2.0  # between the cooldowns that are compared
SHORTEST_S = 1e-6


def has_cooled(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    reason = None if view.job_ids else _cooldown(snapshot, view, candidate.needs.estimate)
    return Objection(reason, to_needs=lambda other: bool(_cooldown(snapshot, view, other.estimate))) if reason else None


def _cooldown(snapshot: Snapshot, view: CardView, estimate: Estimate) -> Reason | None:
    """Return the cooldown that the policy asks for. It runs from the end of the last job, so idle time counts."""
    rules, last_use = snapshot.node.policy.cooldown, view.last_use
    idle_s = snapshot.now - last_use.ended_at
    reason = None
    if rules.mode == "fixed" and rules.rest_after in ("any", last_use.job_class):
        reason = because("resting", left_s=rules.rest_s - idle_s)
    elif rules.mode == "same_temperature" and view.has_current_heat:
        reason = _levelling(snapshot, view.card)
    elif rules.mode == "budget" and _would_throttle(view, estimate):
        reason = _recovery(snapshot, view.card, min(rules.max_s, rules.busy_share * last_use.busy_s) - idle_s)
    elif rules.mode == "when_it_pays" and _would_throttle(view, estimate):
        reason = _recovery(snapshot, view.card, _best_cooldown_s(view.card, estimate, max(0.0, rules.max_s - idle_s)))
    return reason if reason and reason.facts["left_s"] > SHORTEST_S else None


def _would_throttle(view: CardView, estimate: Estimate) -> bool:
    """Whether the job would throttle the overheated card. It would not if the model predicts that it ends first."""
    card = view.card
    if not (view.has_current_heat and card.heat.overheated and card.is_heated_by(estimate)):
        return False
    forecast_c = card.forecast_c(card.power_w_of(estimate), estimate.run_s)
    return forecast_c is None or forecast_c >= card.throttle_c - NEAR_C


def _recovery(snapshot: Snapshot, card: Card, left_s: float) -> Reason:
    """Return a cooldown that ends early once the card has recovered, since it is then no longer `overheated`."""
    return because(
        "cooling",
        temperature_c=card.temperature_c,
        throttled_s=card.heat.throttled_s,
        resume_c=card.throttle_c - snapshot.node.policy.cooldown.recover_by_c,
        left_s=left_s,
    )


def _levelling(snapshot: Snapshot, card: Card) -> Reason | None:
    rules, resting_c = snapshot.node.policy.cooldown, card.heat.baseline.resting_c
    start_c = rules.start_c
    if start_c is None:
        start_c = (COOL_C if resting_c is None else resting_c) + rules.above_resting_c
    if card.temperature_c is None or card.temperature_c <= start_c:
        return None
    # The heat may come from an outside process or from before a restart, so the last job's end is not used.
    left_s = rules.max_s - card.cooled_s(snapshot.now)
    return because("levelling", temperature_c=card.temperature_c, resume_c=start_c, left_s=left_s)


def _best_cooldown_s(card: Card, estimate: Estimate, allowed_s: float) -> float:
    """Return the cooldown time that gains most by delaying throttling, after its own cost; 0 if none gains."""
    baseline, now_c, power_w = card.heat.baseline, card.temperature_c, card.power_w_of(estimate)
    model = card.model or thermal.rough_model(baseline, card.throttle_c)
    if not (model and now_c and power_w and baseline.cool_clock_mhz and baseline.throttled_clock_mhz):
        return 0.0
    slowdown = 1 - baseline.throttled_clock_mhz / baseline.cool_clock_mhz
    idle_w = baseline.idle_w or 0.0

    def unthrottled_s(cooldown_s: float) -> float:
        start_c = thermal.temperature_after(model, now_c, idle_w, cooldown_s)
        seconds = thermal.seconds_to_reach(model, start_c, idle_w, power_w, card.throttle_c)
        return min(seconds, estimate.run_s or 3 * model.sink_tau_s)

    choices_s = [step * STEP_S for step in range(int(allowed_s / STEP_S) + 1)]
    return max(choices_s, key=lambda cooldown_s: slowdown * unthrottled_s(cooldown_s) - cooldown_s)
