"""Which value of another metric belongs with a run's best point. A point is [t_s, step, value, share]."""

from gpuco.cli.inspect.results.best import point_then
from gpuco.supervisor.curves import Curve


def thinned(points):
    curve = Curve()
    for point in points:
        curve.add(*point)
    return [list(point[1:]) for point in curve.points]


def value_then(points, best, last):
    point = point_then(points, best, last)
    return point and point[2]


def test_metrics_of_one_epoch_belong_together_whatever_their_times():
    losses = [[0, epoch, epoch * 10, None] for epoch in (1, 2, 3)]
    assert value_then(losses, [5, 2, 0.9, None], [9, 3, 0.1, None]) == 20


def test_values_that_are_numbered_apart_go_by_time():
    losses = [[n * 10, n, n, None] for n in range(1, 10)]
    assert value_then(losses, [65, 2, 0.9, None], [95, 3, 0.1, None]) == 6
    assert value_then(losses, [5, 1, 0.9, None], [95, 3, 0.1, None]) is None
    assert value_then([[0, n, n, None] for n in range(1, 10)], [0, 2, 0.9, None], [0, 3, 0.1, None]) is None


def test_a_value_that_was_thinned_away_is_absent_and_not_replaced_by_a_neighbour():
    one_a_step = thinned((n, n, n, n / 1000) for n in range(1, 1001))
    ten_a_step = thinned((n, (n + 9) // 10, n, (n + 9) // 10 / 100) for n in range(1, 1001))
    numbered = thinned((n, None, n, None) for n in range(1, 1001))
    for points, best_at in (
        (one_a_step, lambda n: [n + 0.5, n, 0, n / 1000]),
        (ten_a_step, lambda n: [n, n // 10, 0, n / 1000]),
        (numbered, lambda n: [n + 0.5, n // 10, 0, None]),
    ):
        found = {n: value_then(points, best_at(n), best_at(1000)) for n in range(10, 1001, 10)}
        assert all(value in (n, None) for n, value in found.items())
        assert found[1000] == 1000
        assert None in found.values()
