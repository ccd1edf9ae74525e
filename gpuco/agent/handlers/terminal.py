"""The request that `gpuco run` waits in."""

from __future__ import annotations

import asyncio

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.common.errors import InputError
from gpuco.model.job import ENDED_STATES, WAITING_STATES
from gpuco.protocol.reasons import because


async def attend(caller: NodeCaller, job: str) -> str | None:
    """Wait for the job's turn, and send a supervisor's descriptors. If the job ends first, return the reason."""
    agent, record = caller.queue, caller.record(job)
    job_id, terminals = record.job.id, agent.runner.terminals
    if not record.job.request.attached or record.job.kind.user != caller.user or terminals.is_attended(job_id):
        raise InputError(f"Job {job_id} does not wait for this terminal. Use `gpuco run`.")
    try:
        with terminals.attending(job_id, caller.connection_fd) as turn:
            turn.add_done_callback(lambda _: agent.changed.fire())
            while not turn.done():
                if agent.store.outcomes.state_of(job_id) in ENDED_STATES:
                    return caller.views.of(agent.store.known_jobs([job_id])[0])["reason"]
                await agent.changed.after(agent.changed.count)
    except asyncio.CancelledError:
        if not agent.ended.done() and agent.store.jobs.state_of(job_id) in WAITING_STATES:
            with agent.changing() as now:
                agent.lifecycle.move([job_id], "cancelled", because("terminal_gone"), now)
        raise
    return None
