import pytest

from gpuco.learn.slowdown import Demand, Slowdowns
from gpuco.model.plain import from_plain, to_plain

ONE, OTHER = Demand("one", 1.0, 0.5, 1.0, 0.0), Demand("other", 1.0, 0.5, 1.0, 0.0)


def test_busy_jobs_are_expected_to_gain_under_mps_and_to_lose_by_time_slicing():
    slowdowns = Slowdowns()
    assert sum(slowdowns.on_card(True).on_one_card([ONE, OTHER])) > 1 > sum(slowdowns.on_one_card([ONE, OTHER]))


@pytest.mark.parametrize("under_mps", [False, True])
def test_what_is_learned_one_way_says_nothing_of_the_other(under_mps):
    slowdowns = Slowdowns()
    slowdowns.on_card(under_mps).learn_pair(ONE, OTHER, 0.9)
    stored = from_plain(Slowdowns, to_plain(slowdowns))
    assert stored.on_card(under_mps).speed_at_work(ONE, [OTHER]) == pytest.approx(0.9)
    untaught = Slowdowns().on_card(not under_mps).speed_at_work(ONE, [OTHER])
    assert stored.on_card(not under_mps).speed_at_work(ONE, [OTHER]) == untaught


def test_a_pair_that_ran_out_of_memory_is_forbidden_both_ways_until_it_is_forgotten():
    slowdowns = Slowdowns()
    slowdowns.forbid("one", "other")
    assert all(slowdowns.on_card(under_mps).is_bad_pair("one", "other") for under_mps in (False, True))
    slowdowns.forget("other")
    assert not any(slowdowns.on_card(under_mps).is_bad_pair("one", "other") for under_mps in (False, True))


def test_slowdowns_that_were_stored_without_mps_count_for_time_slicing():
    stored = {"contention_precision": 4.0, "contention_total": 0.0, "speeds": {"one beside other": 0.7}}
    slowdowns = from_plain(Slowdowns, stored)
    assert (slowdowns.contention, slowdowns.speed_at_work(ONE, [OTHER])) == (0.5, 0.7)
    assert slowdowns.mps == Slowdowns().mps
