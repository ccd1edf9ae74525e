"""Removes ended jobs, with their logs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuco.agent.service import Agent


def remove_jobs(agent: Agent, job_ids: Sequence[int]) -> None:
    """The logs go first, since that is how room is made on a full disk."""
    for job_id, number in agent.store.jobs.attempts_of(job_ids):
        Path(agent.home.log_of(job_id, number)).unlink(missing_ok=True)
    for job_id in job_ids:
        Path(agent.home.notify_log_of(job_id)).unlink(missing_ok=True)
    with agent.changing():
        agent.store.jobs.delete(job_ids)
