"""Stops using a card that answers but cannot run jobs, so that the whole queue does not fail on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpuco.model.gpu import DeviceError, Fault, ProbeResult
from gpuco.model.job import Job, Outcome
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.actions import Action, Note, Probe
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

FAILURES_IN_A_ROW = 3
QUICK_FAILURE_S = 120.0
QUARANTINE_S = 900.0


def fault_reason(node: Node, fault: Fault) -> Reason:
    if fault.xid is not None:
        return because("fatal_xid", xid=fault.xid, meaning=fault.problem or "a fault")
    left_s = (fault.until or 0.0) - node.now
    if fault.problem:
        return because("probe_failed", problem=fault.problem, left_s=left_s)
    return because("failing", count=FAILURES_IN_A_ROW, left_s=left_s)


def after_sample(node: Node, card: Card, errors: tuple[DeviceError, ...]) -> Iterator[Action]:
    uuid = card.info.uuid
    if (fault := node.faults.get(uuid)) and fault.until is not None and node.now >= fault.until:
        if not fault.problem:
            del node.faults[uuid]
            yield Note(because("undrained"), gpu=uuid)
        else:
            node.faults[uuid] = replace(fault, until=node.now + QUARANTINE_S)
            yield Probe(uuid)
    for error in errors:
        yield from (Note(because("xid_on_its_card", xid=error.code, gpu=card.info.index), i) for i in card.job_ids)
        if error.needs_reset_for:
            yield _quarantine(node, card, Fault(xid=error.code, problem=error.needs_reset_for))
        else:
            yield Note(because("xid", xid=error.code), gpu=uuid)


def after_attempt(node: Node, attempt: Attempt, outcome: Outcome) -> Iterator[Action]:
    for card in node.cards_of(attempt):
        if outcome.exit_code == 0:
            card.device_failures = {}
        elif outcome.device_error:
            if outcome.ended_at - attempt.started_at <= QUICK_FAILURE_S:
                card.device_failures[attempt.job.id] = attempt.started_at
            card.suspect_job = attempt.job
            yield Probe(card.info.uuid)


def after_probe(node: Node, uuid: str | None, result: ProbeResult) -> Iterator[Action]:
    problem = result.problem if result.verdict == "host_fault" else None
    if problem != node.cuda_problem:
        node.cuda_problem = problem
        yield Note(because("no_cuda", problem=problem) if problem else because("cuda_back"))
    if not (card := node.cards.get(uuid or "")):
        return
    job, card.suspect_job, fault = card.suspect_job, None, node.faults.get(card.info.uuid)
    if result.verdict != "unknown":
        card.device_failures = {}
    if fault:
        if fault.xid is None and fault.problem and result.verdict != "card_fault":
            del node.faults[card.info.uuid]
            yield Note(because("undrained"), gpu=uuid)
    elif result.verdict == "card_fault":
        yield _quarantine(node, card, Fault(until=node.now + QUARANTINE_S, problem=result.problem))
    elif job and len(card.device_failures) >= FAILURES_IN_A_ROW and _works_elsewhere(node, card, job):
        yield _quarantine(node, card, Fault(until=node.now + QUARANTINE_S))


def _works_elsewhere(node: Node, card: Card, job: Job) -> bool:
    """Whether the same code has outlasted the failures on another card. Without a probe, only that clears the job."""
    second_began_at = sorted(card.device_failures.values())[1 - FAILURES_IN_A_ROW]
    return any(
        (each.job.kind, each.job.fingerprint) == (job.kind, job.fingerprint) and each.started_at < second_began_at
        for each in node.running.values()
        if each.gpus and card.info.uuid not in each.gpus
    )


def _quarantine(node: Node, card: Card, fault: Fault) -> Note:
    node.faults[card.info.uuid] = fault
    return Note(fault_reason(node, fault), gpu=card.info.uuid)
