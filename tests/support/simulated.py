"""The core on simulated cards, stepped by a test."""

from dataclasses import replace

from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.job import Job, Request
from gpuco.schedule import actions, events, explain
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import Driver
from gpuco.sim.scenario import CardSpec, Scenario, SimJob
from tests.support.rig import kind, policy

CATALOG = Catalog(Home("/nonexistent"))


class Simulated(Driver):
    def __init__(self, rules="efficient", cards=({},), budget_w=None, step_s=1.0, may_limit=True):
        specs = tuple(CardSpec(**(each | {"profile": CATALOG.gpu(each.get("profile", "titan-v"))})) for each in cards)
        self.actions, self.may_limit = [], may_limit
        scenario = Scenario(specs, (), contention=0.0, budget_w=budget_w)
        super().__init__(scenario, policy(rules) if isinstance(rules, str) else rules, Config(), step_s=step_s)
        self.physics, self.cards = self._cluster.physics, self._cluster.physics.cards
        self.pass_time(3 * step_s)

    def add(self, workload, work_s, script=None, epochs=0, behaviour=None, **request):
        profile = replace(CATALOG.workload(workload), **({"setup_s": 2, "work_s": work_s} | (behaviour or {})))
        job = Job(len(self._sim_jobs) + 1, workload, kind(script or workload), self._now, Request(**request))
        self.submit(SimJob(job, profile, epochs=epochs))
        return job.id

    def finish_all(self):
        deadline = self._now + 86_400
        while (self.node.running or self.node.backlog.jobs) and self._now < deadline:
            self.pass_time(10)

    def change_work(self, job_id, **behaviour):
        load = self._cluster.processes[job_id].load
        load.workload = replace(load.workload, **behaviour)

    def send(self, *batch):
        self._feed(list(batch))

    def run_s(self, job_id):
        return self.ended_at[job_id] - self.started_at[job_id]

    def usage(self, job_id):
        return next(a.usage for a in self.actions if isinstance(a, actions.Finish) and a.job_id == job_id)

    def cards_of(self, job_id):
        start = next(a for a in self.actions if isinstance(a, actions.Start) and a.job.id == job_id)
        return [self.node.cards[uuid].info.index for uuid in start.gpus]

    def reason(self, job_id):
        return explain.why_waiting(self.core.node, self.core.cycle, self.node.backlog.jobs[job_id]).reason.text

    @property
    def limits_w(self):
        return [card.power_limit_w for card in self.cards]

    @property
    def notes(self):
        return [(a.reason.code, a.gpu) for a in self.actions if isinstance(a, actions.Note)]

    def _carry_out(self, action):
        self.actions.append(action)
        if isinstance(action, actions.SetPowerLimit) and not self.may_limit:
            card = self._cluster.physics.cards[self._cluster.index_of[action.gpu]]
            is_change = (action.limit_w or card.rated_w) != card.power_limit_w
            return [events.PowerLimitRefused(action.gpu, "no permission")] if is_change else []
        return super()._carry_out(action)
