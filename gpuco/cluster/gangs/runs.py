"""Keeps a run for each job across nodes that has been given its nodes."""

from __future__ import annotations

import random
import secrets
from collections import Counter
from collections.abc import Sequence

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.gangs import strays, traffic
from gpuco.cluster.gangs.run import GangRun
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason
from gpuco.queue.store.records import AttemptRecord, DecisionRecord, PartRecord
from gpuco.schedule.gang import Gang, Part, hold_s


class GangRuns:
    def __init__(self, coordinator: Coordinator) -> None:
        self.by_job: dict[int, GangRun] = {}
        self._coordinator = coordinator
        self._failed_holds: Counter[int] = Counter()  # by job
        self._watched: set[int] = set()  # the jobs whose traffic is or was being measured
        for record in coordinator.store.jobs.running():
            if record.attempts[-1].gang:
                self._follow(record.job.id, record.attempts[-1])
        coordinator.tasks.start(strays.end_strays(coordinator))

    @property
    def gathering(self) -> list[GangRun]:
        return [run for run in self.by_job.values() if not run.gang.is_committed]

    def begin(self, job: Job, nodes: Sequence[str], lead: int | None, why: Reason, details: Sequence[Reason]) -> None:
        """`nodes` has the workers' by rank, and then the servers'."""
        coordinator, jobs = self._coordinator, self._coordinator.store.jobs
        first_s = coordinator.node.config.cluster.hold_s * coordinator.clock.speed
        timeout_s = hold_s(first_s, self._failed_holds[job.id], random.random())
        gang = Gang((Part(),) * len(nodes), job.request.nodes, timeout_s, lead)
        parts = tuple(PartRecord(node, secrets.token_hex(16)) for node in nodes)
        with coordinator.changing() as now:
            number = max((number for _, number in jobs.attempts_of([job.id])), default=0) + 1
            jobs.move([job.id], "running", why, now)
            jobs.save_attempt(job.id, attempt := AttemptRecord(number, (), (), now, "", gang=gang, parts=parts))
            coordinator.store.decisions.add(now, [job.id], DecisionRecord.of("start", why, state="running"))
            for detail in details:
                coordinator.store.decisions.add(now, [job.id], DecisionRecord.of("why_here", detail))
        coordinator.bound[job.id] = job
        self._follow(job.id, attempt)

    def _follow(self, job_id: int, attempt: AttemptRecord) -> None:
        self.by_job[job_id] = GangRun(self._coordinator, job_id, attempt, lambda: self._review(self.by_job[job_id]))

    def _review(self, run: GangRun) -> None:
        gang, job_id = run.gang, run.job_id
        if run.is_over:
            del self.by_job[job_id]
            self._watched.discard(job_id)
            if gang.called_off and gang.called_off.code == "hold_over":
                self._failed_holds[job_id] += 1
        elif all(part.has_run for part in gang.parts) and job_id not in self._watched:
            self._watched.add(job_id)
            del self._failed_holds[job_id]
            self._coordinator.tasks.start(
                traffic.learn(self._coordinator, run.job, run.nodes, lambda: self._is_alone(run))
            )

    def _is_alone(self, run: GangRun) -> bool:
        others = (each for each in self.by_job.values() if each is not run and each.gang.is_committed)
        return not run.gang.is_ending and all(set(run.nodes).isdisjoint(each.nodes) for each in others)
