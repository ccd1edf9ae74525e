"""Jobs beside notebooks and servers, whether gpuco runs those or not, and services that make way."""

from dataclasses import replace

import pytest

from gpuco.model.activity import HostActivity
from gpuco.model.gpu import GpuProcess
from gpuco.schedule import events
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import Rig

GIB = 1024
IDLE_FOR_S = 310
NOTEBOOK = GpuProcess(77, 1500, 0, user="ada")


def with_service(used_mib=9000, for_s=IDLE_FOR_S, pct=0, **request):
    rig = Rig()
    rig.submit("serve", is_service=True, **request)
    rig.show((1, used_mib, pct))
    rig.wait(for_s)
    return rig


def beside(*processes, for_s=80):
    rig = Rig()
    rig.show(*processes)
    rig.wait(for_s)
    return rig


def test_a_training_starts_beside_an_idle_service():
    rig = Rig(infos={0: {"capacity_mib": 24 * GIB}})
    rig.submit("serve", is_service=True, vram_mib=3 * GIB)
    rig.show((1, 2500, 0))
    rig.wait(20)
    rig.submit("hot", vram_mib=7 * GIB)
    assert rig.start_of(2).why_here[0].text == "it fits beside idle job 1"


def test_a_service_that_declares_nothing_is_joined_on_its_own_peak_however_long_it_has_run():
    rig = with_service(1500, for_s=80)
    rig.now += 20 * 3600
    rig.tick()
    rig.submit("unknown")
    assert rig.started == [1, 2]


def test_a_service_at_work_is_bound_by_the_12_hours():
    rig = with_service(1500, for_s=80, pct=20)
    rig.now += 20 * 3600
    rig.tick()
    assert "job 1 takes over 12 hours" in rig.why(rig.submit("cool", vram_mib=1000))[0]


def test_a_job_starts_beside_its_users_outside_process_once_that_has_idled_for_a_minute():
    rig = beside(NOTEBOOK, for_s=30)
    assert "pid 77 has not been idle for a minute yet" in rig.why(rig.submit("unknown"))[0]
    rig.wait(50)
    assert [reason.text for reason in rig.start_of(1).why_here[::2]] == [
        "it fits beside idle pid 77",
        "2.6 GiB is set aside for pid 77: it has held at most 1.5 GiB, plus a margin of 1.2 GiB",
    ]


@pytest.mark.parametrize(
    ("process", "wishes"),
    [
        (replace(NOTEBOOK, user="bo"), {}),
        (replace(NOTEBOOK, user=None), {}),
        (replace(NOTEBOOK, utilization_pct=2), {}),
        (replace(NOTEBOOK, used_mib=None), {}),
        (replace(NOTEBOOK, used_mib=9500), {}),
        (NOTEBOOK, {"exclusive": True}),
    ],
    ids=["another user's", "nobody's", "not quite idle", "of unknown size", "too large", "exclusive"],
)
def test_an_outside_process_that_is_left_alone(process, wishes):
    rig = beside(process)
    rig.submit("cool", vram_mib=1000, **wishes)
    assert rig.started == []


def test_an_outside_process_is_allotted_the_most_that_it_has_held():
    rig = beside(replace(NOTEBOOK, used_mib=9500), for_s=10)
    rig.show(NOTEBOOK)
    rig.wait(80)
    assert "free beside what is set aside for pid 77" in rig.why(rig.submit("cool", vram_mib=1000))[0]


@pytest.mark.parametrize("unlisted_mib", [0, 2000])
def test_a_card_that_another_users_process_has_come_to_is_not_joined(unlisted_mib):
    rig = Rig()
    rig.submit("cool", vram_mib=1000)
    rig.show((1, 1000, 20), replace(NOTEBOOK, user="bo"))
    rig.set(0, used_mib=2500 + unlisted_mib)
    rig.wait(80)
    rig.submit("cool", vram_mib=1000)
    assert rig.started == [1]


def test_a_free_card_is_taken_before_one_with_a_notebook():
    rig = Rig(cards=2)
    rig.show(NOTEBOOK)
    rig.wait(80)
    assert rig.cards_of(rig.submit("unknown")) == [1]


def test_a_notebook_that_wakes_extends_the_time_limit_of_the_job_that_joined_it():
    rig = beside(NOTEBOOK)
    rig.submit("hot", vram_mib=2000, time_limit_s=1000)
    rig.show(NOTEBOOK, (1, 2000, 90))
    rig.wait(20)
    assert rig.node.running[1].time_limit_s == 1000
    rig.show(replace(NOTEBOOK, utilization_pct=50), (1, 2000, 50))
    rig.wait(20)
    assert rig.node.running[1].time_limit_s > 2000
    assert rig.node.running[1].meter.pace.lost_to_sharing_s > 0


@pytest.mark.parametrize(("left", "code"), [((NOTEBOOK,), "out_of_memory_shared"), ((), "out_of_memory")])
@pytest.mark.parametrize("had_neighbour", [False, True])
def test_a_lack_of_memory_is_blamed_on_a_notebook_as_long_as_it_is_there(left, code, had_neighbour):
    rig = beside(NOTEBOOK)
    rig.submit(*["cool"] * (1 + had_neighbour), vram_mib=2000)
    rig.show(NOTEBOOK, (1, 2000, 30))
    rig.tick()
    if had_neighbour:
        rig.finish(2, vacate=False)
    rig.show(*left, (1, 2000, 30))
    rig.wait(200)
    rig.finish(1, exit_code=1, out_of_memory=True)
    assert rig.finish_of(1).reason.code == code


@pytest.mark.parametrize("priority", [0, -1])
def test_an_idle_service_makes_way_and_returns_after_every_waiting_job(priority):
    rig = with_service(preemptible=True)
    rig.submit("hot", "hot", exclusive=True, priority=priority, estimate_s=5000)
    assert (rig.told("stop"), rig.started) == ([1], [1])
    rig.finish(1, exit_code=143, cause="cancelled")
    assert (rig.finish_of(1).state, rig.finish_of(1).reason.code) == ("queued", "service_made_way")
    rig.finish(2)
    assert rig.started == [1, 2, 3]
    rig.finish(3)
    assert rig.started == [1, 2, 3, 1]


def test_it_stays_if_the_job_fits_beside_it():
    rig = with_service(1500, preemptible=True)
    rig.submit("hot", vram_mib=4000)
    assert (rig.told("stop"), rig.started) == ([], [1, 2])


@pytest.mark.parametrize(
    "service",
    [{}, {"preemptible": True, "for_s": 200}, {"preemptible": True, "pct": 3}, {"preemptible": True, "pct": None}],
)
def test_it_stays_unless_its_user_allows_it_and_it_is_seen_to_have_idled_for_long(service):
    rig = with_service(**service)
    if service.get("pct", 0) is None:
        rig.set(0, utilization_pct=None)
        rig.tick()
    rig.submit("hot", priority=5, estimate_s=10)
    assert (rig.told("stop", "save", "pause", "suspend"), rig.started) == ([], [1])


def test_one_request_starts_its_idle_time_again():
    rig = with_service(preemptible=True)
    rig.show((1, 9000, 60))
    rig.tick()
    rig.show((1, 9000, 0))
    rig.submit("hot")
    rig.wait(280)
    assert rig.told("stop") == []
    rig.wait(30)
    assert rig.told("stop") == [1]


def test_work_on_the_cpus_is_work_too():
    rig = with_service(preemptible=True)
    rig.send(events.Observed(1, host=HostActivity(IDLE_FOR_S, 10, IDLE_FOR_S, 0, cpus=1.0)))
    rig.submit("hot")
    assert rig.told("stop") == []


def test_a_new_agent_does_not_know_that_it_stayed_idle():
    before, rig = with_service(preemptible=True), Rig()
    before.now += 60
    rig.take_over(before, SavedSchedule())
    rig.submit("hot")
    rig.wait(20)
    assert rig.told("stop") == []
    rig.wait(IDLE_FOR_S)
    assert rig.told("stop") == [1]


def two_services():
    rig = Rig()
    rig.submit("serve", "serve", is_service=True, preemptible=True, fraction=0.4)
    rig.show((1, 4000, 0), (2, 4000, 0))
    rig.wait(IDLE_FOR_S)
    return rig


@pytest.mark.parametrize(("vram_mib", "stopped"), [(1000, 0), (5000, 1), (9000, 2)])
def test_no_more_services_are_stopped_than_the_job_needs(vram_mib, stopped):
    rig = two_services()
    rig.submit("hot", vram_mib=vram_mib)
    assert len(rig.told("stop")) == stopped


def test_a_service_is_not_stopped_for_a_job_that_uses_it_but_is_for_one_behind_that():
    rig = two_services()
    rig.submit("hot", vram_mib=9000, uses_services=(1,), estimate_s=10)
    assert rig.told("stop") == []
    rig.submit("hot", vram_mib=9000, estimate_s=1000)
    assert sorted(rig.told("stop")) == [1, 2]


def test_two_services_do_not_take_turns():
    rig = with_service(preemptible=True)
    rig.submit("serve", is_service=True, preemptible=True)
    rig.finish(1, exit_code=143, cause="cancelled")
    rig.show((2, 9000, 0))
    rig.wait(2 * IDLE_FOR_S)
    assert (rig.told("stop"), rig.started) == ([1], [1, 2])
