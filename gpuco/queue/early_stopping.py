"""Stops the hopeless runs of sweeps that have --stop-early, on a node and in a cluster alike."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sqlite3

from gpuco.learn.early_stop import Course, Hopeless, judge
from gpuco.model.job import Job
from gpuco.queue.service import QueueService

EVERY_S, MIN_EVERY_REAL_S = 1.0, 0.1
MAX_PEERS = 100  # the latest to have started
_WATCHED = "state = 'running' AND ending IS NULL AND json_extract(job, '$.request.stop_early') IS NOT NULL"


class EarlyStopping:
    def __init__(self, queue: QueueService) -> None:
        self._queue, self._jobs = queue, queue.store.jobs
        self._ended: dict[tuple[int, float, str], Course | None] = {}  # by job, the time of its end, and the goal

    async def run(self) -> None:
        queue = self._queue
        while True:
            seen = queue.changed.count
            if job_ids := self._jobs.ids_where(f"{_WATCHED} AND +group_id IS NOT NULL"):
                with contextlib.suppress(sqlite3.OperationalError):  # a full disk; the next round tries again
                    await self._review(self._jobs.for_the_core(job_ids))
            else:
                await queue.changed.after(seen)
            await asyncio.sleep(max(MIN_EVERY_REAL_S, queue.clock.real_s(EVERY_S)))

    async def _review(self, jobs: list[Job]) -> None:
        sweeps: dict[tuple[int, str], list[int]] = {}
        for job in jobs:
            sweeps.setdefault((job.group or 0, job.request.stop_early or ""), []).append(job.id)
        known, self._ended = self._ended, {}
        for (group_id, goal), job_ids in sweeps.items():
            name, _, direction = goal.rpartition(":")
            courses = await self._courses(group_id, goal, job_ids, known)
            for job_id in (job_id for job_id in job_ids if job_id in courses):
                others = [course for other_id, course in courses.items() if other_id != job_id]
                found = judge(courses[job_id], others, direction == "max")
                if found and self._jobs.any_where(f"id = ? AND {_WATCHED}", job_id):  # it may have ended meanwhile
                    self._queue.stop_early(job_id, _evidence(name, found))

    async def _courses(
        self, group_id: int, goal: str, job_ids: list[int], known: dict[tuple[int, float, str], Course | None]
    ) -> dict[int, Course]:
        """Return the courses of these jobs and of their peers. Those of ended jobs are read only once."""
        name, _, direction = goal.rpartition(":")
        has_run = (
            "group_id = ? AND EXISTS (SELECT 1 FROM attempts WHERE job_id = id) AND +state NOT IN ('queued', 'held')"
        )
        ids = {*job_ids, *self._jobs.ids_where(has_run, group_id, order="id DESC", most=MAX_PEERS)}
        states, ends_at = self._jobs.column_of("state", ids), self._jobs.column_of("ended_at", ids)
        keys = {job_id: (job_id, ended_at, goal) for job_id, ended_at in ends_at.items()}
        courses = {job_id: known[key] for job_id, key in keys.items() if key in known}
        unread = [job_id for job_id in keys if job_id not in courses]
        for job_id, curves in (await self._queue.curves_of(unread, [name])).items():
            points = curves.get(name)
            courses[job_id] = Course(points, direction == "max", states[job_id] == "done") if points else None
        self._ended |= {keys[job_id]: course for job_id, course in courses.items() if ends_at[job_id]}
        return {job_id: course for job_id, course in courses.items() if course}


def _evidence(name: str, found: Hopeless) -> str:
    best = f"{found.best:.6g}" if math.isfinite(found.best) else "not finite"
    peers = f"the median of {found.peers} runs that got as far was {found.median:.6g}"
    return f"at {found.share:.0%} of the way its best {name} was {best}, and {peers}"
