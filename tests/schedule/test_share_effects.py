"""Sharing where the memory fits: whether it pays, whom it would delay, and that it changes no result."""

import copy

import pytest

from gpuco.model.activity import HostActivity
from gpuco.model.config import Config, JobSettings
from gpuco.model.profile import Run
from gpuco.schedule import events
from gpuco.schedule.actions import ExtendLimit
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import THROTTLING, Rig, kind

HOUR_S = 3600
LIGHT = {"utilization": 0.3, "peak_mib": 2000}
BUSY = {"job_class": "compute", "utilization": 1.0, "peak_mib": 2000}
SAVES = {"preemptible": True, "checkpoint_signal": "SIGUSR1"}


def taught(cards=1, **options):
    rig = Rig(cards, **options)
    rig.teach("light", **LIGHT)
    rig.teach("busy", **BUSY)
    return rig


@pytest.mark.parametrize(("estimate_s", "started"), [(60, [1, 2]), (3000, [1])])
def test_a_job_that_gains_nothing_joins_only_if_it_ends_long_before_it_would_get_a_card(estimate_s, started):
    rig = taught()
    rig.submit("busy", estimate_s=3000)
    rig.submit("busy", estimate_s=estimate_s)
    assert rig.started == started
    assert rig.start_of(2).why_here[0].code == "shares_briefly" if 2 in started else "too little" in rig.why(2)[0]


@pytest.mark.parametrize("readings", [{}, THROTTLING], ids=["frees its memory", "cools"])
def test_it_rather_waits_for_a_card_that_has_just_been_left(readings):
    rig = taught(cards=2)
    rig.teach("busy", power_w=220, power_limit_w=250, **BUSY)
    rig.submit("busy", estimate_s=600)
    rig.submit("busy", estimate_s=10 * HOUR_S)
    rig.work(0, 1, 2000, **readings)
    rig.work(1, 2, 2000)
    rig.wait(590)
    rig.submit("busy", estimate_s=HOUR_S)
    rig.finish(1)
    rig.wait(130)
    assert rig.cards_of(3) == [0]


@pytest.mark.parametrize(("estimate_s", "started"), [(60, [1, 3]), (2000, [1])])
def test_no_job_joins_where_it_would_keep_a_better_ranked_one_waiting(estimate_s, started):
    rig = taught()
    rig.submit("light", estimate_s=1000)
    rig.submit("whole", exclusive=True, estimate_s=30)
    rig.submit("light", estimate_s=estimate_s)
    assert rig.started == started
    assert 3 in started or rig.why(3) == {0: "kept for job 2, which is ahead in line and would have to wait longer"}


def test_it_joins_a_card_that_the_better_ranked_job_is_not_waiting_for():
    rig = taught(cards=2)
    rig.submit("light", estimate_s=1000)
    rig.submit("light", estimate_s=3000)
    rig.submit("whole", exclusive=True, estimate_s=30)
    rig.submit("light", estimate_s=2000)
    assert (rig.started, rig.cards_of(4)) == ([1, 2, 4], rig.cards_of(2))


@pytest.mark.parametrize(
    ("wishes", "order", "started"), [({}, None, [1, 2]), (SAVES, "save", [1]), ({"preemptible": True}, "pause", [1, 2])]
)
def test_a_preemption_that_the_user_allowed_comes_before_sharing(wishes, order, started):
    rig = taught()
    rig.submit("light", estimate_s=3000, **wishes)
    rig.show((1, 2000, 30))
    rig.wait(20)
    rig.submit("light", priority=1)
    assert rig.started == started
    assert rig.told(order) == [1] if order else rig.told("save", "pause") == []


def test_a_job_that_waits_for_a_checkpoint_does_not_keep_the_others_from_sharing():
    rig = taught(cards=2)
    rig.submit("long", exclusive=True, estimate_s=30_000, **SAVES)
    rig.submit("light", estimate_s=3000)
    rig.submit("urgent", exclusive=True, priority=1, estimate_s=10)
    rig.submit("light", priority=1, estimate_s=100)
    assert (rig.told("save"), rig.started) == ([1], [1, 2, 4])


@pytest.mark.parametrize("clocked", [1, 2])
@pytest.mark.parametrize("known_from", ["its code", "its runs"])
def test_a_job_that_stops_by_the_clock_neither_joins_nor_is_joined(clocked, known_from):
    rig = taught()
    steps = (900, 1400) if known_from == "its runs" else (900, 900)
    rig.send(events.ProfileEdited(kind("timed"), tuple(Run("light", run_s=300, steps=n, **LIGHT) for n in steps)))
    for job_id in (1, 2):
        rig.submit("timed", stops_by_clock=known_from == "its code") if job_id == clocked else rig.submit("light")
    assert f"job {clocked} seems to stop by the clock" in rig.why(2)[0]


def test_a_fraction_has_asked_to_be_slowed():
    rig = taught()
    rig.submit("light")
    rig.submit("light", stops_by_clock=True, fraction=0.5, time_limit_s=300)
    assert rig.started == [1, 2]


@pytest.mark.parametrize("limited", [1, 2])
@pytest.mark.parametrize(("estimate_s", "shares"), [(200, True), (600, False), (None, False)])
def test_a_job_that_might_need_its_time_limit_if_slowed_neither_joins_nor_is_joined(limited, estimate_s, shares):
    rig = taught()
    for job_id in (1, 2):
        rig.submit("light", **({"estimate_s": estimate_s, "time_limit_s": 1000} if job_id == limited else {}))
    assert rig.started == [1, 2] if shares else f"job {limited} might need more than its --time" in rig.why(2)[0]


def sharing_with_a_limit():
    rig = taught()
    rig.submit("light", estimate_s=200, time_limit_s=1000)
    rig.submit("light")
    rig.show((1, 2000, 30), (2, 2000, 30))
    return rig


def test_a_limit_is_extended_at_once_for_the_whole_run_and_cut_back_to_what_was_lost():
    rig = sharing_with_a_limit()
    assert ExtendLimit(1) in rig.actions
    assert rig.node.running[1].time_limit_s == pytest.approx(2150, abs=2)
    rig.wait(430)
    rig.finish(2)
    assert rig.node.running[1].time_limit_s == pytest.approx(1000 + 430 - 200, abs=2)
    assert rig.actions.count(ExtendLimit(1)) == 2
    assert ExtendLimit(2) not in rig.actions


def test_the_time_without_an_agent_counts_from_what_was_stored_with_the_extension():
    before, rig = sharing_with_a_limit(), taught()
    stored = copy.deepcopy(before.node.running[1].meter)
    before.wait(100)
    before.node.running[1].meter = stored
    before.now += 330
    rig.take_over(before, SavedSchedule())
    rig.finish(2)
    assert rig.node.running[1].time_limit_s == pytest.approx(1000 + 430 - 200, abs=3)


def test_a_job_that_was_never_joined_keeps_its_limit():
    rig = taught()
    rig.submit("light", time_limit_s=1000)
    rig.show((1, 2000, 30))
    rig.wait(100)
    assert rig.node.running[1].time_limit_s == 1000


@pytest.mark.parametrize(("cores", "started"), [(16, [1, 2]), (4, [1])])
@pytest.mark.parametrize("known_from", ["earlier runs", "this run"])
def test_jobs_that_are_bound_by_the_cpus_do_not_share_once_the_cores_are_full(cores, started, known_from):
    rig = taught(config=Config(jobs=JobSettings(cpus=cores)))
    rig.teach("loader", cpus=3.9 if known_from == "earlier runs" else None, **LIGHT)
    rig.submit("loader")
    if known_from == "this run":
        rig.send(events.Observed(1, host=HostActivity(60, 60, 60, 60, cpus=3.9)))
    rig.submit("light")
    assert rig.started == started
    assert 2 in started or "bound by the CPUs, and 3.9 of 4 are busy" in rig.why(2)[0]


@pytest.mark.parametrize("under_mps", [False, True])
def test_a_pair_that_went_badly_is_still_tried_the_other_way(under_mps):
    rig = taught()

    def show_mps(has_server):
        rig.set(0, has_mps_server=has_server)
        rig.tick()

    rig.submit("light", "light")
    rig.show((1, 2000, 10), (2, 2000, 10))
    show_mps(under_mps)
    rig.wait(100)
    rig.drain()
    rig.submit("light")
    show_mps(under_mps)
    assert "has run badly" in rig.why(rig.submit("light"))[0]
    show_mps(not under_mps)
    assert rig.started == [1, 2, 3, 4]
