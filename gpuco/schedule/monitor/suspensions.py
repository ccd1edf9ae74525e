"""Carries out what the cycle has decided about suspensions, and follows what the supervisors report of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuco.protocol.reasons import because
from gpuco.schedule.actions import Action, Note, Restore, Suspend
from gpuco.schedule.events import SuspensionChanged
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.node import Node
from gpuco.schedule.state.suspension import Suspension

RETRY_AFTER_REFUSAL_S = 600.0
MIN_REVIEW_S, REVIEW_SHARE = 60.0, 0.5  # of the time that a job has run


def suspend(node: Node, attempt: Attempt, for_job: int, held_mib: int) -> Iterator[Action]:
    if attempt.suspended:
        attempt.suspension = replace(attempt.suspension, for_job=for_job)
        yield Note(because("stays_suspended", job=for_job), attempt.job.id)
        return
    attempt.suspension, attempt.paused_by_heat = attempt.suspension.begun(node.now, for_job, held_mib), False
    yield from renew(node, attempt)
    yield Note(because("suspended_for", job=for_job), attempt.job.id)


def restore(node: Node, attempt: Attempt) -> Iterator[Action]:
    attempt.suspension = replace(attempt.suspension, phase="restoring", for_job=None)
    yield from renew(node, attempt)


def renew(node: Node, attempt: Attempt) -> Iterator[Action]:
    """Repeat the order that is in force, which renews a suspension's lease."""
    state = attempt.suspension
    if state.phase == "restoring":
        yield Restore(attempt.job.id)
        return
    for card in node.cards_of(attempt):
        # Without an agent, the job that was suspended last returns first, so that no two return at once.
        process, others = attempt.process_to_suspend(card), (each for each in node.tenants(card) if each is not attempt)
        borrowers = (
            each.job.id
            for each in others
            if each.suspension.phase != "suspended" or each.suspension.since > state.since
        )
        yield Suspend(attempt.job.id, state.number, process.pid if process else None, state.held_mib, tuple(borrowers))


def follow(node: Node, attempt: Attempt, change: SuspensionChanged) -> Iterator[Action]:
    state = attempt.suspension
    if change.number > state.number:  # the last agent did not get to store it
        state = Suspension("suspending", change.number, node.now, held_mib=attempt.meter.peak_mib or 0)
    if change.total_s is not None:
        attempt.meter.pace.suspended_s = change.total_s
    if change.number < state.number or state.phase == "running":
        return
    if change.phase != "running":
        attempt.suspension = state if state.phase == "restoring" else replace(state, phase=change.phase)
        if change.problem:
            yield Note(because("restore_waits", problem=change.problem), attempt.job.id)
        return
    if change.total_s is None:
        attempt.meter.pace.suspended_s += node.now - state.since
    attempt.suspension = state.ended(node.now, node.config.suspension)
    for card in node.cards_of(attempt):
        node.note_sharing(card)
    if change.has_failed:
        node.knowledge.unsuspendable.add(attempt.job.kind.short_id)
        yield Note(because("suspension_failed", problem=change.problem), attempt.job.id)
    elif change.problem:
        attempt.suspension = replace(attempt.suspension, protected_until=node.now + RETRY_AFTER_REFUSAL_S)
        yield Note(because("not_suspended", problem=change.problem), attempt.job.id)
    else:
        yield Note(because("restored"), attempt.job.id)


def review_at(node: Node) -> float:
    """Return when to decide again if nothing happens, since a job's rank changes as it runs."""
    suspended = [each for each in node.running.values() if each.suspended]
    if not (suspended or node.backlog.jobs):
        return math.inf
    able = (each for each in node.running.values() if each.job.request.suspendable and not each.suspended)
    times = [node.now + max(MIN_REVIEW_S, REVIEW_SHARE * each.limited_s(node.now)) for each in able]
    times += (each.suspension.since + node.config.suspension.max_s for each in suspended)
    return min((at for at in times if at > node.now), default=math.inf)
