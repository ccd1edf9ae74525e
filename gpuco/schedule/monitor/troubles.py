"""Warns of a job that wastes its cards, withdraws a warning that no longer holds, and obeys --stop-if."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping

from gpuco.attempt.verdict import EndReason
from gpuco.common.units import duration_text
from gpuco.learn import card_use
from gpuco.learn.mean import Mean
from gpuco.model.activity import Trouble
from gpuco.model.job import Outcome
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule import orders
from gpuco.schedule.actions import Action, Note, Withdraw
from gpuco.schedule.events import Observed
from gpuco.schedule.monitor import stalls
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

ENDED_FOR: dict[Trouble, EndReason] = {"stalled": "stalled_ended", "not_finite": "not_finite_ended"}
RECOVERED = {"stalled": "works_again", "not_finite": "finite_again", "starved": "fed_again"}
BEFORE_A_STALL_S = 60.0  # of a lull, after which its idle card is no sign of starving


def take_observation(attempt: Attempt, seen: Observed) -> None:
    watch = attempt.meter.watch
    watch.silence, watch.bad_loss = seen.silence, seen.bad_loss
    if seen.host:
        watch.note_host(seen.host)


def follow_cards(node: Node, elapsed_s: Mapping[str, float]) -> None:
    """Note what each job does on its cards. `elapsed_s` has the time since the last sample, by sampled card."""
    straying = {job_id for card in node.cards.values() for job_id in card.occupancy.strays}
    for attempt in node.running.values():
        if attempt.status.phase not in ("running", "unsupervised") or not (
            attempt.gpus and attempt.gpus[0] in elapsed_s
        ):
            continue
        watch, cards = attempt.meter.watch, node.cards_of(attempt)
        seconds = min(elapsed_s[attempt.gpus[0]], attempt.limited_s(node.now))
        samples = [card.sample for card in cards if card.sample and card.sample.utilization_pct is not None]
        if attempt.job.id in straying or len(samples) < len(attempt.gpus) or not all(map(node.is_read, cards)):
            watch.note_cards(["working" if attempt.job.id in straying else "unknown"], seconds)
            watch.minutes_pct = ()
            continue
        watch.note_cards([stalls.card_state(node, attempt, card) for card in cards], seconds)
        watch.holds_memory = max(_memory_share(attempt, card) for card in cards)
        own_pcts = [pct for card in cards if (pct := _own_pct(attempt, card)) is not None]
        own_pct = statistics.fmean(own_pcts) if len(own_pcts) == len(cards) else None
        for card in cards if len(cards) > 1 else ():
            watch.utilization_by_card.setdefault(card.info.uuid, Mean()).add(_own_pct(attempt, card), seconds)
        watch.note_utilization(own_pct, max(sample.utilization_pct or 0.0 for sample in samples), seconds)


def _own_pct(attempt: Attempt, card: Card) -> float | None:
    if len(card.job_ids) > 1 or card.occupancy.outside_work:
        return card.utilization_of(attempt.job.id)
    return card.sample.utilization_pct if card.sample else None


def _memory_share(attempt: Attempt, card: Card) -> float:
    """Return the share of the card that the job holds, or that is in use if NVML does not say by whom."""
    assert card.sample is not None
    sizes = [each.used_mib for each in card.sample.processes or () if each.job_id == attempt.job.id]
    is_known = card.sample.processes is not None and None not in sizes and (sizes or card.occupancy.is_traced)
    held_mib = sum(filter(None, sizes)) if is_known else card.sample.used_mib or 0
    return held_mib / card.info.capacity_mib if card.info.capacity_mib else float(bool(held_mib or sizes))


def review(node: Node) -> Iterator[Action]:
    for attempt in node.running.values():
        # The warnings of a job that is being ended stay as they are: its last words are no recovery.
        if not (attempt.state.is_ending and attempt.troubles):
            yield from update(node, attempt)
        for trouble in attempt.job.request.stop_if or ():
            if trouble != "stalled" or attempt.has_stalled_as_a_whole:
                yield from _stop_for(node, attempt, trouble)


def update(node: Node, attempt: Attempt) -> Iterator[Action]:
    watch, job_id = attempt.meter.watch, attempt.job.id
    if stalled := stalls.follow(node, attempt):
        watch.minutes_pct = ()  # or it would count as starved once it goes on
    found = (stalled, _bad_loss_warning(attempt), _starved(attempt))
    attempt.troubles = {reason.code: reason for reason in found if reason}
    for code in watch.warned_of:
        if code not in attempt.troubles:
            yield Withdraw(job_id, code)
            yield from () if stalled and code == "starved" else [Note(because(RECOVERED[code]), job_id)]
    yield from (Note(reason, job_id) for code, reason in attempt.troubles.items() if code not in watch.warned_of)
    watch.warned_of = tuple(attempt.troubles)


def at_the_end(attempt: Attempt, outcome: Outcome) -> Iterator[Action]:
    """Keep the warnings that explain how the job has ended. One that ended well by itself had not stalled."""
    watch, has_succeeded = attempt.meter.watch, outcome.cause == "exited" and outcome.exit_code == 0
    stalled = None if has_succeeded else attempt.troubles.get("stalled")
    if has_succeeded:
        watch.longest_lull_s = max(watch.longest_lull_s, watch.lull_s)
    bad_loss = _bad_loss_warning(attempt)
    if attempt.job.bad_loss and not (bad_loss or outcome.had_finite_loss):  # it may have only loaded what it had saved
        bad_loss = because("not_finite", evidence=attempt.job.bad_loss)
    if bad_loss and "not_finite" not in watch.warned_of:
        yield Note(bad_loss, attempt.job.id)
    attempt.troubles = {reason.code: reason for reason in (stalled, bad_loss) if reason}


def _stop_for(node: Node, attempt: Attempt, trouble: Trouble) -> Iterator[Action]:
    """End the job if it has this warning. One that is being queued again is judged when it next runs."""
    is_leaving = attempt.state.is_ending and not (attempt.state.ending and attempt.state.ending.why == "makes_way")
    if (warning := attempt.troubles.get(trouble)) and not is_leaving:
        yield from orders.end_after_saving(node, attempt, orders.ending_for(ENDED_FOR[trouble], warning))


def _bad_loss_warning(attempt: Attempt) -> Reason | None:
    if not (loss := attempt.meter.watch.bad_loss):
        return None
    if attempt.job.bad_loss and not loss.was_finite:  # it began in an earlier attempt
        return because("not_finite", evidence=attempt.job.bad_loss)
    after = f"{duration_text(loss.since_s)} into its run"
    since = f"step {loss.step:.10g}, {after}" if loss.step else after
    return because("not_finite", evidence=f"its {loss.name} has been {loss.value} since {since}")


def _starved(attempt: Attempt) -> Reason | None:
    request, watch = attempt.job.request, attempt.meter.watch
    is_meant_to_wait = request.is_service or request.is_worker or request.fraction or request.declared_class == "light"
    if (pct := watch.recent_pct) is None or is_meant_to_wait or (request.has_terminal and not watch.holds_memory):
        return None
    if "starved" in watch.warned_of:
        is_starved = pct < card_use.FED_ABOVE_PCT
    else:
        may_be_stalling = watch.lull_s > BEFORE_A_STALL_S and watch.host is not None
        is_starved = pct < card_use.STARVED_BELOW_PCT and max(watch.minutes_pct) < 2 * pct + 10 and not may_be_stalling
    why = card_use.what_it_waits_for(watch.load, pct, bool(watch.holds_memory)) if is_starved else None
    return because("starved", utilization=pct / 100, why=why) if why else None
