"""Requests about the node's place in its lab: the lab's rules, working alone, and leaving."""

from __future__ import annotations

import asyncio

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.common.errors import GpucoError, InputError, NotAllowedError
from gpuco.model.job import OPEN_STATES
from gpuco.model.lab import LabRules
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.lab import NodeInLab
from gpuco.queue.store.job_rows import in_states

HEAD_SILENT_S = 8.0  # real time. A head that lives asks something every second.
LATE_MESSAGE_S = 0.2


def sync_lab(head: NodeCaller, rules_version: float | None, sealed_rules: str | None = None) -> NodeInLab:
    """Take the lab's rules, if they are newer than ours. The head's own node gives them instead."""
    lab, agent = lab_of(head), head.queue
    reply: NodeInLab = {"is_leaving": lab.is_leaving, "rules_version": None, "rules": None, "sealed_rules": None}
    if lab.node.is_head:
        if (rules := lab.own_rules(agent.node.config, agent.node.policy)).version != rules_version:
            reply["rules"], reply["sealed_rules"] = to_plain(rules.for_coordinator), lab.seals.seal(rules)
    elif sealed_rules:
        rules = lab.seals.open(LabRules, sealed_rules)
        if not lab.rules or rules.version > lab.rules.version:
            agent.membership.follow(lab, rules)
    if lab.works_alone:
        lab.set_works_alone(False)
    reply["rules_version"] = lab.rules.version if lab.rules else None
    return reply


def release_node(head: NodeCaller) -> None:
    if not (lab := lab_of(head)).is_leaving:
        raise NotAllowedError("This node has not asked to leave the lab.")
    head.queue.membership.leave(lab)


def is_head_silent(caller: NodeCaller) -> bool:
    return asyncio.get_running_loop().time() - lab_of(caller).heard_at > HEAD_SILENT_S


async def work_alone(caller: NodeCaller) -> None:
    caller.require_admin("let a node take work by itself")
    await asyncio.sleep(LATE_MESSAGE_S)
    heard_at = lab_of(caller).heard_at
    while not is_head_silent(caller):  # it may only just have died
        if lab_of(caller).heard_at != heard_at:
            raise GpucoError("The lab's head answers, so this node has no need to work alone.")
        await asyncio.sleep(LATE_MESSAGE_S)
    lab_of(caller).set_works_alone(True)
    caller.queue.feed()


def leave_lab(caller: NodeCaller, force: bool = False) -> list[str]:
    """Take no more of the lab's jobs, and return those that are still here. The head lets the node go after them."""
    caller.require_admin("take a node out of its lab")
    lab, jobs = lab_of(caller), caller.queue.store.jobs
    lab_ids = jobs.column_of("json_extract(job, '$.lab_id')", jobs.ids_where(in_states(OPEN_STATES)))
    if force:
        caller.queue.membership.leave(lab)
    elif lab.node.is_head:
        raise InputError("The head holds the lab's queue, so the lab ends when it leaves. To do that, add --force.")
    elif is_head_silent(caller):
        raise GpucoError(
            "The lab's head is out of reach, so it would not get this node's results and accounts. "
            "Wait for it, or add --force if it is gone for good."
        )
    else:
        lab.begin_leaving()
    return [f"c{lab_id}" for lab_id in dict.fromkeys(lab_ids.values()) if lab_id]
