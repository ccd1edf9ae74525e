from dataclasses import replace

import pytest

from gpuco.model.policy import CooldownRules
from gpuco.model.profile import Run, ThermalModel
from gpuco.schedule import events
from gpuco.schedule.actions import WakeAt
from tests.support.rig import THROTTLING, Rig, kind, policy


def after_a_job(seconds, following="hot", rules="balanced", **readings):
    rig = Rig(rules=rules)
    rig.submit("hot")
    rig.submit(following)
    rig.work(0, 1, temperature_c=60)
    rig.tick(5)
    rig.work(0, 1, **(THROTTLING | readings))
    rig.tick(seconds - 5)
    rig.finish(1)
    return rig


def rest_s(rig):
    while 2 not in rig.started:
        rig.tick()
    return rig.node.running[2].started_at - rig.finish_of(1).ended_at


@pytest.mark.parametrize(("busy_s", "expected_s"), [(200, 10), (1000, 50), (4000, 120)])
def test_a_cooldown_lasts_at_most_a_twentieth_of_the_busy_period_and_two_minutes(busy_s, expected_s):
    rig = after_a_job(busy_s)
    assert rig.state(0) == "cooling"
    assert rig.actions[-1] == WakeAt(rig.finish_of(1).ended_at + expected_s)
    assert rest_s(rig) == expected_s


def test_a_cooldown_ends_as_soon_as_the_card_has_recovered():
    rig = after_a_job(1000)
    assert rig.why(2) == {0: "cooling: 84 °C, throttled for 17 min; resumes at 71 °C or in 49 s"}
    rig.set(0, temperature_c=71)
    assert rest_s(rig) == 2


def test_a_wobbling_temperature_gives_one_cooldown():
    rig = after_a_job(1000)
    for temperature_c in [82, 84, 82, 83, 80, 73, 72, 73, 72, 71, 72, 71, 73]:
        rig.set(0, temperature_c=temperature_c)
        rig.tick()
    assert rig.notes == ["cooling", "cooled"]


def test_a_cool_job_needs_no_cooldown():
    assert rest_s(after_a_job(1000, following="cool")) == 1


def test_measured_watts_outrank_the_class():
    rig = Rig()
    rig.send(events.ProfileEdited(kind("thirsty"), (Run("memory", power_w=230, power_limit_w=250),)))
    rig.submit("hot")
    rig.submit("thirsty")
    rig.work(0, 1, **THROTTLING)
    rig.tick(200)
    rig.finish(1)
    assert rig.state(0) == "cooling"


@pytest.mark.parametrize("reasons", [(), ("power",)])
def test_a_warm_card_that_does_not_throttle_gets_no_cooldown(reasons):
    assert rest_s(after_a_job(1000, clock_limits=reasons, temperature_c=81)) == 1


def test_throttling_is_inferred_from_the_clock_without_reasons():
    assert rest_s(after_a_job(200, clock_limits=None)) == 10


def test_throughput_does_not_idle_for_a_mild_slowdown():
    assert rest_s(after_a_job(1000, rules="throughput")) == 1


def test_throughput_idles_when_throttling_costs_more_than_the_rest():
    rig = after_a_job(1000, rules="throughput", sm_clock_mhz=400, power_w=200)
    rig.send(events.ProfileEdited(kind("hot"), (Run("compute", power_w=220, power_limit_w=250, run_s=1000),)))
    assert rig.state(0) == "cooling"
    assert 1 < rest_s(rig) <= 120


def test_benchmark_waits_for_the_resting_temperature():
    rig = after_a_job(100, following="cool", rules="benchmark")
    rig.set(0, temperature_c=46)
    rig.tick(30)
    assert "every job starts from 45 °C" in rig.why(2)[0]
    rig.set(0, temperature_c=45)
    assert rest_s(rig) == 32


def test_benchmark_goes_on_when_the_room_has_become_warmer():
    rig = after_a_job(100, rules="benchmark")
    rig.set(0, temperature_c=50)
    assert 60 < rest_s(rig) < 120


def test_a_policy_can_ask_for_a_fixed_rest():
    rules = replace(policy("fifo"), cooldown=CooldownRules(mode="fixed", rest_s=240))
    assert rest_s(after_a_job(50, rules=rules, clock_limits=(), temperature_c=50, power_w=230)) == 240


@pytest.mark.parametrize(("name", "starts"), [("balanced", False), ("throughput", False), ("fifo", True)])
def test_only_fifo_starts_a_job_near_the_hard_limit(name, starts):
    rig = Rig(rules=name)
    for temperature_c in (88, 87):
        rig.set(0, temperature_c=temperature_c)
        rig.tick()
    rig.submit("cool")
    assert bool(rig.started) == starts
    rig.set(0, temperature_c=86)
    rig.tick()
    assert rig.started == [1]


def test_benchmark_also_waits_out_heat_that_was_not_its_own_for_a_bounded_time():
    rig = Rig(rules=replace(policy("benchmark"), cooldown=CooldownRules("same_temperature", max_s=50)))
    rig.set(0, temperature_c=80)
    rig.tick()
    rig.submit("cool")
    rig.tick(49)
    assert rig.started == []
    rig.tick()
    assert rig.start_of(1).why_now[-1].text == "GPU 0 had cooled for 50 s first"


@pytest.mark.parametrize(("run_s", "state"), [(3, "busy"), (300, "cooling")])
def test_a_job_that_the_model_sees_ending_before_it_throttles_needs_no_rest(run_s, state):
    rig = after_a_job(1000)
    rig.set(0, temperature_c=73)
    rig.tick()
    rig.send(
        events.ThermalFitted("u0", ThermalModel(30, 0.02, 1, 0.25, 60), 0.5),
        events.ProfileEdited(kind("hot"), (Run("compute", power_w=220, power_limit_w=250, run_s=run_s),)),
    )
    assert rig.state(0) == state
