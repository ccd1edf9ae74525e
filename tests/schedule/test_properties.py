"""Random events against the core. The checks keep their own books, from the actions alone."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Outcome
from gpuco.schedule import events
from gpuco.schedule.actions import Finish, Start
from tests.support.rig import CAPACITY_MIB, IDLE, THROTTLING, Rig, policy

POLICIES = ["balanced", "throughput", "benchmark", "fifo", "cool"]
SCRIPTS = ["hot", "cool", "membound", "a", "b"]


class Audited(Rig):
    def __init__(self, *arguments):
        self.holding, self.ended, self.starts = {}, {}, Counter()
        self.jobs, self.shared = {}, 0
        super().__init__(*arguments)

    def send(self, *batch):
        withdrawn = (job_id for event in batch if isinstance(event, events.Withdrawn) for job_id in event.job_ids)
        self.ended |= {job_id: "cancelled" for job_id in withdrawn if job_id in self.node.backlog.jobs}
        actions = self.core.handle(self.now, *batch)
        self.actions += actions
        for action in actions:
            if isinstance(action, Start):
                self._audit_start(action)
            elif isinstance(action, Finish):
                assert action.job_id not in self.ended
                self.holding.pop(action.job_id, None)
                if action.state == "queued":
                    self.starts[action.job_id] -= 1
                else:
                    self.ended[action.job_id] = action.state
            assert not hasattr(action, "reason") or action.reason.text
        places = [*self.holding, *self.ended, *self.node.backlog.jobs]
        assert sorted(places) == list(range(1, self._last_id + 1)), "a job is lost, or in two places"
        if launches := [events.Launched(action.job.id, "") for action in actions if isinstance(action, Start)]:
            self.send(*launches)
        return actions

    def _audit_start(self, start):
        job, request = start.job, start.job.request
        self.starts[job.id] += 1
        assert self.starts[job.id] == 1
        assert job.id not in self.ended
        assert len(set(start.gpus)) == request.gpus
        assert not request.on or set(start.gpus) <= set(request.on)
        partners = [self.jobs[job_id] for job_id, held in self.holding.items() if set(held) & set(start.gpus)]
        if partners:
            assert self.node.policy.share.enabled
            assert all(other.request.gpus == 1 and not other.request.exclusive for other in (job, *partners))
            self.shared += 1
            if all(other.request.vram_mib for other in (job, *partners)):
                assert sum(other.request.vram_mib * 1.1 for other in (job, *partners)) <= CAPACITY_MIB
        self.jobs[job.id] = job
        assert all(reason.text for reason in (*start.why_now, *start.why_here))
        for uuid in start.gpus:
            sample = self.node.cards[uuid].sample
            assert not sample.lost
            assert partners or sample.free_mib >= (request.vram_mib or 0)
            assert all(p.used_mib < 1024 for p in sample.processes if p.job_id is None)
        self.holding[job.id] = start.gpus


def submit_random(rig, rng, priorities):
    cards = len(rig.readings)
    gpus = min(cards, rng.choice([0, 1, 1, 1, 1, 2, 3]))
    on = (
        tuple(f"u{i}" for i in rng.sample(range(cards), rng.randint(gpus, cards)))
        if gpus and rng.random() < 0.2
        else ()
    )
    vram_mib = rng.choice([None, 2500, 4000, 4000, CAPACITY_MIB]) if gpus else None
    extras = rng.choice([{}, {}, {"estimate_s": rng.choice([5, 500])}, {"exclusive": True}, {"preemptible": gpus == 1}])
    return rig.submit(
        rng.choice(SCRIPTS), gpus=gpus, on=on, vram_mib=vram_mib, priority=rng.choice(priorities), **extras
    )


def heat_a_job(rig, rng):
    job_id = rng.choice(sorted(rig.holding))
    for uuid in rig.holding[job_id]:
        rig.work(int(uuid[1:]), job_id, **rng.choice([THROTTLING, {"power_w": 100, "temperature_c": 60}]))


def end_a_job(rig, rng, job_id):
    for uuid in rig.holding[job_id]:
        rig.readings[int(uuid[1:])] = replace(IDLE, uuid=uuid, temperature_c=rng.randint(40, 85))
    cause = rng.choice(["exited"] * 6 + ["never_launched", "unsupervised", "time_limit", "cannot_start"])
    rig.send(events.Exited(job_id, Outcome(cause, rig.now, rng.choice([0, 0, 1]))))


def upset_a_card(rig, rng):
    outsider = (GpuProcess(77, rng.choice([300, 5000]), rng.choice([0, 80])),)
    change = rng.choice([{"lost": True}, {"lost": False}, {"processes": outsider}, {"processes": ()}])
    rig.set(rng.randrange(len(rig.readings)), temperature_c=rng.choice([None, 45, 90]), **change)


def storm(seed, name):
    rng = random.Random(seed)
    rig = Audited(rng.randint(1, 5), name)
    for _ in range(200):
        step = rng.random()
        if step < 0.3:
            submit_random(rig, rng, [0, 0, 0, 1, -1])
        elif step < 0.5 and rig.holding:
            end_a_job(rig, rng, rng.choice(sorted(rig.holding)))
        elif step < 0.6 and rig.holding:
            heat_a_job(rig, rng)
        elif step < 0.67:
            upset_a_card(rig, rng)
        elif step < 0.72:
            rig.send(events.CancelAsked(victims := (rng.randint(1, 60),), 10), events.Withdrawn(victims))
        elif step < 0.75:
            rig.now += rng.choice([0.1, 30, 5000])
            rig.send(events.Timer())
        else:
            rig.tick(rng.randint(1, 5))
        for job_id in list(rig.node.backlog.jobs)[:2]:
            rig.why(job_id)
            assert all(slot.start_at <= slot.end_at for slot in rig.core.plan.slots.values())
    return rig, rng


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("seed", range(20))
def test_every_job_ends_once_and_no_card_is_overcommitted(seed, name):
    rig, rng = storm(seed, name)
    for _ in range(2000):
        for job_id in sorted(rig.holding):
            end_a_job(rig, rng, job_id)
        rig.readings = [replace(IDLE, uuid=reading.uuid) for reading in rig.readings]
        rig.tick()
        if len(rig.ended) == rig._last_id:
            break
    assert len(rig.ended) == rig._last_id


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_same_events_give_the_same_decisions(seed, name):
    assert storm(seed, name)[0].actions == storm(seed, name)[0].actions


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("seed", range(8))
def test_no_job_starves_while_work_keeps_arriving(seed, name):
    rng, rules = random.Random(seed), policy(name)
    order = replace(rules.order, max_overtakes=min(10, rules.order.max_overtakes))
    rig = Audited(rng.randint(2, 4), replace(rules, order=order))
    early = {submit_random(rig, rng, [0, 0, -1]) for _ in range(8)}
    while not early <= set(rig.started):
        while len(rig.node.backlog.jobs) < 12:
            rig.submit(rng.choice(SCRIPTS), priority=rng.choice([0, 1]), gpus=rng.choice([0, 1, 1, 1]))
        if rig.holding:
            heat_a_job(rig, rng)
            rig.tick(3)
            end_a_job(rig, rng, min(rig.holding))
        rig.now += 20
        rig.tick()
        assert len(rig.started) < 250
        assert rig.now < 100_000


def test_the_storms_do_share_cards():
    assert sum(storm(seed, "balanced")[0].shared for seed in range(5)) > 5
