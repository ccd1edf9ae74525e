import pytest

from gpuco.learn.clock_stop import stops_by_clock
from gpuco.model.profile import Run


def runs(**columns):
    rows = zip(*columns.values(), strict=True)
    return [Run(**({"run_s": 300} | dict(zip(columns, row, strict=True)))) for row in rows]


@pytest.mark.parametrize(
    "past",
    [
        runs(steps=[900, 1400]),
        runs(fingerprint="abc"),
        runs(arguments=[{"--depth": "4"}, {"--depth": "12"}]),
        runs(run_s=[300, 200], lost_s=[None, 101]),
        runs(run_s=[300, 302, 40, 299], steps=[900, 1000, 50, 1100]),
    ],
    ids=["other counts", "three versions", "other sizes", "slowed, and no later", "all but one"],
)
def test_runs_that_took_the_same_time_for_different_work_stop_by_the_clock(past):
    assert stops_by_clock(past)


@pytest.mark.parametrize(
    "past",
    [
        [],
        runs(steps=[900]),
        runs(steps=[900] * 3, fingerprint="abc"),
        runs(steps=[1, 2]),
        runs(steps=[900, 1400], run_s=[300, 450]),
        runs(steps=[900, 1400], run_s=[20, 20]),
        runs(steps=[900, 1400], run_s=[None, None]),
        runs(arguments=[{"--lr": "1"}, {"--lr": "2"}]),
        runs(steps=[900, 1400] + [900] * 6),
    ],
    ids=["none", "one", "equal counts", "no real counts", "longer", "start-up", "unfinished", "same size", "long ago"],
)
def test_runs_that_show_no_such_thing(past):
    assert not stops_by_clock(past)
