"""Requests about what this node has learned of its own cards, and from its profiler."""

from __future__ import annotations

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.common.errors import InputError
from gpuco.learn import classify
from gpuco.model.gpu import Counters
from gpuco.model.profile import Run
from gpuco.protocol.replies.profiles import NodeProfile
from gpuco.queue.handlers.profiles import replace_runs


def node_profile(caller: NodeCaller) -> NodeProfile:
    knowledge = caller.queue.node.knowledge
    return {
        "contention": knowledge.slowdowns.contention,
        "contention_error": knowledge.slowdowns.contention_error,
        "card_speeds": knowledge.card_speeds,
        "tree_kinds": knowledge.tree.kinds if knowledge.tree else None,
    }


def remember_counters(caller: NodeCaller, job: str, counters: Counters) -> list[str]:
    """Store what a profiler measured of a job as a run of its kind."""
    record, verdict = caller.record(job), classify.by_counters(counters)
    profiled = record.job
    if profiled.kind.user != caller.user:
        raise InputError(f"Job {job} is not yours.")
    run = Run(
        verdict.job_class,
        verdict.confidence,
        verdict.source,
        gpus=profiled.request.gpus,
        ended_at=round(caller.queue.node.now, 2),
        fingerprint=profiled.fingerprint,
        arguments=profiled.arguments,
    )
    return replace_runs(caller, {profiled.kind: (*caller.queue.node.knowledge.runs_of(profiled.kind), run)})
