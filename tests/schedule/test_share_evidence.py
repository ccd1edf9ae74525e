"""Sharing with nothing declared: the evidence that a job's memory fits, and the bounds on it."""

import pytest

from gpuco.model.job import Progress
from gpuco.model.profile import Run
from gpuco.schedule import events
from gpuco.schedule.state import claims
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import Rig, kind

HOUR_S = 3600
SETTLED_S = 140
SMALL = {"utilization": 0.3, "peak_mib": 1000, "run_s": 600}


def with_tenant(used_mib=1500, for_s=SETTLED_S, pct=30, cards=1, **request):
    """Job 1 has never run before, and has worked for this long."""
    rig = Rig(cards)
    rig.teach("small", **SMALL)
    rig.submit("tenant", **request)
    rig.show((1, used_mib, pct))
    rig.wait(for_s)
    return rig


def evidence(rig, job_id):
    return [reason.text for reason in rig.start_of(job_id).why_here[1:]]


def beside_declared(*runs, free_mib=4300, arguments=""):
    """Job 2, whose script has had these runs, asks to join a job that leaves so much of the card."""
    rig = Rig()
    rig.send(events.ProfileEdited(kind("script"), runs))
    rig.submit("cool", vram_mib=round((12000 - free_mib) / 1.1))
    rig.submit("script", arguments=arguments)
    return rig


def past(seen_mib, **facts):
    return Run("light", 0.9, seen_mib=seen_mib, **({"fingerprint": "before"} | facts))


def test_a_job_is_joined_once_its_own_peak_has_settled_and_why_gives_each_margin():
    rig = with_tenant(for_s=100)
    assert rig.why(rig.submit("small")) == {0: "running job 1; not shared: job 1's memory has not settled yet"}
    rig.wait(40)
    assert evidence(rig, 2) == [
        "1.1 GiB is set aside for this job: 1 equal run peaked at 1000 MiB, plus a margin of 100 MiB",
        "2.6 GiB is set aside for job 1: its own peak has settled at 1.5 GiB, plus a margin of 1.2 GiB",
    ]


def test_a_peak_from_before_any_work_is_no_evidence_for_half_an_hour():
    rig = with_tenant(pct=0, for_s=1700)
    assert "has not settled" in rig.why(rig.submit("small"))[0]
    rig.wait(120)
    assert rig.started == [1, 2]


def test_a_peak_that_has_just_risen_must_settle_again():
    rig = with_tenant()
    rig.show((1, 2500, 30))
    rig.wait(50)
    assert "has not settled" in rig.why(rig.submit("small"))[0]
    rig.wait(30)
    assert rig.started == [1, 2]


def test_a_settled_peak_outlasts_the_agent():
    before, rig = with_tenant(), Rig()
    rig.teach("small", **SMALL)
    rig.take_over(before, SavedSchedule())
    rig.submit("small")
    assert "its own peak has settled at 1.5 GiB" in evidence(rig, 2)[1]


@pytest.mark.parametrize(("estimate_s", "started"), [(900, [1, 2]), (3 * HOUR_S, [1])])
def test_memory_that_still_grows_is_allotted_what_it_would_reach_by_its_end(estimate_s, started):
    rig = with_tenant(estimate_s=estimate_s)
    for used_mib in (1700, 1900, 2100):
        rig.show((1, used_mib, 30))
        rig.wait(80)
    rig.submit("small")
    assert rig.started == started
    assert "is 2.1 GiB and still grows" in evidence(rig, 2)[1] if 2 in started else "has 0 MiB free" in rig.why(2)[0]


def test_a_kind_that_has_grown_late_before_is_allotted_that_much_more():
    rig = Rig()
    rig.teach("small", **SMALL)
    rig.submit("tenant")
    rig.show((1, 1500, 30))
    rig.wait(SETTLED_S)
    rig.show((1, 6500, 30))
    rig.tick()
    rig.finish(1, exit_code=1)
    rig.submit("tenant")
    rig.show((2, 1500, 30))
    rig.wait(SETTLED_S)
    rig.submit("small")
    assert evidence(rig, 3)[1].startswith("6.3 GiB is set aside for job 2: its own peak has settled at 1.5 GiB")
    assert "its kind has surprised before" in evidence(rig, 3)[1]


def test_a_kind_that_has_surprised_is_allotted_its_highest_recent_peak():
    steady, surprising = [past(1000)] * 3, [past(1000), past(5000)]
    assert beside_declared(*steady).started == [1, 2]
    assert "(widened, since its kind has surprised before)" in beside_declared(*surprising, *steady).why(2)[0]
    assert beside_declared(*surprising, *steady, *steady).started == [1, 2]


def test_a_small_script_that_is_edited_and_submitted_twice_runs_together():
    rig = Rig()
    rig.teach("script", fingerprint="before", **SMALL)
    rig.submit("script", "script")
    assert evidence(rig, 2)[0] == (
        "2 GiB is set aside for this job: 1 other run of its script peaked at 1000 MiB, plus a margin of 1000 MiB"
    )
    assert not rig.start_of(2).relies_on_files


@pytest.mark.parametrize(("worked_s", "started"), [(60, [1, 2, 3]), (10, [1, 2])])
def test_a_run_that_crashed_is_evidence_but_a_brief_one_lets_nobody_join(worked_s, started):
    rig = with_tenant(for_s=worked_s)
    rig.finish(1, exit_code=1)
    rig.submit("tenant", "tenant")
    assert rig.started == started


def test_a_script_that_has_only_crashed_early_may_join_where_most_of_the_card_is_free():
    assert beside_declared(past(500, is_brief=True), free_mib=8000).started == [1]
    rig = beside_declared(past(500, is_brief=True), free_mib=10000)
    assert "its size is not known" in evidence(rig, 2)[0]


def test_a_brief_run_can_raise_what_earlier_runs_say_but_not_lower_it():
    assert beside_declared(past(1000), past(8000, is_brief=True)).started == [1]
    assert beside_declared(past(8000), past(1000, is_brief=True)).started == [1]
    assert beside_declared(past(8000, is_brief=True), past(1000)).started == [1, 2]


def test_a_siblings_peak_does_not_lower_what_a_brief_run_took():
    rig = with_tenant(used_mib=1500, for_s=10, arguments="--lr 1")
    rig.node.knowledge.record(rig.node.running[1].job.kind, past(8000, is_brief=True))
    rig.submit("tenant", arguments="--lr 1")
    rig.wait(SETTLED_S)
    assert rig.started == [1]


def test_after_running_out_of_memory_on_a_shared_card_a_script_runs_alone():
    rig = beside_declared(past(1000), past(1000, out_of_memory=True, was_shared=True), free_mib=10000)
    assert "the last job like job 2 ran out of memory" in rig.why(2)[0]


def test_a_running_siblings_settled_peak_counts_as_an_earlier_run():
    rig = with_tenant(used_mib=3000, for_s=10, arguments="--lr 1")
    rig.submit("tenant", arguments="--lr 2")
    rig.wait(SETTLED_S)
    assert "1 other run of its script peaked at 2.9 GiB" in evidence(rig, 2)[0]


@pytest.mark.parametrize("sizes", [(8, 512), (512, 8)])
def test_a_sibling_says_nothing_of_a_job_of_another_size_that_waits_with_one_of_its_own(sizes):
    rig = with_tenant(used_mib=2000, arguments="--batch-size 8", vram_mib=9000)
    ids = {size: rig.submit("tenant", arguments=f"--batch-size {size}") for size in sizes}
    assert "1 other run of its script peaked at" in rig.why(ids[8])[0]
    assert "its size is not known" in rig.why(ids[512])[0]


@pytest.mark.parametrize(("used_mib", "started"), [(1100, [1, 2]), (1500, [1])])
def test_a_job_of_unknown_size_starts_only_where_most_of_the_card_is_unclaimed(used_mib, started):
    rig = with_tenant(used_mib)
    rig.submit("unknown")
    assert rig.started == started


def test_only_the_newcomer_may_be_of_unknown_size():
    rig = with_tenant(500)
    rig.submit("unknown", "another")
    rig.submit("small")
    assert rig.started == [1, 2]
    assert all("job 2's memory has not settled" in rig.why(job_id)[0] for job_id in (3, 4))


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "vllm"])
def test_a_job_that_looks_as_if_it_takes_what_it_finds_joins_only_with_a_declared_size(framework):
    rig = with_tenant(500)
    assert "job 2 looks like JAX, TensorFlow or vLLM" in rig.why(rig.submit("unknown", framework=framework))[0]
    rig.submit("unknown", framework=framework, vram_mib=4000, priority=1)
    assert rig.started == [1, 3]


def test_such_a_job_is_joined_once_it_has_settled_with_room_to_spare():
    rig = with_tenant(for_s=10, framework="jax")
    assert "job 1 looks like JAX" in rig.why(rig.submit("small"))[0]
    rig.wait(SETTLED_S)
    assert rig.started == [1, 2]


def test_a_new_value_of_an_argument_that_sets_the_size_makes_the_size_unknown():
    run = past(1000, arguments={"--batch-size": "8", "--lr": "1"})
    assert beside_declared(run, arguments="--batch-size 8 --lr 2").started == [1, 2]
    assert "its size is not known" in beside_declared(run, arguments="--batch-size 512 --lr 1").why(2)[0]


def test_runs_of_another_size_do_not_crowd_out_one_of_the_same_size():
    same = past(8000, arguments={"--batch-size": "512", "--lr": "2"})
    smaller = past(1000, arguments={"--batch-size": "8", "--lr": "1"})
    rig = beside_declared(same, smaller, smaller, smaller, arguments="--batch-size 512 --lr 1")
    assert "peaked at 7.8 GiB" in rig.why(2)[0]


@pytest.mark.parametrize("before_mib", [1000, 7000])
def test_a_job_with_a_new_size_is_not_joined_before_it_has_settled(before_mib):
    rig = Rig()
    rig.teach("small", **SMALL)
    rig.teach("script", seen_mib=before_mib, arguments={"--batch-size": "8"})
    rig.submit("script", arguments="--batch-size 512")
    assert "job 1's memory has not settled" in rig.why(rig.submit("small"))[0]


@pytest.mark.parametrize(
    ("runs", "wishes", "shares"), [(0, {}, False), (1, {}, False), (2, {}, True), (0, {"vram_mib": 2000}, True)]
)
@pytest.mark.parametrize("how", ["has run", "is expected to", "has run, at half speed"])
def test_a_job_of_over_12_hours_is_joined_only_if_it_declares_its_size_or_two_runs_agree(how, runs, wishes, shares):
    rig = Rig()
    rig.teach("small", **SMALL)
    rig.teach("tenant", runs=runs, peak_mib=1500, utilization=0.3)
    rig.submit("tenant", estimate_s=13 * HOUR_S if how == "is expected to" else None, **wishes)
    rig.show((1, 1500, 30))
    rig.wait(SETTLED_S)
    if how != "is expected to":
        rig.now += 12 * HOUR_S
        rig.node.running[1].meter.pace.lost_to_sharing_s = 6 * HOUR_S if "half" in how else 0.0
        rig.tick()
    rig.submit("small")
    assert rig.started == [1, 2] if shares else "job 1 takes over 12 hours" in rig.why(2)[0]


def test_the_same_bound_holds_for_the_newcomer_and_for_a_job_whose_progress_shows_its_length():
    rig = with_tenant(500)
    assert "job 2 takes over 12 hours" in rig.why(rig.submit("small", estimate_s=13 * HOUR_S))[0]
    for done in range(1, 30):
        rig.wait(20)
        rig.send(events.Progressed(1, Progress(done, 5000)))
    assert "job 1 takes over 12 hours" in rig.why(rig.submit("small"))[0]


def test_a_multi_gpu_job_is_never_joined():
    rig = Rig(cards=2)
    rig.submit("tenant", gpus=2)
    for index in (0, 1):
        rig.show((1, 500, 30), index=index)
    rig.wait(SETTLED_S)
    assert "job 1 runs alone" in rig.why(rig.submit("cool", vram_mib=1000))[0]


def test_a_large_peak_keeps_a_margin_of_a_third_until_a_run_has_completed():
    assert [claims.widened_mib(9000, 12000, is_of_whole_run) for is_of_whole_run in (False, True)] == [12000, 10800]
