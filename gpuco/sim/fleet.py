"""Simulates several nodes, each with the real core, under the cluster's placer or a simpler rule."""

from __future__ import annotations

import copy
import heapq
import itertools
import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuco.learn.knowledge import Knowledge
from gpuco.model.config import Config
from gpuco.model.job import Job
from gpuco.model.policy import Policy
from gpuco.model.profile import WorkloadProfile
from gpuco.schedule.bid import Bid, bid
from gpuco.schedule.core import Core
from gpuco.schedule.placer import Placer, cluster_snapshot, next_in_line
from gpuco.sim import workloads
from gpuco.sim.driver import Driver
from gpuco.sim.scenario import CardSpec, Scenario, SimJob
from gpuco.sim.stories import Story

STRATEGIES = ("gpuco", "round-robin", "least-loaded")
STUDY_WORKLOADS = ("bert", "pagerank", "resnet50", "sgemm")
STEP_S = 3.0
WARM_UP_JOBS = 12  # run one by one beforehand, so that every node has learned from them


def steady_load(
    cards: Sequence[CardSpec], nodes: int, profiles: Mapping[str, WorkloadProfile], load: float, count: int, seed: int
) -> Scenario:
    """Build Poisson arrivals of the workloads in equal shares. `load` is the share of the cards that they need."""
    mean_s = statistics.fmean(profile.setup_s + profile.work_s for profile in profiles.values())
    times_s = workloads.poisson_times(3600 * load * nodes * len(cards) / mean_s, seed)
    scenario = workloads.from_arrivals(cards, profiles, times_s, count, seed)
    warm_up = [
        replace(sim_job, job=replace(sim_job.job, id=count + number, submitted_at=3 * mean_s * number))
        for number, (name, profile) in zip(range(1, WARM_UP_JOBS + 1), itertools.cycle(profiles.items()))
        for sim_job in workloads.from_arrivals(cards, {name: profile}, iter([0.0]), 1, -number).jobs
    ]
    return replace(scenario, warm_up=tuple(warm_up))


class Fleet:
    def __init__(self, scenario: Scenario, nodes: int, policy: Policy, config: Config) -> None:
        """Set up the nodes. `scenario` gives one node's cards, and the jobs of all the nodes."""
        warm_up_driver = Driver(scenario, policy, config, step_s=STEP_S)
        warm_up_driver.play(scenario.warm_up)
        self._scenario, knowledge = scenario, warm_up_driver.node.knowledge
        self._drivers = {
            str(number): Driver(scenario, policy, config, _sharing_profiles(knowledge), STEP_S)
            for number in range(nodes)
        }
        self._hub = Core(policy, config, _sharing_profiles(knowledge))
        self._sim_jobs = {sim_job.job.id: sim_job for sim_job in scenario.jobs}
        self._placer, self._turns = Placer(), itertools.cycle(self._drivers)
        self._bids: dict[str, dict[object, Bid]] = {name: {} for name in self._drivers}

    def mean_completion_s(self, strategy: str) -> float:
        arrivals, now = deque(self._scenario.jobs), 0.0
        due = [(0.0, name) for name in self._drivers]
        while sum(len(driver.ended_at) for driver in self._drivers.values()) < len(self._sim_jobs):
            if arrivals and arrivals[0].job.submitted_at <= due[0][0]:
                now = arrivals[0].job.submitted_at
                self._arrive(arrivals.popleft(), strategy)
            else:
                now, name = due[0]
                self._catch_up(name, now)
                heapq.heapreplace(due, (self._drivers[name].next_change_at(), name))
            while self._hub.node.backlog.jobs and self._place_one(now):
                pass
        ends = (item for driver in self._drivers.values() for item in driver.ended_at.items())
        return statistics.fmean(at - self._sim_jobs[job_id].job.submitted_at for job_id, at in ends)

    def mean_completion_in_detail(self, strategy: str) -> tuple[float, list[Story]]:
        recorders = {name: driver.record_stories() for name, driver in self._drivers.items()}
        mean_s = self.mean_completion_s(strategy)
        node_of = {job_id: name for name, driver in self._drivers.items() for job_id in driver.started_at}
        nodes = ((each, node_of[each.job.id]) for each in self._scenario.jobs)
        return mean_s, [replace(recorders[name].story_of(each), node=name) for each, name in nodes]

    def _arrive(self, sim_job: SimJob, strategy: str) -> None:
        def load(name: str) -> int:
            return len(self._drivers[name].node.running) + len(self._drivers[name].node.backlog.jobs)

        if strategy == "gpuco":
            self._hub.node.backlog.add(sim_job.job)
        else:
            name = next(self._turns) if strategy == "round-robin" else min(self._drivers, key=load)
            self._bind(sim_job, name, sim_job.job.submitted_at)

    def _place_one(self, now: float) -> bool:
        self._hub.apply(now)
        self._placer.begin_round(self._hub.node.backlog.jobs.__contains__)
        for job in next_in_line(cluster_snapshot(self._hub, [])):
            bids = {name: self._bid(name, job) for name in self._drivers}
            price = self._placer.choose(job.id, self._placer.prices(job.request.gpus, bids, {}, {}), bids, now)
            if price and price.starts_now:
                self._hub.node.backlog.remove(job)
                self._bind(self._sim_jobs[job.id], price.node, now)
                return True
        return False

    def _bid(self, name: str, job: Job) -> Bid:
        if (key := (job.kind, job.request)) not in self._bids[name]:
            self._bids[name][key] = bid(self._drivers[name].core, job)
        return self._bids[name][key]

    def _bind(self, sim_job: SimJob, name: str, now: float) -> None:
        self._catch_up(name, now)
        self._drivers[name].submit(sim_job)

    def _catch_up(self, name: str, now: float) -> None:
        self._drivers[name].run_until(now)
        self._bids[name] = {}


def _sharing_profiles(knowledge: Knowledge) -> Knowledge:
    """Copy the knowledge for one node. As in a real cluster, runs are shared, but each node learns its slowdowns."""
    shared = copy.copy(knowledge)
    shared.users = copy.deepcopy(knowledge.users)
    shared.slowdowns = copy.deepcopy(knowledge.slowdowns)
    return shared


def alone_s(scenario: Scenario) -> float:
    """Return the mean completion time without any waiting, contention or throttling."""
    return statistics.fmean(sim_job.run_s for sim_job in scenario.jobs)


def share_removed(ours_s: float, theirs_s: float, ideal_s: float) -> float:
    return (theirs_s - ours_s) / (theirs_s - ideal_s) if theirs_s > ideal_s else math.nan
