import math

import pytest

from gpuco.learn.duration import UNKNOWN_DURATION, Duration
from gpuco.learn.progress import ProgressTracker, step_at_loss
from gpuco.learn.slowdown import Demand, Slowdowns
from gpuco.learn.tree import RunTimeTree, fit_tree
from gpuco.model.job import Kind, Progress
from gpuco.model.plain import from_plain, to_plain
from gpuco.model.profile import Run


def test_more_runs_that_agree_narrow_the_estimate():
    one, many, mixed = (Duration.of_runs(times_s) for times_s in ([100], [100] * 9, [25, 400] * 4))
    assert [duration.median_s for duration in (one, many, mixed)] == pytest.approx([100] * 3)
    assert mixed.mean_s == pytest.approx(212.5)
    assert many.spread < one.spread < mixed.spread


def test_with_no_evidence_or_wrong_evidence_a_job_has_as_long_to_go_as_it_has_run():
    assert UNKNOWN_DURATION.left_after(5000).seconds == 5000
    assert Duration(100, 0.1, "history").left_after(40).seconds == pytest.approx(60)
    assert Duration(100, 0.1, "history").left_after(1000) == Duration(900, 1.0, "elapsed")


def test_progress_gives_the_time_left_without_counting_the_set_up():
    tracker = ProgressTracker(None)
    tracker.report(Progress(1, 40), 310)
    assert tracker.left(310) is None
    tracker.report(Progress(5, 40), 350)
    assert tracker.left(355).seconds == 345
    assert tracker.left(5000) is None, "the bar was not the whole job"


def test_a_loss_curve_gives_the_epoch_of_the_target():
    def loss(epoch):
        return 0.3 + 2 / (1 + epoch)

    losses = [(epoch, loss(epoch)) for epoch in range(1, 11)]
    assert step_at_loss(losses, loss(39)) == pytest.approx(39, rel=0.02)
    assert step_at_loss([(epoch, 1 + epoch) for epoch in range(9)], 0.1) is None
    tracker = ProgressTracker(loss(39))
    for epoch, value in losses:
        tracker.report(Progress(epoch, 1000, value), 10.0 * epoch)
    assert tracker.left(100).seconds == pytest.approx(math.sqrt(290 * 100), rel=0.03), "halfway to as long again"


def test_the_tree_predicts_a_new_kind_from_its_user_and_its_resources():
    runs = {
        Kind(user, "/", "python", f"{user}{gpus}{n}.py"): [
            Run(run_s=base_s * gpus**3 * (1 + n / 20), asked={"gpus": gpus})
        ]
        for user, base_s in (("ada", 60), ("bo", 6000))
        for gpus in (1, 2)
        for n in range(6)
    }
    tree = from_plain(RunTimeTree, to_plain(fit_tree(runs)))
    for user, gpus, expected_s in (("ada", 1, 60), ("ada", 2, 480), ("bo", 1, 6000)):
        assert (
            abs(math.log(tree.predict(Kind(user, "/", "python", "new.py"), {"gpus": gpus}).seconds / expected_s)) < 0.3
        )
    assert fit_tree(dict(list(runs.items())[:3])) is None


def test_slowdowns_start_from_the_study_and_move_to_what_is_measured():
    slowdowns = Slowdowns()
    bert, other, third = (Demand(name, 0.69, 0.5, 33 / 59, 0.56) for name in "abc")
    assert 1 / slowdowns.on_one_card([bert, bert])[0] == pytest.approx(1.2, abs=0.12)
    before = slowdowns.speed_at_work(third, [other])
    for _ in range(10):
        slowdowns.learn_pair(bert, other, 0.9)
    assert slowdowns.speed_at_work(bert, [other]) == 0.9
    assert slowdowns.speed_at_work(third, [other]) == pytest.approx(0.88, abs=0.04) != before
