"""Starting, `why`, `plan`, pre-emption and bids follow one set of rules, and no job is hidden from them."""

import random
from dataclasses import replace

import pytest

from gpuco.model.config import Config, JobSettings
from gpuco.model.job import Job, Request
from gpuco.model.profile import Run
from gpuco.protocol.reasons import WORDING, because
from gpuco.schedule import events, rules
from gpuco.schedule.bid import bid
from gpuco.schedule.rules.types import CardFilter, Objection
from tests.support.rig import Rig, kind

HOST = Config(jobs=JobSettings(ram_mib=16000))


def no_renders_on_gpu_0(snapshot, candidate, view):
    """An example of a complete new rule."""
    if candidate.job.kind.script == "render" and view.card.info.index == 0:
        return Objection(because("no_renders"))
    return None


@pytest.mark.parametrize("has_rule", [False, True])
class TestANewFilter:
    @pytest.fixture(autouse=True)
    def _one_line(self, monkeypatch, has_rule):
        added = [CardFilter("no renders", no_renders_on_gpu_0)] if has_rule else []
        monkeypatch.setattr(rules, "CARD_FILTERS", [*rules.CARD_FILTERS, *added])
        monkeypatch.setitem(WORDING, "no_renders", "GPU 0 is not for renders")

    def test_is_obeyed_by_starting(self, has_rule):
        rig = Rig(cards=2)
        assert rig.cards_of(rig.submit("render")) == [1 if has_rule else 0]

    def test_is_obeyed_by_why_and_plan(self, has_rule):
        rig = Rig(cards=2)
        rig.submit("short", estimate_s=100)
        rig.submit("long", estimate_s=5000)
        render = rig.submit("render")
        assert rig.why(render)[0].startswith("running job 1")
        slot = rig.core.plan.slots[render]
        assert (slot.gpus, round(slot.start_at - rig.now, -2)) == (((1,), 5000) if has_rule else ((0,), 100))
        rig.finish(1)
        assert rig.reason(render) == "GPU 0: GPU 0 is not for renders" if has_rule else render in rig.started

    def test_is_obeyed_by_preemption(self, has_rule):
        rig = Rig(cards=2)
        for estimate_s in (9000, 8000):
            rig.submit("long", estimate_s=estimate_s, preemptible=estimate_s == 9000, checkpoint_signal="SIGUSR1")
        rig.submit("render", priority=1)
        assert rig.told("save") == ([] if has_rule else [1])

    def test_is_obeyed_by_bids(self, has_rule):
        rig = Rig(cards=2)
        rig.submit("long", estimate_s=5000, on=("u1",))
        offer = bid(rig.core, Job(-1, "", kind("render"), rig.now))
        assert (offer.starts_now, offer.free_in_s) == ((False, (pytest.approx(5000),)) if has_rule else (True, ()))


@pytest.mark.parametrize("ahead", [12, 500])
def test_a_small_job_starts_behind_any_number_of_its_kind_that_wait_for_ram(ahead):
    rig = Rig(cards=4, config=HOST)
    rig.submit(*["train"] * (1 + ahead), ram_mib=12000)
    assert rig.started == [1]
    small = rig.submit("train", ram_mib=1000)
    assert rig.started == [1, small]


def test_why_and_plan_both_know_that_a_job_waits_for_ram():
    rig = Rig(cards=4, config=HOST)
    rig.submit("first", ram_mib=12000, estimate_s=3600)
    waiting = rig.submit("second", ram_mib=12000)
    assert rig.reason(waiting) == "needs 11.7 GiB of RAM of the host, and running jobs leave 3.9 GiB"
    assert rig.why(waiting) == {}, "no card is called free"
    assert rig.core.plan.slots[waiting].start_at - rig.now == pytest.approx(3600, rel=0.01)


def test_the_plan_reaches_a_job_behind_hundreds_that_can_never_start():
    rig = Rig(cards=2)
    rig.set(1, lost=True)
    rig.tick()
    rig.submit("first", estimate_s=100)
    rig.submit(*(f"stuck{number}" for number in range(500)), on=("u1",), estimate_s=5)
    last = rig.submit("last", estimate_s=9000)
    assert list(rig.core.plan.slots) == [1, last]


def test_the_range_of_a_start_holds_the_plan_and_widens_with_doubt():
    def range_s(**first):
        rig = Rig()
        rig.teach("known", runs=9, run_s=600)
        rig.submit(**first) if first else rig.submit("known")
        waiting, plan = rig.submit("next"), rig.core.plan
        low_at, high_at = plan.start_ranges[waiting]
        assert rig.now < low_at < plan.slots[waiting].start_at < high_at
        return high_at - low_at

    assert range_s() < range_s(estimate_s=600) < range_s(priority=0)


SAVES = {"preemptible": True, "checkpoint_signal": "SIGUSR1"}


def effort_of_a_decision(count, make_job, learned=False):
    """Count the evaluations that follow a job's end, on eight cards."""
    rig, rng = Rig(cards=8, config=Config(jobs=JobSettings(ram_mib=100_000))), random.Random(0)
    jobs = tuple(make_job(Job(number, "", kind("train"), rig.now)) for number in range(1, count + 1))
    for job in jobs if learned else ():
        run = Run(
            "compute", run_s=rng.uniform(50, 500), peak_mib=rng.randint(4000, 9000), utilization=rng.uniform(0.8, 1)
        )
        rig.node.knowledge.record(job.kind, run)
    for index in range(1, 8):
        rig.set(index, used_mib=900)
    rig.tick()
    rig.send(events.Submitted(jobs))
    rig.finish(rig.started[0])
    assert rig.node.backlog.jobs
    return rig.core.cycle.effort


@pytest.mark.parametrize(
    ("make_job", "learned"),
    [
        (lambda job: replace(job, group=job.id, request=Request(max_running=1)), False),
        (lambda job: replace(job, kind=kind(str(job.id))), False),
        (lambda job: replace(job, kind=kind(str(job.id))), True),
        (lambda job: replace(job, request=Request(priority=job.id)), False),
        (lambda job: replace(job, request=Request(ram_mib=60_000 + job.id)), False),
        (lambda job: replace(job, request=Request(vram_mib=11_500, estimate_s=job.id)), False),
        (lambda job: replace(job, group=1, request=Request(max_running=1, estimate_s=job.id)), False),
        (lambda job: replace(job, request=Request(estimate_s=36_000 + job.id, **SAVES)), False),
    ],
    ids=[
        "groups",
        "new kinds",
        "known kinds",
        "priorities",
        "sizes of RAM",
        "too little free memory",
        "one full group",
        "checkpoints",
    ],
)
def test_ten_times_the_jobs_take_about_as_many_evaluations_however_they_are_grouped(make_job, learned):
    few, many = (effort_of_a_decision(count, make_job, learned) for count in (300, 3000))
    assert 0 < many <= 2 * few + 5
