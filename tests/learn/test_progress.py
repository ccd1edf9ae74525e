"""When a presumed end, or a program's own time left, is believed."""

import pytest

from gpuco.learn.duration import UNKNOWN_DURATION, Duration
from gpuco.learn.progress import ProgressTracker
from gpuco.model.job import Progress


def tracked(*counts, step_s=10, **progress):
    tracker = ProgressTracker(None)
    for done in counts:
        tracker.report(Progress(done, **progress), done * step_s)
    return tracker


def test_a_presumed_total_counts_once_a_fifth_of_it_is_done():
    early, later = (tracked(1, done, total=100, is_presumed=True) for done in (10, 20))
    assert (early.left(100, UNKNOWN_DURATION), early.doubtful_left(100).seconds) == (None, 900)
    assert later.left(200, UNKNOWN_DURATION).seconds == 800
    assert later.left(200) is None, "a caller that does not weigh it must not get it"


def test_a_presumed_total_counts_at_once_if_earlier_runs_agree_and_never_against_an_estimate():
    assert tracked(1, 2, total=100, is_presumed=True).left(20, Duration(1500, 0.3, "history")).seconds == 980
    assert tracked(1, 50, total=100, is_presumed=True).left(500, Duration(30_000, 0.4, "estimate")) is None


def test_a_round_cap_that_is_far_off_gives_no_time_at_all():
    tracker = tracked(100, 5000, step_s=0.1, total=1e6, is_presumed=True)
    assert (tracker.left(500, UNKNOWN_DURATION), tracker.doubtful_left(500)) == (None, None)


def test_an_unnamed_bar_counts_if_it_lasts_and_nothing_speaks_against_it():
    quick, slow = (tracked(1, 50, step_s=s, total=100, scope="part", is_presumed=True) for s in (1, 10))
    assert quick.left(50, UNKNOWN_DURATION) is None
    left = slow.left(500, UNKNOWN_DURATION)
    assert (left.seconds, left.source, left.is_reliable) == (500, "progress", False)
    assert slow.left(500, Duration(20_000, 0.3, "history")) is None
    assert slow.left(500, Duration(2000, 0.4, "estimate")) is None


def test_a_count_that_is_late_slows_the_pace():
    tracker = tracked(1, 2, 3, 4, 5, total=10)
    assert [tracker.left(at_s).seconds for at_s in (55, 60, 90)] == [45, 40, pytest.approx(4 * 80 / 5)]


def test_a_programs_own_time_left_runs_down_until_it_is_overrun():
    tracker = ProgressTracker(None)
    tracker.report(Progress(0, scope="part", eta_s=600), 100)
    assert (tracker.left(150).seconds, tracker.left(150, speed=0.5).seconds, tracker.left(800)) == (550, 250, None)


def test_a_time_of_day_is_no_time_left():
    tracker = ProgressTracker(None)
    for worked_s, eta_s in ((0, 52_000), (100, 51_990), (200, 51_995)):
        tracker.report(Progress(0, scope="part", eta_s=eta_s), worked_s)
    assert tracker.left(200) is None


def test_an_estimate_stands_until_it_is_outlasted():
    estimate = Duration(1000, 0.4, "estimate")
    assert [estimate.left_after(done_s).seconds for done_s in (500, 900, 990)] == [500, 100, 50]
    assert estimate.left_after(1100).seconds > 200
