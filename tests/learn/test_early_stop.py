import pytest

from gpuco.learn.early_stop import Course, judge
from gpuco.model.curve import Point


def course(level, steps=20, total=20, maximizes=False, has_finished=None):
    points = [Point(n, n, None if level is None else level + 1 / n, total and n / total) for n in range(1, steps + 1)]
    return Course(points, maximizes, steps == (total or 20) if has_finished is None else has_finished)


PEERS = [course(level) for level in range(5)]


@pytest.mark.parametrize(
    ("level", "steps", "is_hopeless"),
    [(3, 4, False), (3, 5, True), (2, 5, False), (1, 10, False), (3, 19, False), (None, 5, True)],
)
def test_from_a_quarter_of_the_way_a_run_that_is_worse_than_the_median_is_hopeless(level, steps, is_hopeless):
    assert bool(judge(course(level, steps), PEERS, False)) == is_hopeless


def test_five_others_must_have_got_as_far():
    assert not judge(course(9, 10), [*PEERS[:4], course(0, 4)], False)
    assert judge(course(9, 10), [*PEERS[:4], course(0, 6)], False).share == pytest.approx(0.3)


def test_higher_is_better_for_max():
    peers = [course(level, maximizes=True) for level in range(5)]
    assert not judge(course(3, 5, maximizes=True), peers, True)
    assert judge(course(1, 5, maximizes=True), peers, True)[1:] == (2, 3, 5)


def test_runs_with_other_numbers_of_steps_are_compared_at_the_same_share():
    assert not judge(course(9, steps=40, total=200), PEERS, False)
    assert judge(course(9, steps=50, total=200), PEERS, False)


@pytest.mark.parametrize("total", [None, 1_000_000])
def test_without_a_true_total_the_finished_runs_show_the_way(total):
    def peers(has_finished):
        return [course(level, total=total, has_finished=has_finished) for level in range(5)]

    assert [bool(judge(course(9, steps, total), peers(True), False)) for steps in (4, 5)] == [False, True]
    assert not judge(course(9, 10, total), peers(False), False)
