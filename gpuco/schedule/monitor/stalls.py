"""Tells whether a job has stopped working: from its output, its cards, the host, and its kind's earlier runs."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from gpuco.common.units import duration_text
from gpuco.learn.heat import IDLE_PCT
from gpuco.learn.watch import CardState
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

# A collective that waits for a lost rank keeps a kernel running, but moves no memory and draws little power.
SPINNING_PCT, SPINNING_MEMORY_PCT, SPINNING_POWER_SHARE = 98.0, 0.5, 0.7
STALL_S = 300.0
UNSEEN_STALL_S = 600.0  # where its CPUs and disks cannot be seen, and nothing else explains the lull
UNSEEN_MEMORY_SHARE = 0.1  # with less on its card, it may well be preparing its data
TIMES_ITS_OWN, TIMES_ITS_KINDS = 3.0, 1.5  # the longest lull that was followed by more work
MOST_BEYOND_ITS_OWN_S = 1800.0


class Lull(NamedTuple):
    seconds: float
    cards: Literal["idle", "spinning"] = "idle"
    is_host_seen: bool = False


def card_state(node: Node, attempt: Attempt, card: Card) -> CardState:
    sample = card.sample
    if sample is None or sample.utilization_pct is None or not node.is_read(card):
        return "unknown"
    if sample.utilization_pct < IDLE_PCT:
        return "idle"
    # Work outside the queue may be the job's own, as that of a server which it calls.
    is_all_known = card.occupancy.is_traced and not card.occupancy.outside_work
    if is_all_known and len(card.job_ids) > 1 and card.utilization_of(attempt.job.id) == 0:
        return "idle"
    if not is_all_known and (attempt.meter.seen or card.occupancy.outside_work):
        return "working" if card.utilization_of(attempt.job.id) else "unknown"
    is_cool = not (sample.power_w and sample.power_limit_w) or card.is_limited
    is_cool = is_cool or (sample.power_w or 0.0) < SPINNING_POWER_SHARE * (sample.power_limit_w or 0.0)
    moves_memory = sample.memory_utilization_pct is None or sample.memory_utilization_pct > SPINNING_MEMORY_PCT
    moves_memory |= card.info.unified_memory  # such a card always reports none
    return "spinning" if sample.utilization_pct >= SPINNING_PCT and is_cool and not moves_memory else "working"


def lull_of(attempt: Attempt, worked_s: float) -> Lull:
    """Return for how long the job has shown no sign of work."""
    watch = attempt.meter.watch
    if watch.silence is None or attempt.status.phase == "unsupervised":
        return Lull(0.0)
    host = None if attempt.job.request.in_container else watch.host  # its work may be in a daemon's children
    quiet_s = min(worked_s - watch.silence.since_s, host.until_s - host.disk_quiet_since_s if host else math.inf)
    if watch.spinning_s:  # its CPUs spin too
        return Lull(min(quiet_s, watch.spinning_s), "spinning", bool(host))
    if host and not watch.holds_memory:  # with one, its loggers may write on while it hangs
        quiet_s = min(quiet_s, host.until_s - host.wrote_at_s)
    resting_s = watch.resting_s if attempt.gpus else math.inf
    return Lull(
        min(quiet_s, resting_s, host.until_s - host.cpu_quiet_since_s if host else math.inf), "idle", bool(host)
    )


def follow(node: Node, attempt: Attempt) -> Reason | None:
    """Update the attempt's lulls, and return the warning if it has stalled."""
    watch, worked_s = attempt.meter.watch, attempt.limited_s(node.now)
    lull = lull_of(attempt, worked_s)
    if lull.seconds < watch.lull_s / 2:
        watch.longest_lull_s = max(watch.longest_lull_s, watch.lull_s)
    is_at_a_prompt = watch.silence is not None and watch.silence.after == "prompt"
    watch.lull_s = 0.0 if is_at_a_prompt else lull.seconds  # how long a person took says nothing of the job
    # What another run has shown meanwhile does not take a warning back.
    if lull.seconds < STALL_S or (not attempt.is_stalled and lull.seconds < _patience_s(node, attempt, lull)):
        watch.stalled_since_s = None
        return None
    watch.stalled_since_s = max(0.0, worked_s - lull.seconds)
    return because("stalled", evidence=_evidence(attempt, lull))


def _patience_s(node: Node, attempt: Attempt, lull: Lull) -> float:
    """Return how long this lull may last."""
    request, watch = attempt.job.request, attempt.meter.watch
    waits_by_design = request.is_worker or (request.has_terminal and not watch.holds_memory)  # for a call, or a command
    if request.is_service or (waits_by_design and lull.cards == "idle"):
        return math.inf
    if watch.silence and watch.silence.after == "prompt":
        return STALL_S
    of_its_kind_s = max((run.longest_lull_s or 0.0 for run in node.knowledge.runs_of(attempt.job.kind)), default=0.0)
    own_s = min(TIMES_ITS_OWN * watch.longest_lull_s, watch.longest_lull_s + MOST_BEYOND_ITS_OWN_S)
    usual_s = max(own_s, TIMES_ITS_KINDS * of_its_kind_s)
    if lull.is_host_seen or lull.cards == "spinning" or (watch.silence and watch.silence.after):
        return max(usual_s, STALL_S)
    return max(usual_s, UNSEEN_STALL_S) if watch.holds_memory >= UNSEEN_MEMORY_SHARE else math.inf


def _evidence(attempt: Attempt, lull: Lull) -> str:
    watch, several = attempt.meter.watch, len(attempt.gpus) > 1
    signs = ["it has printed nothing"]
    if lull.cards == "spinning":
        signs.append(f"{'a' if several else 'its'} card has spun at 100% with no memory traffic, as in an NCCL hang")
    elif attempt.gpus:
        signs.append(f"it has left its {'cards' if several else 'card'} idle")
    if lull.is_host_seen and lull.cards == "idle":
        is_blocked = watch.host and watch.host.waits_for_disk
        signs.append("it has waited for a disk or a file server" if is_blocked else "it has used almost no CPU or disk")
    last_words = {
        "prompt": "it waits at a debugger's prompt; ",
        "traceback": "it printed a traceback and did not exit; ",
    }
    listed = f"{', '.join(signs[:-1])} and {signs[-1]}" if signs[1:] else signs[0]
    return (
        f"{last_words.get((watch.silence and watch.silence.after) or '', '')}for {duration_text(lull.seconds)} {listed}"
    )
