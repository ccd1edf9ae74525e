"""What is expected of a job that has no runs of its own, and what that does to its turn."""

import pytest

from gpuco.learn.duration import RunTimes
from tests.support.rig import Rig


def run(rig, script, seconds, user="ada", arguments="", **outcome):
    job_id = rig.submit(script, user=user, arguments=arguments)
    rig.now += seconds
    rig.finish(job_id, **outcome)


def expected_s(rig, script="unseen", **options):
    return rig.expect(rig.submit(script, **options)).duration.seconds


def test_a_kind_never_seen_takes_the_mean_of_its_own_users_runs():
    rig = Rig()
    for script, seconds, user in (("a", 100, "ada"), ("b", 500, "ada"), ("c", 9000, "bo")):
        run(rig, script, seconds, user)
    rig.submit("blocker", user="cy")
    assert [expected_s(rig, user=user) for user in ("ada", "bo")] == pytest.approx([300, 9000])
    assert expected_s(rig, user="newcomer") == pytest.approx(3200)


def test_a_cancelled_run_is_a_lower_bound():
    rig = Rig()
    run(rig, "a", 100)
    run(rig, "b", 500)
    run(rig, "c", 200, cause="cancelled")
    rig.submit("blocker", user="cy")
    assert expected_s(rig) == pytest.approx((100 + 500 + 500) / 3)


def test_so_is_one_that_still_runs():
    rig = Rig()
    run(rig, "a", 100)
    rig.submit("b")
    rig.now += 10_000
    rig.tick()
    assert expected_s(rig) > 10_000 / 2


def test_what_is_left_comes_from_the_runs_that_lasted_as_long():
    run_times = RunTimes((10, 10, 10, 1000, 3000))
    assert run_times.left_after(5, "user").seconds == pytest.approx(806 - 5)
    assert run_times.left_after(500, "user").seconds == pytest.approx(1500)
    assert run_times.left_after(4000, "user") is None


def test_after_a_smoke_test_the_real_run_waits_behind_shorter_work():
    rig = Rig()
    run(rig, "train", 60, arguments="--epochs 1")
    run(rig, "evaluate", 900)
    rig.submit("blocker")
    real, evaluation = rig.submit("train", arguments="--epochs 200"), rig.submit("evaluate")
    assert rig.expect(real).duration.seconds == pytest.approx(12_000)
    rig.drain()
    assert rig.started[-2:] == [evaluation, real]


def test_one_job_of_an_untried_sweep_goes_early_but_not_before_known_short_jobs():
    rig = Rig()
    run(rig, "short", 100)
    run(rig, "long", 3000)
    blocker = rig.submit("blocker", user="bo")
    single, first = rig.submit("single"), rig.submit("sweep")
    rig.submit("sweep")
    short = rig.submit("short")
    rig.finish(blocker)
    rig.now += 100
    rig.finish(short)
    assert rig.started[-2:] == [short, first]
    assert (rig.start_of(first).why_now[0].code, single in rig.started) == ("try_unknown", False)
