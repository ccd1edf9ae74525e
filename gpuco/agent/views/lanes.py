"""Builds the timeline in `top`: what ran on each card lately, and what is planned for it."""

from __future__ import annotations

import math

from gpuco.agent.views.jobs import NodeViews
from gpuco.model.job import JobClass
from gpuco.protocol.replies.live import Bar, Lanes
from gpuco.queue.store.records import JobRecord
from gpuco.schedule.core import Core

SHORTEST_AHEAD_S, LONGEST_AHEAD_S = 240.0, 48 * 3600.0
MAX_PAST_JOBS = 400


class LanesBuilder:
    def __init__(self, core: Core) -> None:
        self._estimator = core.estimator
        self._past: dict[int, list[Bar]] = {}  # by job; kept, since the past does not change

    def build(self, views: NodeViews) -> Lanes:
        node, jobs, slots = views.node, views.store.jobs, views.plan.slots
        ahead_s = max((slot.end_at - node.now for slot in slots.values() if slot.end_at < math.inf), default=0.0)
        ahead_s = min(LONGEST_AHEAD_S, max(SHORTEST_AHEAD_S, ahead_s))
        since = node.now - (ahead_s / 2 if slots else 4 * SHORTEST_AHEAD_S)
        ended = jobs.ids_where("ended_at >= ?", since, order="ended_at DESC", most=MAX_PAST_JOBS)
        new_bars = {record.job.id: _bars(record) for record in jobs.get_all([i for i in ended if i not in self._past])}
        self._past = {job_id: self._past.get(job_id) or new_bars.get(job_id, []) for job_id in reversed(ended)}
        bars = [bar for its_bars in self._past.values() for bar in its_bars]
        for job_id, slot in slots.items():
            attempt = node.running.get(job_id)
            estimate = (
                self._estimator.behaviour(attempt) if attempt else self._estimator.expect(node.backlog.jobs[job_id])
            )
            bars.append(
                _bar(
                    job_id,
                    slot.gpus,
                    slot.start_at,
                    min(slot.end_at, node.now + LONGEST_AHEAD_S),
                    estimate.verdict.job_class,
                )
            )
        return {"since": since, "until": node.now + ahead_s, "bars": bars}


def _bars(record: JobRecord) -> list[Bar]:
    job_class: JobClass = record.usage.verdict.job_class if record.usage else "unknown"
    return [
        _bar(record.job.id, attempt.gpu_indices, attempt.started_at, attempt.outcome.ended_at, job_class)
        for attempt in record.attempts
        if attempt.outcome
    ]


def _bar(job_id: int, gpus: tuple[int, ...], start_at: float, end_at: float, job_class: JobClass) -> Bar:
    return {"id": job_id, "gpus": gpus, "start_at": start_at, "end_at": end_at, "class": job_class}
