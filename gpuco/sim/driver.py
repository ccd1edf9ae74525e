"""Runs the real core against a simulated node, in virtual time."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpuco.common.errors import InputError
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.tree import MIN_KINDS, REFIT_AT_GROWTH, fit_tree
from gpuco.model.config import Config, PowerSettings
from gpuco.model.gpu import ProbeResult
from gpuco.model.job import Job, Outcome
from gpuco.model.policy import Policy
from gpuco.schedule import actions, events
from gpuco.schedule.core import Core
from gpuco.schedule.power import floors
from gpuco.sim.cluster import Cluster
from gpuco.sim.recorded_cluster import SAMPLE_INTERVAL_S, RecordedCluster
from gpuco.sim.scenario import Scenario, SimJob
from gpuco.sim.stories import Story, StoryRecorder

SAMPLES_PER_JOB, MAX_STEP_S = 200, 30.0
CONTROL_STEP_S = 2.0  # the longest at which power limits are still controlled well
SETTLED_S = 600.0  # an idle node stops changing after this long
NEVER_STALE_S = 1e12
SHORTEST_COUNTED_RUN_S = 600.0  # or the shortest jobs would dominate the mean slowdown


@dataclass(frozen=True)
class Measures:
    mean_completion_s: float
    """The mean time from a job's submission to its end. A recorded run that fails as its recording did counts like any
    other."""
    tail_completion_s: float
    """The 95th percentile of those times."""
    mean_slowdown: float
    """The mean of each job's completion time divided by its run time. A run counts as at least 10 minutes, and a ratio
    as at least 1."""
    longest_wait_s: float
    """The longest time from a job's submission to the start of its last attempt."""
    longest_delay_s: float
    """The same, with the time for which the job was suspended added."""
    makespan_s: float
    """The time from the first submission to the last end."""
    utilization: float
    """The share of that time in which a card had a job, from 0 to 1."""
    throttled_s: float | None
    """How long heat slowed the cards, summed over them. Null where heat is not simulated, as for a trace or recorded
    runs."""
    energy_wh: float | None
    """The energy that the cards used. Null in the same cases."""
    peak_c: float | None
    """The highest temperature of any card. Null in the same cases."""
    peak_w: float | None
    """The highest power of all cards together. Null in the same cases."""
    out_of_memory: int
    """The number of attempts that ended because their simulated card had no room."""
    unfinished: int
    """The number of jobs that never ran, or that a full card ended for good. The completion times leave them out."""


def simulate(scenario: Scenario, policy: Policy, config: Config) -> Measures:
    return _warmed_up(scenario, policy, config).play(scenario.jobs)


def simulate_in_detail(scenario: Scenario, policy: Policy, config: Config) -> tuple[Measures, list[Story]]:
    driver = _warmed_up(scenario, policy, config)
    recorder = driver.record_stories()
    return driver.play(scenario.jobs), [recorder.story_of(sim_job) for sim_job in scenario.jobs]


def _warmed_up(scenario: Scenario, policy: Policy, config: Config) -> Driver:
    driver = Driver(scenario, policy, config)
    if scenario.warm_up:
        driver.play(scenario.warm_up)
        driver.pass_time(SETTLED_S)
    return driver


class Driver:
    def __init__(
        self,
        scenario: Scenario,
        policy: Policy,
        config: Config,
        knowledge: Knowledge | None = None,
        step_s: float | None = None,
    ) -> None:
        self._has_physics = scenario.has_physics
        # Long jobs are sampled less often, so that a week does not take 600,000 steps.
        self._step_s = step_s or min(
            MAX_STEP_S, max(1.0, statistics.fmean(job.run_s for job in scenario.jobs) // SAMPLES_PER_JOB)
        )
        if scenario.budget_w:
            config = replace(config, power=PowerSettings(scenario.budget_w))
        if scenario.has_physics and not step_s and (policy.sets_power_limits or config.power.budget_w):
            self._step_s = min(self._step_s, CONTROL_STEP_S)
        interval_s = self._step_s if self._has_physics else SAMPLE_INTERVAL_S if scenario.is_recorded else NEVER_STALE_S
        config = replace(config, sample_interval_s=interval_s)
        has_users = scenario.has_users and policy.order.rank_by == "run_time"  # a plain FIFO queue knows no users
        self.core = Core(policy, config, knowledge, has_users=has_users)
        self.node = self.core.node
        self._cluster = RecordedCluster(scenario) if scenario.is_recorded else Cluster(scenario)
        self._stories: StoryRecorder | None = None
        self._now = self._idle_s = 0.0
        self._wake_at = math.inf
        self._sim_jobs: dict[int, SimJob] = {}
        self.started_at: dict[int, float] = {}
        self.ended_at: dict[int, float] = {}
        self._suspended_s: dict[int, float] = {}
        self._checkpointed_s: dict[int, float] = {}
        self._out_of_memory, self._peak_c = 0, 0.0
        self._tree_due_at_kinds = MIN_KINDS
        self._feed([events.Discovered(self._cluster.gpus), self._sampled(range(len(scenario.cards)))])
        if problem := floors.shortfall(self.node, config.power.budget_w):
            raise InputError(problem)

    def play(self, jobs: Sequence[SimJob], on_submitted: Callable[[Job], None] = lambda _: None) -> Measures:
        """Run the jobs to their end. `on_submitted` is called for each, after the cycle that follows its arrival."""
        began_at, cards = self._now, self._cluster.physics.cards
        arrivals = deque(
            sorted(
                (replace(j, job=replace(j.job, submitted_at=j.job.submitted_at + began_at)) for j in jobs),
                key=lambda j: j.job.submitted_at,
            )
        )
        self.pass_time(arrivals[0].job.submitted_at - began_at)  # the measures begin with the first job
        self._sim_jobs = {sim_job.job.id: sim_job for sim_job in arrivals}
        self.started_at, self.ended_at, self._out_of_memory, self._peak_c, self._cluster.busy_s = {}, {}, 0, 0.0, 0.0
        self._cluster.physics.peak_w = 0.0
        for card in cards:
            card.throttled_s = card.energy_j = 0.0
        node = self.node
        while arrivals or node.running or (node.backlog.jobs and (self._wake_at < math.inf or self._is_settling)):
            due = []
            while arrivals and arrivals[0].job.submitted_at <= self._now:
                due.append(arrivals.popleft().job)
            self._feed([events.Submitted(tuple(due))] if due else [])
            for job in due:
                on_submitted(job)
            self._step(arrivals[0].job.submitted_at if arrivals else math.inf)
        return self._measures()

    def record_stories(self) -> StoryRecorder:
        """Follow each job that starts from now on."""
        self._stories = StoryRecorder(self.core, self._cluster, self._now)
        return self._stories

    def submit(self, sim_job: SimJob) -> None:
        self._sim_jobs[sim_job.job.id] = sim_job
        self._feed([events.Submitted((sim_job.job,))])

    def next_change_at(self) -> float:
        """Return the time of the node's next change, or of its next sample if that is earlier."""
        return min(self._wake_at, self._now + max(1e-6, min(self._cluster.pace(), self._step_s)))

    def pass_time(self, seconds: float) -> None:
        self.run_until(self._now + seconds)

    def run_until(self, until: float) -> None:
        while self._now < until:
            self._step(until)

    @property
    def _is_settling(self) -> bool:
        return self._has_physics and self._idle_s < SETTLED_S

    def _step(self, until: float) -> None:
        cluster = self._cluster
        is_sampled = self._has_physics and (cluster.processes or self._is_settling)
        next_at = min(
            until, self._wake_at, self._now + cluster.pace(), self._now + self._step_s if is_sampled else math.inf
        )
        if next_at == math.inf:
            return
        if self._stories:
            self._stories.before_step(self._now, max(next_at, self._now))
        seconds, self._now = max(0.0, next_at - self._now), max(next_at, self._now)
        self._idle_s = 0.0 if cluster.processes else self._idle_s + seconds
        before = {job_id: process.load.cards for job_id, process in cluster.processes.items()}
        new_events = list(cluster.advance(seconds, self._now, self._step_s if is_sampled else max(seconds, 1.0)))
        vacated = {index for job_id, cards in before.items() if job_id not in cluster.processes for index in cards}
        has_events = bool(new_events) or self._now >= min(until, self._wake_at)
        if (indices := cluster.cards_to_sample(vacated, has_events)) is not None:
            self._feed([*new_events, self._sampled(indices)])

    def _sampled(self, indices: Sequence[int]) -> events.Sampled:
        samples = tuple(self._cluster.sample(index, self._now) for index in indices)
        self._peak_c = max([self._peak_c, *(sample.temperature_c or 0.0 for sample in samples)])
        return events.Sampled(samples)

    def _feed(self, batch: list[events.Event]) -> None:
        while batch:
            self._wake_at = math.inf
            decided = self.core.handle(self._now, *batch)
            batch = [event for action in decided for event in self._carry_out(action)]
            if self._stories:
                self._stories.record(self._now, decided)

    def _carry_out(self, action: actions.Action) -> list[events.Event]:
        cluster = self._cluster
        match action:
            case actions.Start(job, gpus):
                cluster.start(self._sim_jobs[job.id], gpus, self._checkpointed_s.pop(job.id, 0.0))
                self.started_at[job.id] = self._now
                is_listed = job.request.suspendable and not self._has_physics
                samples = [self._sampled([cluster.index_of[gpus[0]]])] if is_listed else []
                return [
                    events.Launched(job.id, job.fingerprint),
                    cluster.processes[job.id].enter("running", self._now),
                    *samples,
                ]
            case actions.Direct(job_id, order, None) if job_id in cluster.processes:
                return cluster.processes[job_id].obey(order, self._now)
            case actions.Direct(job_id) if job_id in cluster.processes:  # it is pre-empted, and saves at once
                process = cluster.processes.pop(job_id)
                self._checkpointed_s[job_id] = max(0.0, process.done_s - process.sim_job.workload.setup_s)
                return [events.Exited(job_id, Outcome("preempted", self._now, 0)), self._sampled(process.load.cards)]
            case actions.SetPowerLimit(uuid, limit_w):
                card = cluster.physics.cards[cluster.index_of[uuid]]
                card.power_limit_w = limit_w or card.rated_w
            case actions.WakeAt(at):
                self._wake_at = at
            case actions.Probe(uuid):
                return [events.Probed(uuid, ProbeResult("works"))]
            case actions.Finish():
                return self._finish(action)
        return []

    def _finish(self, finish: actions.Finish) -> list[events.Event]:
        """Count a job that has come to its own end. For a recorded run, that may be a failure."""
        job_id = finish.job_id
        if job_id in self._cluster.out_of_memory:
            self._out_of_memory += 1
        elif finish.state == "done" or (finish.state != "queued" and self._sim_jobs[job_id].recording):
            self.ended_at[job_id], self._suspended_s[job_id] = finish.ended_at, finish.usage.suspended_s or 0.0
            return self._fit_tree()
        return []

    def _fit_tree(self) -> list[events.Event]:
        """Refit the run-time tree as often as the agent's worker would."""
        node = self.core.node
        histories = node.knowledge.histories
        if node.policy.order.rank_by != "run_time" or len(histories) < self._tree_due_at_kinds:
            return []
        self._tree_due_at_kinds = math.ceil(REFIT_AT_GROWTH * len(histories))
        tree = fit_tree({kind: history.runs for kind, history in histories.items()})
        return [events.TreeFitted(tree)] if tree else []

    def _measures(self) -> Measures:
        cards = self._cluster.physics.cards
        submitted_at = {job_id: sim_job.job.submitted_at for job_id, sim_job in self._sim_jobs.items()}
        completions_s = sorted(at - submitted_at[job_id] for job_id, at in self.ended_at.items()) or [0.0]
        slowdowns = [
            max(1.0, (at - submitted_at[job_id]) / max(SHORTEST_COUNTED_RUN_S, self._sim_jobs[job_id].run_s))
            for job_id, at in self.ended_at.items()
        ]
        waits_s = {job_id: at - submitted_at[job_id] for job_id, at in self.started_at.items()}
        makespan_s = max(self.ended_at.values(), default=self._now) - min(submitted_at.values())
        return Measures(
            mean_completion_s=statistics.fmean(completions_s),
            tail_completion_s=completions_s[math.ceil(0.95 * len(completions_s)) - 1],
            mean_slowdown=statistics.fmean(slowdowns or [1.0]),
            longest_wait_s=max(waits_s.values(), default=0.0),
            longest_delay_s=max((s + self._suspended_s.get(i, 0.0) for i, s in waits_s.items()), default=0.0),
            makespan_s=makespan_s,
            utilization=self._cluster.busy_s / len(cards) / makespan_s if makespan_s else 0.0,
            throttled_s=sum(card.throttled_s for card in cards) if self._has_physics else None,
            energy_wh=sum(card.energy_j for card in cards) / 3600 if self._has_physics else None,
            peak_c=self._peak_c if self._has_physics else None,
            peak_w=self._cluster.physics.peak_w if self._has_physics else None,
            out_of_memory=self._out_of_memory,
            unfinished=len(self._sim_jobs) - len(self.ended_at),
        )
