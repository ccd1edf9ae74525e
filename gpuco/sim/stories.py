"""Follows each simulated job: its attempts, its warnings, and the time left that its user would have been shown.

It knows how long a job really takes, so it only watches. The core is never called for its sake, and decides the same
with it as without it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuco.learn.duration import Duration, Source
from gpuco.model.job import JobState
from gpuco.protocol.reasons import JOB_WARNINGS, AnyReason, Reason
from gpuco.schedule import actions
from gpuco.schedule.core import Core
from gpuco.sim.cluster import Cluster, Process
from gpuco.sim.scenario import INSTANT_S, SimJob

CHECKS_PER_RUN = 40  # of the time left; its half, its quarters and its tenths are among them
LEAST_CHECKS = 20  # a run that is cut short before it has these keeps those of its first seconds too


class TimeLeft(NamedTuple):
    t_s: float
    left_s: float
    source: Source


class JobWarning(NamedTuple):
    t_s: float
    at_s: float
    reason: Reason


@dataclass
class AttemptStory:
    gpus: tuple[int, ...]
    start_s: float
    end_s: float | None = None
    out_of_memory: bool = False  # its simulated card had no room
    reason: AnyReason | None = None  # of its end


@dataclass
class Story:
    """`t_s` is always the job's own time: its work since the end of its set-up. Other times are the scenario's."""

    sim_job: SimJob
    state: JobState = "queued"
    node: str | None = None
    t_s: float = 0.0  # how far its latest attempt got
    attempts: list[AttemptStory] = field(default_factory=list)
    warnings: list[JobWarning] = field(default_factory=list)  # all that were ever given
    checks: dict[float, TimeLeft] = field(default_factory=dict)  # by `t_s`

    @property
    def id(self) -> str | int:
        return self.sim_job.recording.id if self.sim_job.recording else self.sim_job.job.id

    @property
    def metrics(self) -> dict[str, float | None]:
        recording = self.sim_job.recording
        return recording.report_at(self.t_s + INSTANT_S).metrics if recording and self.attempts else {}

    @property
    def time_left(self) -> list[TimeLeft]:
        """The checks on its way to where it got. Where attempts overlap, they are the latest one's."""
        reached = {t_s: check for t_s, check in sorted(self.checks.items()) if t_s <= self.t_s + INSTANT_S}
        regular = [reached[t_s] for t_s in _regular_checks_s(self.sim_job) if t_s in reached]
        return regular if len(regular) >= LEAST_CHECKS else list(reached.values())


class StoryRecorder:
    def __init__(self, core: Core, cluster: Cluster, began_at: float) -> None:
        self._core, self._cluster, self._began_at = core, cluster, began_at
        self._stories: dict[int, Story] = {}
        self._due_s: dict[int, list[float]] = {}  # by running job: the checks that it has ahead of it, the next last

    def story_of(self, sim_job: SimJob) -> Story:
        return replace(self._stories.get(sim_job.job.id) or Story(sim_job), sim_job=sim_job)

    def record(self, now: float, decided: Iterable[actions.Action]) -> None:
        """Record what the core decided. Call it once the actions have been carried out."""
        at_s = now - self._began_at
        for action in decided:
            match action:
                case actions.Start(job):
                    self._start(self._cluster.processes[job.id], at_s)
                case actions.Note(reason, int(job_id)) if reason.code in JOB_WARNINGS:
                    story = self._stories[job_id]
                    story.warnings.append(JobWarning(story.t_s, at_s, reason))
                case actions.Finish(job_id, state, _, reason):
                    story = self._stories[job_id]
                    story.state, attempt = state, story.attempts[-1]
                    attempt.end_s, attempt.reason = at_s, reason
                    attempt.out_of_memory = job_id in self._cluster.out_of_memory
                    del self._due_s[job_id]

    def before_step(self, now: float, until: float) -> None:
        """Make the checks that fall into the next step, in which every job keeps its present speed."""
        for job_id, process in self._cluster.processes.items():
            story, due_s, workload = self._stories[job_id], self._due_s[job_id], process.sim_job.workload
            if process.status.is_in_suspension or not (speed := process.load.speed):
                continue
            from_s = process.done_s - workload.setup_s
            story.t_s = min(workload.work_s, from_s + (until - now) * speed)
            # A check at the step's very end waits for what happens then, unless that is the job's end.
            while due_s and (due_s[-1] < story.t_s - INSTANT_S or story.t_s >= workload.work_s - INSTANT_S):
                t_s = due_s.pop()
                left = self._left_at(job_id, now + max(0.0, t_s - from_s) / speed)
                story.checks[t_s] = TimeLeft(t_s, left.seconds, left.source)

    def _start(self, process: Process, at_s: float) -> None:
        sim_job = process.sim_job
        story = self._stories.setdefault(sim_job.job.id, Story(sim_job))
        story.state, story.t_s = "running", process.done_s - sim_job.workload.setup_s
        story.attempts.append(AttemptStory(process.load.cards, at_s))
        checks_s = {*_regular_checks_s(sim_job), *map(float, range(LEAST_CHECKS))}
        ahead_s = (t_s for t_s in checks_s if story.t_s <= t_s <= sim_job.workload.work_s)
        self._due_s[sim_job.job.id] = sorted(ahead_s, reverse=True)

    def _left_at(self, job_id: int, at: float) -> Duration:
        """Return what `show` would say at a time before the core's next call, and leave the core as it was."""
        node, estimator = self._core.node, self._core.estimator
        last_called_at, node.now = node.now, at
        estimator.invalidate_cache()
        left = estimator.left_to_show(node.running[job_id])
        node.now = last_called_at
        estimator.invalidate_cache()
        return left


def _regular_checks_s(sim_job: SimJob) -> list[float]:
    return [sim_job.workload.work_s * (number / CHECKS_PER_RUN) for number in range(CHECKS_PER_RUN)]
