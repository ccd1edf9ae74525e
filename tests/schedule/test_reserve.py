"""When cards are reserved for a waiting job, and who may use them meanwhile."""

from dataclasses import replace

import pytest

from gpuco.model.config import Config, JobSettings
from gpuco.schedule import events
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import Rig, policy

HOUR_S = 3600


def overdue_after(overtakes):
    rules = policy("balanced")
    return replace(rules, order=replace(rules.order, max_multi_gpu_overtakes=overtakes))


def wait(rig, seconds):
    rig.now += seconds
    rig.tick()


def with_an_overdue_job(first_s):
    """Job 1 runs on one of two cards, and job 2 needs both."""
    rig = Rig(cards=2, rules=overdue_after(2))
    rig.submit("first", estimate_s=first_s)
    rig.submit("wide", gpus=2, estimate_s=10)
    for _ in range(2):
        job_id = rig.submit("small", estimate_s=60)
        wait(rig, 60)
        rig.finish(job_id)
    return rig


def test_no_card_idles_for_a_multi_gpu_job_that_is_not_overdue():
    rig = Rig(cards=2)
    rig.submit("first", estimate_s=500)
    rig.submit("wide", gpus=2, estimate_s=10)
    rig.submit("long", estimate_s=5000)
    assert rig.started == [1, 3]


def test_an_overdue_jobs_card_is_backfilled_only_by_a_job_that_should_end_in_time():
    rig = with_an_overdue_job(first_s=1000)
    too_long, short = rig.submit("too_long", estimate_s=900), rig.submit("short", estimate_s=100)
    assert (rig.started[-1], rig.start_of(short).why_now[1].code) == (short, "backfill")
    rig.finish(short)
    assert rig.why(too_long)[1] == "reserved for job 2, which needs 2 GPUs and is overdue"
    rig.finish(1)
    assert rig.started[-1] == 2


def test_a_kind_never_seen_backfills_by_its_users_mean():
    rig = with_an_overdue_job(first_s=10 * HOUR_S)
    unseen = rig.submit("unseen")
    assert (rig.started[-1], rig.start_of(unseen).why_now[1].code) == (unseen, "backfill")


@pytest.mark.parametrize("has_users", [False, True])
def test_a_job_that_never_ends_does_not_keep_the_other_cards_idle(has_users):
    rig = Rig(cards=8, rules=overdue_after(3), has_users=has_users)
    rig.submit("notebook", gpus=4)
    wide = rig.submit("wide", gpus=8)
    rig.submit(*["small"] * 200, user="bo", estimate_s=HOUR_S)
    idle_s = 0
    for _ in range(24 * 6):
        idle_s += 600 * (len(rig.node.running) < 5)
        wait(rig, 600)
        for attempt in list(rig.node.running.values())[1:]:
            if rig.now - attempt.started_at >= HOUR_S:
                rig.finish(attempt.job.id)
    assert idle_s <= HOUR_S
    rig.finish(1)
    while wide not in rig.started:
        rig.finish(next(iter(rig.node.running)))
    assert len(rig.node.backlog.jobs) > 50, "it got its turn once the notebook had gone"


def with_an_urgent_wide_job(**first):
    rig = Rig(cards=2)
    rig.submit("cool", **({"estimate_s": HOUR_S, "vram_mib": 2000} | first))
    rig.work(0, 1, 2000, utilization_pct=10)
    rig.tick(5)
    rig.submit("wide", gpus=2, priority=5)
    return rig


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"estimate_s": 60},
        {"time_limit_s": HOUR_S},
        {"vram_mib": 2000, "on": ("u0",), "time_limit_s": 60, "estimate_s": 10},
        {"priority": 4},
    ],
    ids=["unknown", "may outlast its estimate", "may not end in time", "shares", "only a little lower"],
)
def test_a_lower_priority_never_delays_a_waiting_job(request_):
    rig = with_an_urgent_wide_job()
    lower = rig.submit("cool", **request_)
    assert "reserved for job 2" in rig.reason(lower)
    rig.finish(1)
    assert rig.started == [1, 2]


def test_a_lower_priority_whose_limit_ends_it_in_time_may_run():
    rig = with_an_urgent_wide_job()
    assert rig.submit("cool", time_limit_s=600) in rig.started


def test_cards_are_kept_from_lower_priorities_for_a_day_at_most_behind_a_job_with_no_end_in_sight():
    rig = with_an_urgent_wide_job(estimate_s=None)
    lower = rig.submit("other")
    wait(rig, 23 * HOUR_S)
    assert lower not in rig.started
    wait(rig, 2 * HOUR_S)
    assert lower in rig.started


def test_ram_is_kept_for_a_higher_priority_too():
    rig = Rig(cards=3, config=Config(jobs=JobSettings(ram_mib=16000)))
    rig.submit("first", ram_mib=8000, estimate_s=HOUR_S)
    rig.submit("large", ram_mib=12000, priority=1)
    waiting = rig.submit("greedy", ram_mib=6000)
    assert rig.reason(waiting) == "RAM and CPUs are reserved for job 2, which needs 11.7 GiB of RAM"
    modest = rig.submit("modest", ram_mib=3000)
    assert rig.started == [1, modest]


@pytest.mark.parametrize("upset", ["short job", "stale reading"])
def test_the_one_day_limit_of_a_reservation_does_not_restart(upset):
    rig = Rig(cards=8)
    rig.submit("notebook", gpus=4)
    rig.submit("wide", gpus=8, priority=1)
    small = rig.submit("small")
    for _ in range(3):
        if upset == "short job":
            check = rig.submit("check", priority=1, estimate_s=60)
            wait(rig, 50)
            rig.finish(check)
        rig.now += 10 * HOUR_S
        if upset == "stale reading":
            rig.send(events.Timer())
        rig.tick()
    assert small in rig.started


def test_fifo_keeps_no_card_from_a_lower_priority():
    rig = Rig(cards=4, rules="fifo")
    rig.submit("notebook")
    rig.submit("wide", gpus=4, priority=1)
    assert rig.submit("small") in rig.started


@pytest.mark.parametrize(("large", "lower"), [({"ram_mib": 12000}, {"ram_mib": 8000}), ({"cpus": 6}, {"cpus": 4})])
def test_the_host_is_kept_for_a_higher_priority_that_is_not_first_in_line(large, lower):
    rig = Rig(cards=2, config=Config(jobs=JobSettings(ram_mib=16000, cpus=8)))
    rig.submit("a", "b", estimate_s=600)
    rig.submit("first", priority=5, estimate_s=100)
    second = rig.submit("second", priority=5, estimate_s=200, **large)
    assert f"reserved for job {second}" in rig.reason(rig.submit("lower", gpus=0, **lower))
    rig.finish(1)
    rig.finish(2)
    assert second in rig.started


def test_a_job_is_still_overdue_for_the_next_agent():
    before = with_an_overdue_job(first_s=1000)
    rig = Rig(cards=2, rules=overdue_after(2))
    rig.take_over(before, SavedSchedule.of(before.node))
    assert "reserved for job 2" in rig.reason(rig.submit("too_long", estimate_s=5000))
