from dataclasses import replace

import pytest

from gpuco.model.config import Config, SharingSettings
from gpuco.model.gpu import GpuProcess
from gpuco.schedule import events
from tests.support.rig import Rig, kind

BERT = {"job_class": "memory", "utilization": 0.69, "peak_mib": 5000, "run_s": 60}


def pair(first, second=None, runs=1, config=Config(), **request):
    rig = Rig(config=config)
    rig.teach("a", runs=runs, **first)
    rig.teach("b", runs=runs, **(second or first))
    rig.submit("a")
    rig.submit("b", **request)
    return rig


def test_two_jobs_share_when_their_peaks_fit_and_more_gets_done():
    rig = pair(BERT)
    assert rig.start_of(2).why_here[0].text == "it fits beside job 1, and by sharing, the card does 35% more work"
    assert rig.start_of(2).relies_on_files


@pytest.mark.parametrize(
    ("first", "second", "wishes", "words"),
    [
        (BERT | {"peak_mib": 5500}, None, {}, "needs 5.9 GiB, has 5.8 GiB free beside what is set aside for job 1"),
        (BERT | {"peak_mib": None}, BERT, {}, "job 1's memory has not settled"),
        (BERT, BERT | {"peak_mib": None}, {}, "its size is not known, so it takes most of a card"),
        (BERT | {"utilization": 1.0}, None, {}, "would change by -7%"),
        (BERT, None, {"exclusive": True}, "job 2 runs alone"),
        (BERT | {"run_s": 13 * 3600}, BERT, {}, "two runs have yet to agree"),
    ],
)
def test_why_a_card_is_not_shared(first, second, wishes, words):
    assert words in pair(first, second, **wishes).why(2)[0]


def test_a_long_job_shares_with_a_wider_margin_once_two_runs_agree():
    assert pair(BERT | {"run_s": 4000, "peak_mib": 4700}, runs=2).started == [1, 2]
    assert pair(BERT | {"run_s": 4000}, runs=2).started == [1]


def test_the_config_can_turn_sharing_off():
    assert pair(BERT, config=Config(sharing=SharingSettings(enabled=False))).started == [1]


def test_declared_memory_is_reserved_while_the_card_still_looks_empty():
    rig = Rig()
    rig.submit(*["cool"] * 10, vram_mib=5120)
    rig.tick(30)
    assert rig.started == [1, 2]


def test_three_light_jobs_run_together_and_the_fourth_says_why_it_waits():
    rig = Rig()
    rig.submit(*["cool"] * 4, vram_mib=3500)
    assert rig.why(4) == {
        0: "needs 3.8 GiB, has 450 MiB free beside what is set aside for jobs 1, 2, 3. "
        "For this job: it declares 3.4 GiB, plus a margin of 350 MiB"
    }


def test_fractions_fill_a_card_before_they_take_another():
    rig = Rig(cards=2)
    for _ in range(5):
        rig.submit("new", fraction=0.25)
    assert [rig.cards_of(job_id) for job_id in rig.started] == [[0]] * 4 + [[1]]


@pytest.mark.parametrize(
    ("process", "words"),
    [(GpuProcess(5001, 6000, 60, job_id=1), "outgrown"), (GpuProcess(900, 500, 60), "cannot be traced")],
)
def test_a_job_that_outgrows_its_expected_memory_is_not_joined(process, words):
    rig = Rig()
    rig.teach("a", **BERT)
    rig.submit("a")
    rig.set(0, processes=(process,))
    rig.tick()
    assert words in rig.why(rig.submit("a"))[0]


def test_a_job_whose_files_changed_while_it_waited_is_allotted_a_wider_margin():
    rig = Rig()
    rig.teach("a", **BERT)
    rig.submit("a")
    rig.send(events.Launched(1, "edited"))
    assert "needs 5.4 GiB, has 5.1 GiB free" in rig.why(rig.submit("a"))[0]


def test_a_pair_that_went_badly_is_not_repeated_and_its_time_is_corrected():
    rig = pair(BERT)
    rig.share(0, {1: 23, 2: 23})
    rig.tick(180)
    rig.finish(1)
    rig.finish(2)
    assert rig.node.knowledge.runs_of(kind("a"))[-1].run_s == pytest.approx(60, abs=1)
    rig.submit("a")
    assert "has run badly" in rig.why(rig.submit("b"))[0]


@pytest.mark.parametrize(
    ("ran_s", "has_shown_work", "wishes", "state"),
    [
        (55, False, {}, "queued"),
        (55, True, {}, "failed"),
        (55, False, {"may_requeue": False}, "failed"),
        (65, False, {}, "failed"),
    ],
)
def test_running_out_of_memory_at_once_on_a_shared_card_earns_one_more_run_alone(ran_s, has_shown_work, wishes, state):
    rig = pair(BERT, **wishes)
    rig.share(0, {1: 45, 2: 45})
    rig.tick(ran_s)
    rig.finish(2, exit_code=1, out_of_memory=True, has_shown_work=has_shown_work)
    assert rig.finish_of(2).state == state
    assert rig.expect(2).peak_mib is None
    assert "shared" in rig.finish_of(2).reason.text
    assert (rig.finish_of(2).requeued or rig.finish_of(2).for_retry).request.exclusive
    rig.finish(1)
    if state == "queued":
        rig.finish(2, exit_code=1, out_of_memory=True)
    assert (rig.started.count(2), rig.node.running, rig.node.backlog.jobs) == (1 + (state == "queued"), {}, {})


@pytest.mark.parametrize(("ran_s", "code"), [(30, "retry_alone"), (70, "out_of_memory_shared")])
def test_the_first_minute_begins_when_the_job_appears_on_its_card(ran_s, code):
    rig = pair(BERT)
    rig.share(0, {1: 45})
    rig.tick(100)
    rig.share(0, {1: 45, 2: 45})
    rig.tick(ran_s)
    rig.finish(2, exit_code=1, out_of_memory=True)
    assert rig.finish_of(2).reason.code == code


@pytest.mark.parametrize(("alone_s", "code"), [(5, "out_of_memory_shared"), (200, "out_of_memory")])
def test_sharing_that_is_long_over_is_not_blamed(alone_s, code):
    rig = pair(BERT)
    rig.finish(1, vacate=False)
    rig.share(0, {2: 45})
    rig.tick(alone_s)
    rig.finish(2, exit_code=1, out_of_memory=True, has_shown_work=True)
    assert rig.finish_of(2).reason.code == code


def test_a_job_that_runs_out_of_memory_alone_is_not_run_again():
    rig = Rig()
    rig.finish(rig.submit("a"), exit_code=1, out_of_memory=True)
    assert rig.finish_of(1).reason.text == "ran out of GPU memory (exit code 1)"


def test_a_job_of_unknown_size_needs_less_room_beside_an_idle_service_than_beside_a_working_job():
    for is_service, started in ((True, [1, 2]), (False, [1])):
        rig = Rig()
        rig.submit("cool", is_service=is_service, vram_mib=4000)
        rig.share(0, {1: 0 if is_service else 20})
        rig.tick(20)
        rig.submit("new")
        assert rig.started == started


def test_time_lost_to_sharing_is_given_back_under_a_limit_that_is_set_later():
    rig = pair(BERT)
    rig.share(0, {1: 45, 2: 45})
    rig.tick(100)
    job = rig.node.running[1].job
    rig.send(events.Edited(replace(job, request=replace(job.request, time_limit_s=110))))
    assert rig.node.running[1].time_limit_s > 110 + 50
    assert "limit_extended" in rig.notes


def test_why_says_whether_a_service_will_make_way():
    rig = Rig()
    service = rig.submit("cool", is_service=True, preemptible=True, vram_mib=9000)
    assert "Job 1 gives way once it has been idle for 5 min" in rig.reason(rig.submit("new", vram_mib=9000))
    assert "Job 1 cannot give way" in rig.reason(rig.submit("new", vram_mib=9000, uses_services=(service,)))
