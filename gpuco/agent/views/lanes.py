"""What ran on each card lately, and what is planned for it."""

from __future__ import annotations

from typing import Any

from gpuco.agent.service import Agent
from gpuco.queue.store.records import JobRecord
from gpuco.queue.views.job import JobViews

SHORTEST_AHEAD_S, LONGEST_AHEAD_S = 240.0, 48 * 3600.0
MOST_PAST_JOBS = 400


class Lanes:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._past: dict[int, list[dict[str, Any]]] = {}  # by job; kept, since the past does not change

    def view(self, views: JobViews) -> dict[str, Any]:
        node, jobs, slots = self._agent.node, self._agent.store.jobs, views.timeline
        ahead_s = max((slot.end_at - node.now for slot in slots.values()), default=0.0)
        ahead_s = min(LONGEST_AHEAD_S, max(SHORTEST_AHEAD_S, ahead_s))
        since = node.now - (ahead_s / 2 if slots else 4 * SHORTEST_AHEAD_S)
        ended = jobs.ids_where("ended_at >= ?", since, order="ended_at DESC", most=MOST_PAST_JOBS)
        news = {record.job.id: _bars(record) for record in jobs.get_all([i for i in ended if i not in self._past])}
        self._past = {job_id: self._past.get(job_id) or news.get(job_id, []) for job_id in reversed(ended)}
        bars = [bar for its_bars in self._past.values() for bar in its_bars]
        for job_id, slot in slots.items():
            attempt = node.running.get(job_id)
            estimate = (
                self._agent.estimator.behaviour(attempt)
                if attempt
                else self._agent.estimator.expect(node.backlog.jobs[job_id])
            )
            bars.append(_bar(job_id, slot.gpus, slot.start_at, slot.end_at, estimate.verdict.job_class))
        return {"since": since, "until": node.now + ahead_s, "bars": bars}


def _bars(record: JobRecord) -> list[dict[str, Any]]:
    job_class = record.usage.verdict.job_class if record.usage else "unknown"
    return [
        _bar(record.job.id, attempt.gpu_indices, attempt.started_at, attempt.outcome.ended_at, job_class)
        for attempt in record.attempts
        if attempt.outcome
    ]


def _bar(job_id: int, gpus: tuple[int, ...], start_at: float, end_at: float, job_class: str) -> dict[str, Any]:
    return {"id": job_id, "gpus": gpus, "start_at": start_at, "end_at": end_at, "class": job_class}
