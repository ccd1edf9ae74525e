"""Random events against the core. `Audited` checks the state after each."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gpuco.attempt.verdict import Ending
from gpuco.model.config import Config, JobSettings, PowerSettings, SharingSettings, UserSettings
from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Outcome, Progress
from gpuco.schedule import events, walk
from gpuco.schedule.actions import Direct, Note, Start
from tests.support.audit import Audited, Foretold
from tests.support.rig import CAPACITY_MIB, IDLE, THROTTLING, Rig, order_of, policy

POLICIES = ["balanced", "throughput", "benchmark", "fifo", "cool", "efficient"]
SCRIPTS = ["hot", "cool", "membound", "a", "b"]
USERS = ["ada", "bo", "cy"]
HOST = JobSettings(cpus=8, ram_mib=16000, cpu_slots=2)
SAVES = {"preemptible": True, "checkpoint_signal": "SIGUSR1"}


@pytest.fixture(autouse=True)
def _short_lines_use_the_index_too(monkeypatch):
    monkeypatch.setattr(walk, "INDEXED_FROM", 2)
    monkeypatch.setattr(walk, "FIRST_BATCH", 1)


def random_node(rng, name, rig_type):
    """Make jobs overdue early, so that a short run has overdue jobs."""
    rules, limits = policy(name), rng.choice([{}, {}, {"max_running": 2}, {"max_gpus": 3}])
    order = replace(rules.order, max_overtakes=min(rules.order.max_overtakes, 12))
    order = replace(order, max_multi_gpu_overtakes=min(order.max_multi_gpu_overtakes, 3))
    power = PowerSettings(900) if name == "efficient" else PowerSettings()  # three jobs, as no limit can be set
    config = Config(jobs=HOST, users=UserSettings(**limits), power=power)
    return rig_type(rng.randint(1, 5), replace(rules, order=order), config, has_users=rng.random() < 0.5)


def submit_random(rig, rng, priorities):
    cards = len(rig.readings)
    gpus = min(cards, rng.choice([0, 1, 1, 1, 1, 1, 2, 3]))
    request = {"gpus": gpus, "priority": rng.choice(priorities), "estimate_s": rng.choice([None, 5, 500, 50_000])}
    if gpus and rng.random() < 0.15:
        request["on"] = tuple(f"u{i}" for i in rng.sample(range(cards), rng.randint(gpus, cards)))
    if gpus:
        request["vram_mib"] = rng.choice([None, 2500, 4000, 4000, CAPACITY_MIB])
    if gpus == 1:
        fraction = {"fraction": rng.choice([0.25, 0.5]), "vram_mib": None}
        request |= rng.choice([{}, fraction, {"exclusive": True}, {"preemptible": True}, SAVES, SAVES])
    request |= rng.choice([{}, {}, {}, {"ram_mib": rng.choice([3000, 12000])}, {"cpus": rng.choice([2, 7])}])
    request |= rng.choice([{}] * 8 + [{"fronted_at": rig.now}, {"time_limit_s": 1000}])
    if group := rng.choice([None, None, None, 1, 2]):
        request |= {"group": group, "max_running": group}
    return rig.submit(rng.choice(SCRIPTS), user=rng.choice(USERS[: 3 if rig.node.has_users else 1]), **request)


def show_work(rig, rng):
    job_id = rng.choice(sorted(rig.holding))
    for uuid in rig.holding[job_id]:
        rig.work(int(uuid[1:]), job_id, 2000, **rng.choice([THROTTLING, {"power_w": 100, "temperature_c": 60}]))
    rig.tick(3)
    if rng.random() < 0.5 and job_id in rig.holding:
        rig.send(events.Progressed(job_id, Progress(rig.now - 1000, rng.choice([10_000, 10_000, 1e7]))))


def end_a_job(rig, rng, job_id):
    for uuid in rig.holding[job_id]:
        rig.readings[int(uuid[1:])] = replace(IDLE, uuid=uuid, temperature_c=rng.randint(40, 85))
    cause = rng.choice(["exited"] * 6 + ["never_launched", "unsupervised", "time_limit", "cannot_start"])
    cause = "preempted" if job_id in rig.saving else cause
    rig.send(events.Exited(job_id, Outcome(cause, rig.now, rng.choice([0, 0, 1]))))


def upset_a_card(rig, rng):
    outsider = (GpuProcess(77, rng.choice([300, 5000]), rng.choice([0, 80])),)
    change = rng.choice([{"lost": True}, {"processes": outsider}, *[{"lost": False, "processes": ()}] * 3])
    rig.set(rng.randrange(len(rig.readings)), temperature_c=rng.choice([None, 45, 45, 90]), **change)


def storm(seed, name, rig_type=Audited, steps=160):
    rng = random.Random(seed)
    rig = random_node(rng, name, rig_type)
    for _ in range(steps):
        step = rng.random()
        if step < 0.27:
            submit_random(rig, rng, [0, 0, 0, 1, -1])
        elif step < 0.45 and rig.holding:
            end_a_job(rig, rng, rng.choice(sorted(rig.saving or rig.holding)))
        elif step < 0.6 and rig.holding:
            show_work(rig, rng)
        elif step < 0.64:
            upset_a_card(rig, rng)
        elif step < 0.69:
            rig.send(
                events.EndRequested(victims := (rng.randint(1, 50),), Ending("cancelled", 10)),
                events.Withdrawn(victims),
            )
        elif step < 0.75:
            rig.now += rng.choice([0.1, 30, 5000])
            rig.send(events.Timer())
        else:
            rig.tick(rng.randint(1, 2))
    return rig, rng


@pytest.mark.parametrize(("seed", "name"), list(enumerate(POLICIES * 6 + ["balanced"] * 30)))
def test_every_job_ends_once_and_no_card_is_overcommitted_or_idle_without_cause(seed, name):
    rig, rng = storm(seed, name)
    for _ in range(1000):
        for job_id in sorted(rig.holding):
            end_a_job(rig, rng, job_id)
        rig.readings = [replace(IDLE, uuid=reading.uuid) for reading in rig.readings]
        rig.now += 5
        rig.tick()
        if len(rig.ended) == rig._last_id:
            break
    assert len(rig.ended) == rig._last_id


@pytest.mark.parametrize(("seed", "name"), list(enumerate(POLICIES + ["balanced"] * 10, 100)))
def test_why_and_the_first_step_of_the_plan_agree_with_what_happens_next(seed, name):
    assert storm(seed, name, Foretold, steps=70)[0].seen["foretold"]


def submit_undeclared(rig, rng):
    request = {"estimate_s": rng.choice([None, 30, 600, 6000, 50_000]), "priority": rng.choice([0, 0, 0, 1])}
    service = {"is_service": True, "preemptible": True, "estimate_s": None}
    hints = [{"framework": "jax"}, {"stops_by_clock": True}, {"time_limit_s": 2000}]
    request |= rng.choice([{}] * 4 + [*hints, service, service, SAVES, {"fraction": 0.25}, {"exclusive": True}])
    rig.submit(rng.choice(SCRIPTS), arguments=f"--batch-size {rng.choice([8, 8, 64])}", **request)


def show_lasting_work(rig, rng, notebooks):
    """Each job keeps to its memory and its load for long enough to settle."""
    for index, notebook in enumerate(notebooks):
        jobs = (rig.jobs[job_id] for job_id, held in rig.holding.items() if f"u{index}" in held)
        loads = (
            (job.id, 600 * (1 + job.id % 4), (job.id % 3 * 40 + 15) * (not job.request.is_service)) for job in jobs
        )
        rig.show(*notebook, *loads, index=index)
    rig.wait(rng.choice([20, 70]))


def calm(seed, steps=60):
    rng = random.Random(seed)
    config = Config(jobs=HOST, sharing=SharingSettings(service_idle_s=30))
    rig = Audited(cards := rng.randint(1, 3), config=config)
    notebooks = [rng.choice([(), (GpuProcess(77, 1200, 0, user="ada"),)]) for _ in range(cards)]
    for _ in range(steps):
        ending = [job_id for job_id, attempt in rig.node.running.items() if attempt.state.ending]
        if (step := rng.random()) < 0.4:
            submit_undeclared(rig, rng)
        elif rig.holding and (ending or step < 0.55):
            cause = "preempted" if ending else "exited"
            job_id = rng.choice(ending or sorted(rig.holding))
            rig.send(events.Exited(job_id, Outcome(cause, rig.now, rng.choice([0, 0, 1]))))
        else:
            show_lasting_work(rig, rng, notebooks)
    return rig


def test_no_job_is_passed_over_that_could_share_on_evidence():
    rigs = [calm(seed) for seed in range(8)]
    starts = (action for rig in rigs for action in rig.actions if isinstance(action, Start))
    reasons = [reason for start in starts for reason in start.why_here]
    bases = {reason.facts["why"].code for reason in reasons if reason.code == "allotted"}
    assert bases >= {"own_peak", "similar_runs", "equal_runs", "unknown_size", "outside_peak"}
    assert any("service_makes_way" in rig.notes for rig in rigs)


@pytest.mark.parametrize("name", POLICIES)
def test_the_same_events_give_the_same_decisions(name):
    assert storm(1, name)[0].actions == storm(1, name)[0].actions


@pytest.mark.parametrize("seed", range(30))
def test_every_preemption_starts_its_job_and_they_come_to_an_end(seed):
    """No job ends by itself here, so only pre-emptions could keep the node changing."""
    rng = random.Random(seed)
    rig = random_node(rng, "balanced", Audited)
    for _ in range(25):
        submit_random(rig, rng, [0, 0, 0, 1, 2, -1])
        for _ in range(50):
            rig.tick()
            if not rig.saving:
                break
            rig.finish(min(rig.saving), cause="preempted")
        assert not rig.saving
    assert sum(rig.preemptions.values()) <= 25
    for position, action in enumerate(rig.actions):
        if isinstance(action, Direct) and order_of(action) == "save":
            note, later = rig.actions[position + 1], rig.actions[position:]
            assert isinstance(note, Note)
            assert any(isinstance(a, Start) and a.job.id == note.reason.facts["job"] for a in later)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("seed", range(5))
def test_no_job_starves_while_work_keeps_arriving(seed, name):
    rng = random.Random(seed)
    rig = random_node(rng, name, Rig)
    early = {submit_random(rig, rng, [0, 0, -1]) for _ in range(8)}
    while not early <= set(rig.started):
        while len(rig.node.backlog.jobs) < 12:
            user = rng.choice(USERS[: 3 if rig.node.has_users else 1])
            rig.submit(rng.choice(SCRIPTS), user=user, priority=rng.choice([0, 1]), gpus=rng.choice([0, 1, 1, 1]))
        rig.now += 20
        rig.finish(next(iter(rig.node.running))) if rig.node.running else rig.tick()
        assert len(rig.started) < 400
        assert rig.now < 100_000


def test_the_random_events_exercise_every_rule():
    seen = sum((storm(seed, "balanced")[0].seen for seed in range(30, 42)), Counter())
    limits = {"group_full", "user_jobs_full", "user_gpus_full", "host_full", "host_reserved", "no_cpu_slot"}
    assert limits | {"shared", "pause", "checkpoint", "reserved"} <= seen.keys()
