"""Stops using a card that answers but cannot run jobs, so that the whole queue does not fail on it."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.model.gpu import Fault
from gpuco.model.job import Outcome
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.actions import Action, Note
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node

# The Xids after which a card needs a reset. Most others, such as 13, 31 and 43, are a program's own faults.
FATAL_XIDS = {
    48: "a double-bit ECC error",
    62: "a halted micro-controller",
    64: "a failed row remapping",
    74: "an NVLink error",
    79: "fallen off the bus",
    95: "an uncontained ECC error",
    119: "a GSP timeout",
    120: "a GSP error",
    140: "an unrecovered ECC error",
}
FAILURES_IN_A_ROW = 3
QUICK_FAILURE_S = 120.0
QUARANTINE_S = 900.0  # not permanent, since a job's own set-up can cause the same errors


def fault_reason(node: Node, fault: Fault) -> Reason:
    if fault.xid is None:
        return because("failing", count=FAILURES_IN_A_ROW, left_s=(fault.until or 0.0) - node.now)
    return because("fatal_xid", xid=fault.xid, meaning=FATAL_XIDS.get(fault.xid, "a fault"))


def after_sample(node: Node, card: Card, xids: tuple[int, ...]) -> Iterator[Action]:
    uuid = card.info.uuid
    if (fault := node.faults.get(uuid)) and fault.until is not None and node.now >= fault.until:
        del node.faults[uuid]
        yield Note(because("undrained"), gpu=uuid)
    for xid in dict.fromkeys(xids):
        yield from (Note(because("xid_on_its_card", xid=xid, gpu=card.info.index), job_id) for job_id in card.job_ids)
        if xid in FATAL_XIDS:
            node.faults[uuid] = Fault(xid=xid)
        yield Note(fault_reason(node, node.faults[uuid]) if xid in FATAL_XIDS else because("xid", xid=xid), gpu=uuid)


def after_attempt(node: Node, attempt: Attempt, outcome: Outcome) -> Iterator[Action]:
    for card in node.cards_of(attempt):
        if outcome.exit_code == 0:
            card.device_failures = 0
        elif outcome.device_error and outcome.ended_at - attempt.started_at <= QUICK_FAILURE_S:
            card.device_failures += 1
            if card.device_failures >= FAILURES_IN_A_ROW and card.info.uuid not in node.faults:
                node.faults[card.info.uuid] = fault = Fault(until=node.now + QUARANTINE_S)
                yield Note(fault_reason(node, fault), gpu=card.info.uuid)
