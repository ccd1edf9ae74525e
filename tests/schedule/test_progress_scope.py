"""What the scheduler makes of progress that may not cover the whole job, and of jobs that have no end."""

import pytest

from gpuco.model.job import Progress
from gpuco.schedule import events
from tests.support.rig import Rig

HOUR_S = 3600


def report(rig, job_id, *points, every_s=10, **progress):
    for done in points:
        rig.now += every_s
        rig.send(events.Progressed(job_id, Progress(done, **progress)))
    attempt, estimator = rig.node.running[job_id], rig.core.estimator
    return estimator.left(attempt), estimator.left_to_show(attempt)


@pytest.mark.parametrize("progress", [{"total": 5, "scope": "part"}, {}, {"likely_totals": (5,)}])
def test_doubtful_progress_does_not_override_an_estimate(progress):
    rig = Rig()
    left, shown = report(rig, rig.submit(estimate_s=4 * HOUR_S), 1, 2, 3, **progress)
    assert left == shown
    assert (left.seconds, left.source) == (pytest.approx(4 * HOUR_S, rel=0.02), "estimate")


def test_without_an_estimate_it_is_shown_as_doubtful_and_decides_nothing():
    rig = Rig()
    left, shown = report(rig, rig.submit(), 1, 2, 3, total=5, scope="part")
    assert (left.is_evidence, shown.source, shown.seconds) == (False, "partial_progress", pytest.approx(20))


def test_a_number_of_epochs_from_the_command_counts_if_it_agrees_with_the_estimate():
    rig = Rig()
    left, _ = report(rig, rig.submit(estimate_s=1500), 1, 2, 3, likely_totals=(5, 100))
    assert (left.seconds, left.source) == (pytest.approx(970), "progress")


def test_the_leap_of_a_resumed_run_is_not_taken_for_its_pace():
    rig = Rig()
    assert report(rig, rig.submit(), 0, 500, 510, 520, total=1000)[0].seconds == pytest.approx(480)


def test_no_plan_and_no_reservation_waits_for_a_service():
    rig = Rig(cards=2)
    service, _ = rig.submit("notebook", is_service=True), rig.submit("short", estimate_s=100)
    wide, small = rig.submit("wide", gpus=2, priority=1), rig.submit("small", estimate_s=50_000)
    assert wide not in rig.core.plan.slots
    assert rig.core.plan.start_ranges[small][1] < rig.now + 1000
    rig.finish(2)
    assert rig.started[-1] == small
    rig.finish(service)
    assert not any(run.run_s for run in rig.node.knowledge.runs_of(rig.jobs[service].kind))


def test_a_multi_gpu_job_checkpoints_only_for_a_higher_priority():
    rig = Rig(cards=2)
    rig.submit("long", gpus=2, estimate_s=90_000, preemptible=True, checkpoint_signal="SIGUSR1")
    rig.submit("short", estimate_s=10)
    assert not rig.told("save")
    rig.submit("urgent", priority=1)
    assert rig.told("save") == [1]


def six_jobs(**request):
    """A rig whose first job has worked for 300 s, beside five that are assumed to slow it."""
    rig = Rig(cards=6)
    for index in range(6):
        job_id = rig.submit(f"script{index}", **(request if index == 0 else {"estimate_s": HOUR_S}))
        rig.work(rig.cards_of(job_id)[0], job_id, utilization_pct=60)
    for done in range(1, 31):
        rig.tick(10)
        yield rig, done


@pytest.mark.parametrize(
    ("request_", "progress", "source"),
    [
        ({"estimate_s": 400}, {"total": 32, "scope": "part", "is_presumed": True}, "estimate"),
        ({}, {"total": 40}, "progress"),
        ({}, {"total": 40, "scope": "part"}, "partial_progress"),
    ],
)
def test_an_assumed_contention_changes_neither_an_estimate_nor_a_measured_pace(request_, progress, source):
    for rig, done in six_jobs(**request_):
        rig.send(events.Progressed(1, Progress(done, **progress)))
    estimator, attempt = rig.core.estimator, rig.node.running[1]
    assert estimator.worked_s(attempt) < 250, "it is assumed to be slowed"
    shown = estimator.left_to_show(attempt)
    assert (shown.source, shown.seconds) == (source, pytest.approx(100, rel=0.05))
    if shown.is_evidence:
        assert rig.core.plan.slots[1].end_at - rig.now == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(
    ("estimate_s", "earlier_s", "source"),
    [(200, None, "progress"), (500, None, "estimate"), (500, 100, "progress"), (5000, None, "progress")],
)
def test_a_count_may_be_the_first_of_several_that_fill_the_estimate(estimate_s, earlier_s, source):
    rig = Rig()
    if earlier_s:
        rig.teach("new", run_s=earlier_s)
    assert report(rig, rig.submit(estimate_s=estimate_s), 1, 2, 3, total=10)[0].source == source


def test_a_resumed_run_is_not_taken_for_one_of_several():
    rig = Rig()
    assert report(rig, rig.submit(estimate_s=500), 41, 42, 43, total=50)[0].seconds == pytest.approx(70)


@pytest.mark.parametrize(("limit_s", "left_s", "source"), [(None, HOUR_S, "elapsed"), (1000, 970, "limit")])
def test_a_stalled_job_is_of_unknown_length_and_says_nothing_of_its_siblings(limit_s, left_s, source):
    rig = Rig()
    stalled, waiting = rig.submit("train", estimate_s=100, time_limit_s=limit_s), rig.submit("train")
    assert report(rig, stalled, 1, 2, 3, total=10)[0].source == "progress"
    assert rig.expect(waiting).duration.source == "sibling"
    attempt, estimator = rig.node.running[stalled], rig.core.estimator
    attempt.meter.watch.warned_of = ("stalled",)
    estimator.invalidate_cache()
    assert [(left.seconds, left.source) for left in (estimator.left(attempt), estimator.left_to_show(attempt))] == 2 * [
        (left_s, source)
    ]
    assert (rig.expect(waiting).duration.source, estimator.sibling_evidence()) == ("default", {})
