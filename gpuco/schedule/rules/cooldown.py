"""Whether a free card should idle before it takes a job."""

from __future__ import annotations

from gpuco.learn import thermal
from gpuco.learn.heat import COOL_C
from gpuco.learn.kinds import Estimate
from gpuco.model.gpu import NEAR_C
from gpuco.model.reason import because
from gpuco.schedule.state.gpu import Card, Rest
from gpuco.schedule.state.node import Node, is_hot, power_on

REST_STEP_S = 2.0


def rest_before(node: Node, card: Card, estimate: Estimate) -> Rest | None:
    """The rest that the policy wants. It runs from the end of the last job, so idle time counts."""
    rules = node.policy.cooldown
    match rules.mode:
        case "fixed":
            return _fixed_rest(node, card)
        case "same_temperature":
            return _levelling_rest(node, card)
        case "budget" if _would_throttle(card, estimate):
            return _recovery(node, card, card.idle_since + min(rules.max_s, rules.busy_share * card.spell_s))
        case "when_it_pays" if _would_throttle(card, estimate):
            return _recovery(node, card, node.now + _paying_rest_s(node, card, estimate))
    return None


def _would_throttle(card: Card, estimate: Estimate) -> bool:
    """A hot job that the model sees ending before the card gets hot again needs no rest."""
    if not (card.heat.overheated and is_hot(estimate, card)):
        return False
    forecast_c = card.forecast_c(power_on(estimate, card), estimate.run_s)
    return forecast_c is None or forecast_c >= card.throttle_c - NEAR_C


def _recovery(node: Node, card: Card, until: float) -> Rest | None:
    """It ends early when the card has recovered, since the card is then no longer `overheated`."""
    if until <= node.now:
        return None
    reason = because(
        "cooling",
        temperature_c=card.temperature_c,
        throttled_s=card.heat.throttled_s,
        resume_c=card.throttle_c - node.policy.cooldown.recover_by_c,
        left_s=until - node.now,
    )
    return Rest(until, reason)


def _fixed_rest(node: Node, card: Card) -> Rest | None:
    rules = node.policy.cooldown
    until = card.idle_since + rules.rest_s
    if until <= node.now or rules.rest_after not in ("any", card.last_class):
        return None
    return Rest(until, because("resting", left_s=until - node.now))


def _levelling_rest(node: Node, card: Card) -> Rest | None:
    rules, resting_c = node.policy.cooldown, card.heat.baseline.resting_c
    start_c = rules.start_c
    if start_c is None:
        start_c = (COOL_C if resting_c is None else resting_c) + rules.above_resting_c
    # The heat may be an outside process's, or from before a restart, so the last job's end says nothing.
    until = (node.now if card.rest_began_at is None else card.rest_began_at) + rules.max_s
    if card.temperature_c is None or card.temperature_c <= start_c or until <= node.now:
        return None
    return Rest(
        until,
        because("levelling", temperature_c=card.temperature_c, resume_c=start_c, left_s=until - node.now),
    )


def _paying_rest_s(node: Node, card: Card, estimate: Estimate) -> float:
    """The rest that the job would more than win back by running unthrottled for longer; 0 if none."""
    baseline, now_c, power_w = card.heat.baseline, card.temperature_c, power_on(estimate, card)
    model = card.model or thermal.rough_model(baseline, card.throttle_c)
    if not (model and now_c and power_w and baseline.cool_clock_mhz and baseline.throttled_clock_mhz):
        return 0.0
    slowdown = 1 - baseline.throttled_clock_mhz / baseline.cool_clock_mhz
    idle_w = baseline.idle_w or 0.0

    def unthrottled_s(rest_s: float) -> float:
        start_c = thermal.temperature_after(model, now_c, idle_w, rest_s)
        seconds = thermal.seconds_to_reach(model, start_c, idle_w, power_w, card.throttle_c)
        return min(seconds, estimate.run_s or 3 * model.sink_tau_s)

    allowed_s = max(0.0, card.idle_since + node.policy.cooldown.max_s - node.now)
    rests = [step * REST_STEP_S for step in range(int(allowed_s / REST_STEP_S) + 1)]
    return max(rests, key=lambda rest_s: slowdown * unthrottled_s(rest_s) - rest_s)
