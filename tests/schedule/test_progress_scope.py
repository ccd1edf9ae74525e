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
