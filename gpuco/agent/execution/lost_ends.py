"""Holds the jobs that a restored or recovered database has as running, when nothing says how they ended."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.store import NodeStore
from gpuco.model.job import Outcome
from gpuco.protocol.reasons import because
from gpuco.queue.ports import Ports
from gpuco.queue.store.salvage import MAY_MISS_ENDS


def hold_jobs_with_lost_ends(store: NodeStore, ports: Ports) -> None:
    """End their attempts where the database last saw them. A job with a journal or a supervisor is left to adopt."""
    if not store.get_value(MAY_MISS_ENDS):
        return
    saved = store.spans()
    with store.transaction:
        for record in store.jobs.running():
            job, attempt = record.job, record.attempts[-1]
            if link := ports.launcher.connect(name := f"{job.id}.{attempt.number}"):
                link.close()
            elif ports.launcher.read_journal(name) is None:
                spans = (each for each in saved.spans if (each.job_id, each.attempt_at) == (job.id, attempt.started_at))
                gpu_s = sum((each.earlier_s + each.charged_s(saved.at) for each in spans), 0.0)
                outcome = Outcome("end_unknown", max(attempt.started_at, saved.at))
                store.jobs.save_attempt(job.id, replace(attempt, meter=None, outcome=outcome, gpu_s=gpu_s))
                store.groups.charge(job.group, gpu_s)
                store.jobs.move([job.id], "held", because("recovered"), ports.clock.now())
        store.set_value(MAY_MISS_ENDS, False)
